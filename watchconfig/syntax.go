package watchconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	// lineBreak matches everything that the YAML parser counts as a line break.
	lineBreak     = regexp.MustCompile("\r\n|[\n\r\u0085\u2028\u2029]")
	jsonEscape    = regexp.MustCompile(`\\[\\/]|(?i:\\ud[89ab]..\\ud[c-f]..)`)
	errorPrefix   = regexp.MustCompile(`^yaml: (line \d+: )?`)
	unquotedValue = regexp.MustCompile(`(: +|^\s*- +)[!*&@%` + "`" + `]|^[^:#]*: +[^'"{\[\s][^#]*: `)
)

// normalize returns data as UTF-8 with no byte order mark.
func normalize(data []byte) []byte {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	if !json.Valid(data) {
		return data
	}
	// The YAML parser accepts all of JSON except two escapes: "\/" and surrogate pairs.
	return jsonEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		var s string
		if escape[1] == '\\' || json.Unmarshal(slices.Concat([]byte(`"`), escape, []byte(`"`)), &s) != nil {
			return escape
		}
		return []byte(s)
	})
}

// documents returns the non-empty documents in data.
func documents(data []byte) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	for dec := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, err
		}
		if len(doc.Content) == 1 && doc.Content[0].ShortTag() != nullTag {
			docs = append(docs, doc.Content[0])
		}
	}
}

// reportSyntax finds the line of a syntax error. The parser names only the line where the enclosing block began, if any,
// so this searches for the shortest prefix of the file that fails with the same error.
func reportSyntax(ps *problems, data []byte, err error) {
	breaks := lineBreak.FindAllIndex(data, -1)
	index := sort.Search(len(breaks), func(i int) bool {
		_, other := documents(data[:breaks[i][1]])
		return other != nil && other.Error() == err.Error()
	})
	lines := lineBreak.Split(string(data), -1)
	// After a no-break space a key reads as text, and it is the next line that fails.
	if index > 0 && strings.Contains(lines[index-1], ":\u00a0") {
		index--
	}
	line, hint := lines[index], ""
	switch indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]; {
	case strings.Contains(indent, "\t"):
		hint = "; indent with spaces, not tabs"
	case strings.Contains(line, "\u00a0"):
		hint = "; the line holds a no-break space"
	case strings.HasPrefix(line, "```"):
		hint = "; remove the Markdown fence"
	case unquotedValue.MatchString(line):
		hint = `; quote a value that starts with one of !*&@% or holds ": "`
	}
	ps.addAt(index+1, nil, "not valid YAML: %s%s", errorPrefix.ReplaceAllString(err.Error(), ""), hint)
}
