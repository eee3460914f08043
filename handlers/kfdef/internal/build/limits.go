package build

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
)

// The limits on one build. Kustomize has none of its own, and can be interrupted only when it reads a file.
const (
	maxReads = 50_000
	// maxInclusions ends a build whose kustomizations include each other many times over.
	maxInclusions = 1000
	// maxObjects is twice what an inventory can hold. Kustomize's time grows with the square of the count.
	maxObjects = 10_000
	maxDepth   = 200
	// Sizes count the text, and valueBytes for the memory that each YAML value takes.
	maxBytes      = 256 << 20
	maxAliasBytes = 16 << 20
	valueBytes    = 128
)

// A few dozen "copy" operations could otherwise double an object until memory runs out. The library takes this
// limit only as a package variable, which the API server sets too.
func init() {
	if jsonpatch.AccumulatedCopySizeLimit == 0 {
		jsonpatch.AccumulatedCopySizeLimit = maxAliasBytes
	}
}

// documentSeparator is where kustomize cuts a file, before it parses each part on its own.
var documentSeparator = regexp.MustCompile(`\n---.*\n`)

// usage is how much of the limits a build has used.
type usage struct {
	reads, objects, bytes, aliasBytes int
	inclusions                        map[string]int
}

// addFile accounts for a file before kustomize parses it. Only kustomize knows which files it treats as YAML,
// so every file that parses is measured as YAML.
func (u *usage) addFile(name string, data []byte) error {
	if isKustomization(name) {
		if u.inclusions[name]++; u.inclusions[name] > maxInclusions {
			return fmt.Errorf("the build includes it more than %d times", maxInclusions)
		}
	}
	if u.reads++; u.reads > maxReads {
		return fmt.Errorf("the build reads more than %d files", maxReads)
	}
	u.bytes += len(data)
	return u.addText(string(data), 0)
}

func (u *usage) addText(text string, depth int) error {
	// Parsing takes memory too, so estimate the values first.
	if err := u.check((strings.Count(text, "\n") + strings.Count(text, ",")) * valueBytes); err != nil {
		return err
	}
	for _, document := range documentsIn(text) {
		var root yaml.Node
		if yaml.Unmarshal([]byte(document), &root) != nil {
			continue // It is plain text, or kustomize will report the syntax error.
		}
		// Text that parses as one string is not YAML either.
		if len(root.Content) == 0 || root.Content[0].Kind == yaml.ScalarNode {
			continue
		}
		if err := u.addNode(root.Content[0], depth, false); err != nil {
			return err
		}
	}
	return nil
}

// documentsIn returns each way in which kustomize might parse the text: as documents, or trimmed, as it does a patch.
func documentsIn(text string) []string {
	documents := documentSeparator.Split(text, -1)
	if trimmed := strings.TrimLeft(documents[0], " \t\r\n"); strings.HasSuffix(strings.TrimSuffix(documents[0], trimmed), " ") {
		return append(documents, trimmed)
	}
	return documents
}

// addNode walks n as kustomize will, following each alias.
func (u *usage) addNode(n *yaml.Node, depth int, aliased bool) error {
	if depth > maxDepth {
		return fmt.Errorf("its YAML nests deeper than the limit of %d, or an alias contains itself", maxDepth)
	}
	if u.bytes += valueBytes; aliased {
		u.aliasBytes += valueBytes + len(n.Value)
	}
	// An object is a document, or an item of a List.
	if depth <= 2 && !aliased && hasKey(n, "kind") && hasKey(n, "metadata") {
		u.objects++
	}
	if err := u.check(0); err != nil {
		return err
	}
	if n.Kind == yaml.AliasNode {
		return u.addNode(n.Alias, depth+1, true)
	}
	for _, child := range n.Content {
		if err := u.addNode(child, depth+1, aliased); err != nil {
			return err
		}
	}
	// A string can hold YAML that is parsed later, such as an inline patch.
	// An anchor in it needs an "&", which an escape or a tag could hide.
	text := n.Value
	if n.Tag == "!!binary" {
		_ = n.Decode(&text)
	}
	if strings.ContainsAny(text, `&\!`) {
		return u.addText(text, depth+1)
	}
	return nil
}

func hasKey(n *yaml.Node, key string) bool {
	for pair := range slices.Chunk(n.Content, 2) {
		if n.Kind == yaml.MappingNode && pair[0].Value == key {
			return true
		}
	}
	return false
}

// check reports the first limit that is exceeded, with this many more bytes to come.
func (u *usage) check(more int) error {
	switch {
	case u.aliasBytes > maxAliasBytes:
		return fmt.Errorf("YAML aliases add more than the limit of %d MiB to the build", maxAliasBytes>>20)
	case u.bytes+more > maxBytes:
		return fmt.Errorf("the build is larger than the limit of %d MiB, counting %d bytes for each YAML value", maxBytes>>20, valueBytes)
	case u.objects > maxObjects:
		return fmt.Errorf("the build reads more than the limit of %d objects and patches", maxObjects)
	}
	return nil
}
