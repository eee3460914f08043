package watchconfig

import (
	"slices"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/watchwright/watchwright/internal/specfile"
)

const (
	maxFileBytes = specfile.MaxBytes
	// maxExpandedBytes bounds a spec with its aliases expanded. Each value counts as its text plus nodeBytes.
	maxExpandedBytes = 4 << 20
	nodeBytes        = 32
	maxDepth         = 64
)

const (
	nullTag  = "!!null"
	boolTag  = "!!bool"
	intTag   = "!!int"
	floatTag = "!!float"
	mergeTag = "!!merge"
)

// node is a YAML value with aliases and merge keys resolved.
type node struct {
	at *path
	// line is that of the value's key, if it has one.
	line int
	kind yaml.Kind

	tag, text string
	items     []*node
	fields    map[string]*node
	// keys lists the fields in the order of the file.
	keys []string
}

func (n *node) isNull() bool { return n.kind == yaml.ScalarNode && n.tag == nullTag }

func (n *node) set(key string, value *node) {
	n.fields[key] = value
	n.keys = append(n.keys, key)
}

// readTree returns the one document in data, or nil if there is nothing that could be checked further.
func readTree(ps *problems, data []byte) *node {
	if len(data) > maxFileBytes {
		ps.add(nil, "the spec is larger than the limit of %d MiB", maxFileBytes>>20)
		return nil
	}
	data = normalize(data)
	docs, err := documents(data)
	switch {
	case err != nil:
		reportSyntax(ps, data, err)
		return nil
	case len(docs) == 0:
		ps.add(nil, "the spec is empty")
		return nil
	case len(docs) > 1:
		ps.addAt(docs[1].Line, nil, "a second document starts here; a spec is one document, so put all watches in one list")
		return nil
	}
	e := expander{problems: ps, budget: maxExpandedBytes}
	for _, line := range lineBreak.Split(string(data), -1) {
		e.lines = append(e.lines, []rune(line))
	}
	root := e.expand(docs[0], nil, 0)
	if e.stopped {
		return nil
	}
	return root
}

// expander resolves aliases and merge keys within a size limit. The YAML parser has no such limit.
type expander struct {
	*problems
	lines   [][]rune
	budget  int
	stopped bool
}

func (e *expander) expand(y *yaml.Node, at *path, depth int) *node {
	n := &node{at: at, line: y.Line, kind: yaml.ScalarNode, tag: nullTag}
	if !e.spend(y, depth) {
		return n
	}
	if y.Kind == yaml.AliasNode {
		n = e.expand(y.Alias, at, depth+1)
		n.line = y.Line
		return n
	}
	if e.tagged(y) {
		e.addAt(y.Line, at, `YAML reads an unquoted "!" as a tag and drops it; quote the value, as in "!managed"`)
		return n
	}
	n.kind, n.tag, n.text = y.Kind, y.ShortTag(), y.Value
	if y.Kind == yaml.MappingNode {
		e.mapping(n, y.Content, depth)
		return n
	}
	for i, item := range y.Content {
		n.items = append(n.items, e.expand(item, at.item(i), depth+1))
	}
	return n
}

func (e *expander) spend(y *yaml.Node, depth int) bool {
	e.budget -= len(y.Value) + nodeBytes
	switch {
	case e.stopped:
	case e.budget < 0:
		e.addAt(y.Line, nil, "with its aliases written out, the spec is larger than the limit of %d MiB", maxExpandedBytes>>20)
	case depth > maxDepth:
		e.addAt(y.Line, nil, "the spec nests deeper than the limit of %d, or an alias holds itself", maxDepth)
	default:
		return true
	}
	e.stopped = true
	return false
}

// tagged reports whether y has a tag that would change its value. The parser silently drops a lone "!", which
// turns the selector "! managed" into its opposite, so this also looks at the source text.
func (e *expander) tagged(y *yaml.Node) bool {
	if y.Style&yaml.TaggedStyle != 0 {
		return y.Tag != "!!str" && y.Tag != mergeTag || y.Value == ""
	}
	if y.Kind != yaml.ScalarNode || y.Line < 1 || y.Line > len(e.lines) {
		return false
	}
	line := e.lines[y.Line-1]
	rest := line[min(max(y.Column-1, 0), len(line)):]
	if y.Anchor != "" && len(rest) > len(y.Anchor) && rest[0] == '&' {
		rest = rest[1+len(y.Anchor):]
	}
	first := slices.IndexFunc(rest, func(r rune) bool { return !unicode.IsSpace(r) })
	return first >= 0 && rest[first] == '!'
}

func (e *expander) mapping(n *node, pairs []*yaml.Node, depth int) {
	n.fields = map[string]*node{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(pairs, 2) {
		key, value := e.expand(pair[0], n.at, depth+1), pair[1]
		switch first := n.fields[key.text]; {
		case key.kind != yaml.ScalarNode:
			e.addAt(key.line, n.at, "a key must be plain text; is this a template that was not filled in?")
		case key.tag == mergeTag && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.tag == mergeTag:
			merged = append(merged, value)
		case first != nil:
			e.addAt(key.line, first.at, "given twice; the first is on line %d", first.line)
		default:
			child := e.expand(value, n.at.field(key.text), depth+1)
			child.line = key.line
			n.set(key.text, child)
		}
	}
	for _, y := range merged {
		base := e.expand(y, n.at, depth+1)
		if base.kind != yaml.MappingNode && !e.stopped {
			e.addAt(y.Line, n.at, "<< merges only mappings")
		}
		for _, key := range base.keys {
			if n.fields[key] == nil {
				n.set(key, base.fields[key])
			}
		}
	}
}
