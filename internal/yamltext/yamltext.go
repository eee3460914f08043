// Package yamltext passes JSON to a YAML parser without changing any text in it. The API server parses the body of an apply
// as YAML, and so does sigs.k8s.io/yaml when it prints a value.
package yamltext

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"sigs.k8s.io/yaml"
)

// maxImplicitKey is below the 1,024 characters within which a YAML parser must find the colon after a key.
const maxImplicitKey = 1000

// FromJSON returns YAML with the same value as data. The result is still JSON unless it has a very long key. Anything that is
// not JSON is returned as it is.
func FromJSON(data []byte) []byte {
	// Formatting replaces the escapes that only JSON has: surrogate pairs and \/.
	value := jsontext.Value(bytes.Clone(data))
	if value.Format(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
		return data
	}
	out := make([]byte, 0, len(value))
	opening := -1 // Where in out the present string begins.
	for i := 0; i < len(value); {
		char, size := utf8.DecodeRune(value[i:])
		if char == '\\' {
			size++
		}
		if mustEscape(char) {
			out = fmt.Appendf(out, `\u%04x`, char)
		} else {
			out = append(out, value[i:i+size]...)
		}
		switch i += size; {
		case char != '"':
		case opening < 0:
			opening = len(out) - 1
		case len(out)-opening > maxImplicitKey && i < len(value) && value[i] == ':':
			out, opening = fmt.Appendf(out[:opening], "? %s", bytes.Clone(out[opening:])), -1
		default:
			opening = -1
		}
	}
	return out
}

// mustEscape reports whether JSON allows a character as it is, while YAML refuses it or takes it for a line break.
func mustEscape(char rune) bool {
	return char >= 0x7f && (char <= 0x9f || char == 0x2028 || char == 0x2029 || char == 0xfeff || char == 0xfffe || char == 0xffff)
}

// Marshal prints a value that encodes as JSON.
func Marshal(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(FromJSON(data))
}
