package yamltext

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"

	"sigs.k8s.io/yaml"
)

func FuzzTextSurvives(f *testing.F) {
	var all strings.Builder
	for char := range rune(0x10100) {
		if utf8.ValidRune(char) {
			all.WriteRune(char)
		}
	}
	for _, text := range []string{all.String(), "", "a \u0085 b", " \u2028 ", `\"\`, "no", "\U0010ffff", strings.Repeat("\x7f", 200)} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		want := map[string]string{"k" + text: text, "other": text}
		data, _ := json.Marshal(want)
		printed, err := Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		for _, document := range [][]byte{FromJSON(data), printed} {
			var got map[string]string
			if err := yaml.Unmarshal(document, &got); err != nil || !maps.Equal(got, want) {
				t.Errorf("%.200q is read as %.200q, %v", document, got, err)
			}
		}
	})
}

func TestOtherSpellings(t *testing.T) {
	for given, want := range map[string]string{"{\t\"a\": \"\\ud83d\\ude00\\/\"}": `{"a":"😀/"}`, "a: yaml": "a: yaml"} {
		if got := FromJSON([]byte(given)); string(got) != want {
			t.Errorf("%s became %s, want %s", given, got, want)
		}
	}
}
