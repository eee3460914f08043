package watchconfig

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func TestAMarshalledSpecIsTheSameSpec(t *testing.T) {
	for _, want := range []*Spec{mustParse(t, fullSpec(t)), {}} {
		text, err := yaml.Marshal(want)
		must(t, err)
		var unmarshalled Spec
		must(t, yaml.Unmarshal(text, &unmarshalled))
		for _, got := range []*Spec{mustParse(t, string(text)), &unmarshalled} {
			if diff := cmp.Diff(want, got, ignorePlaces); diff != "" {
				t.Errorf("%s\n%s", text, diff)
			}
		}
	}
}

func TestJSONOfAWatchAndAHandlerIsThatOfTheFile(t *testing.T) {
	for text, into := range map[string]any{
		`{"name":"a","apiVersion":"v1","kind":"Pod","maxBytes":1024,"resync":"1m0s"}`: &Watch{},
		`{"name":"a","config":{"b":1},"timeout":"30s"}`:                               &Handler{},
	} {
		must(t, json.Unmarshal([]byte(text), into))
		if got, err := json.Marshal(into); err != nil || string(got) != text {
			t.Errorf("got %s, %v\nwant %s", got, err, text)
		}
	}
	wantLines(t, json.Unmarshal([]byte(`{"labelSelecter": "a"}`), &Watch{}), "line 1: labelSelecter: unknown field")
}
