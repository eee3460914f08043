package fieldpath

import (
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for path, want := range map[string][]string{
		"spec":              {"spec"},
		"status.phase":      {"status", "phase"},
		".status.phase":     {"status", "phase"},
		`data["tls.crt"]`:   {"data", "tls.crt"},
		`a['b."c]']["d"].e`: {"a", `b."c]`, "d", "e"},
		`["a.b"].c`:         {"a.b", "c"},
	} {
		if got, err := Parse(path); err != nil || !slices.Equal(got, want) {
			t.Errorf("Parse(%s) = %q, %v; want %q", path, got, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for path, want := range map[string]string{
		"":                             "empty",
		"a..b":                         "column 3 of the path: a key is missing",
		"a.":                           "a key is missing",
		"spec.containers[0].image":     "never an index",
		"spec.*":                       "unexpected '*'",
		"spec, status":                 "unexpected ','",
		`a["b`:                         `closing "]`,
		`a["b"]c`:                      "a dot must follow",
		`a[""]`:                        "a key is missing",
		strings.Repeat("a.", 32) + "a": "more than 32",
	} {
		if _, err := Parse(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%s) = %v, want %q", path, err, want)
		}
	}
}
