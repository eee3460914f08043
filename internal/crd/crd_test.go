package crd

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

func toJSON(t *testing.T, text string) []byte {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

const types = `{Port: {name: string | required=true, number: integer | default=80}, Small: integer | maximum=9 required=true}`

func compile(t *testing.T, spec string) *Definition {
	t.Helper()
	root, problems := new(Compiler).Compile(toJSON(t, types), toJSON(t, spec), nil)
	if len(problems) > 0 {
		t.Fatalf("%s: %v", spec, problems)
	}
	return New(schema.GroupVersion{Group: "example.com", Version: "v1"}, Namespaced, Names{Kind: "Site", Plural: "sites"}, root, nil)
}

func TestFields(t *testing.T) {
	for written, want := range map[string]string{
		`string | default=100`:                              `{"type":"string","default":"100"}`,
		`string | default="" | description="a \"b\" | c"`:   `{"type":"string","description":"a \"b\" | c","default":""}`,
		`string | pattern="^\d+\\.$" minLength=1`:           `{"type":"string","pattern":"^\\d+\\.$","minLength":1}`,
		`string | enum="a, b" default=b`:                    `{"type":"string","default":"b","enum":["a","b"]}`,
		`integer|enum=1,2`:                                  `{"type":"integer","enum":[1,2]}`,
		`float | minimum=-0.5 maximum=1e3`:                  `{"type":"number","minimum":-0.5,"maximum":1000}`,
		`boolean | default=false`:                           `{"type":"boolean","default":false}`,
		`object`:                                            `{"type":"object","x-kubernetes-preserve-unknown-fields":true}`,
		`[]string | default=["a b", "c"] uniqueItems=true`:  `{"type":"array","default":["a b","c"],"items":{"type":"string"},"x-kubernetes-list-type":"set"}`,
		`map[string][]Small`:                                `{"type":"object","additionalProperties":{"type":"array","items":{"type":"integer","maximum":9}}}`,
		`string | immutable=true validation="self != 'no'"`: `{"type":"string","x-kubernetes-validations":[{"rule":"self == oldSelf","message":"field is immutable"},{"rule":"self != 'no'"}]}`,
	} {
		if got := encode(compile(t, encode(map[string]string{"a": written})).Schema().Properties["spec"].Properties["a"]); got != want {
			t.Errorf("%s:\n got %s\nwant %s", written, got, want)
		}
	}
}

func TestMistakes(t *testing.T) {
	bomb := "T0: string"
	for i := 1; i < 14; i++ {
		bomb += fmt.Sprintf("\nT%d: {a: T%d, b: T%[2]d, c: T%[2]d}", i, i-1)
	}
	for _, test := range []struct{ types, spec, status, want string }{
		{spec: `a: {b: strnig}`, want: `[spec a b] unknown type "strnig"; did you mean "string"?`},
		{spec: `a: string default=x`, want: `a "|" must come between`},
		{spec: `a: [string]`, want: `must be a type such as`},
		{spec: `a:`, want: `must be a type such as`},
		{spec: `a: map[int]string`, want: "the keys of a map are strings"},
		{spec: `a: string | requird=true`, want: `did you mean "required"?`},
		{spec: `a: string | required`, want: "a marker is NAME=VALUE"},
		{spec: `a: string | required=yes`, want: "must be true or false"},
		{spec: `a: string | description="open`, want: "closing quote"},
		{spec: `a: string | minimum=1`, want: "only for a field of type integer or number"},
		{spec: `a: string | default=a default=b`, want: "given twice"},
		{spec: `a: string | pattern="("`, want: "pattern: error parsing"},
		{spec: `a: integer | default=1.5`, want: "default: must be of type integer"},
		{spec: `a: integer | default=0 minimum=1`, want: "default: must be at least 1"},
		{spec: `a: integer | minimum=2 maximum=1`, want: "lower bound"},
		{spec: `a: "[]string | listType=map listMapKey=name"`, want: "must be a scalar field"},
		{spec: `a: "` + strings.Repeat("[]", 40) + `string"`, want: "nests deeper"},
		{types: `{A: {b: B}, B: {a: "[]A"}}`, want: "A holds B holds A"},
		{types: `string: integer`, want: "built-in type"},
		{types: bomb, spec: "a: T13", want: "larger than the limit of 1 MiB"},
		{status: `a: ${children.a.status}`, want: "the expression belongs"},
		{status: `a: string | required=true`, want: "cannot be required"},
		{status: `conditions: "[]object"`, want: "every kind has this field"},
	} {
		if _, problems := new(Compiler).Compile(toJSON(t, test.types), toJSON(t, test.spec), toJSON(t, test.status)); !strings.Contains(fmt.Sprint(problems), test.want) {
			t.Errorf("%+v: got %v", test, problems)
		}
	}
}

func TestAdmit(t *testing.T) {
	root := compile(t, `
size: integer | default=1 minimum=1
mode: string | enum=a,b
tls: {enabled: boolean | default=false}
ports: "[]Port | listType=map listMapKey=name maxItems=2"
labels: map[string]string
any: object`).Schema()
	for object, want := range map[string]string{
		`{}`: `{"spec":{"size":1,"tls":{"enabled":false}}}`,
		`spec: {size: null, mode: null, ports: [{name: a}], any: {k: null}}`: `{"spec":{"any":{"k":null},"ports":[{"name":"a","number":80}],"size":1,"tls":{"enabled":false}}}`,
		`spec: {size: 0}`:                       "spec.size: must be at least 1",
		`spec: {mode: c}`:                       "spec.mode: must be one of [a b]",
		`spec: {szie: 2}`:                       `unknown field "spec.szie"; did you mean "spec.size"?`,
		`spec: {labels: {a: 1}}`:                "spec.labels.a: must be of type string, not integer",
		`spec: {ports: [{}]}`:                   "spec.ports[0].name: is required",
		`spec: {ports: [{name: a}, {name: a}]}`: "spec.ports[1]: repeats an earlier item",
		`spec: {ports: [{}, {}, {}]}`:           "spec.ports: must have at most 2 items",
	} {
		var fields map[string]any
		err := json.Unmarshal(toJSON(t, object), &fields)
		if err == nil {
			err = root.Admit(fields)
		}
		got := encode(fields)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", object, got, want)
		}
	}
}

func TestChanges(t *testing.T) {
	// Each change from narrow to wide keeps what is stored, and the reverse is refused.
	for _, test := range []struct{ narrow, wide, want string }{
		{`a: string`, `{a: string, b: {c: string}}`, "spec.b would be dropped"},
		{`a: integer`, `a: float`, "spec.a would change from number to integer"},
		{`a: string | required=true`, `a: string`, "spec would become required; spec.a would become required"},
		{`{a: Small, b: string | required=true}`, `{a: Small, b: string | required=true default=x}`, "spec.b would become required"},
		{`a: string | enum=a`, `a: string | enum=a,b`, "spec.a would lose values to its enum"},
		{`a: integer | enum=1`, `a: integer`, "spec.a would lose values to its enum"},
		{`a: integer | minimum=1 maximum=2`, `a: integer | minimum=0`, "spec.a would get a higher minimum; spec.a would get a lower maximum"},
		{`a: string | minLength=1 maxLength=2`, `a: string | maxLength=3`, "spec.a would get a higher minLength; spec.a would get a lower maxLength"},
		{`a: "[]string | minItems=1 maxItems=2"`, `a: "[]string"`, "spec.a would get a higher minItems; spec.a would get a lower maxItems"},
		{`a: string | pattern=^a`, `a: string | immutable=true`, "spec.a would get another pattern"},
		{`a: string | validation=false`, `a: string`, "spec.a would get another validation"},
		{`a: "[]string | uniqueItems=true"`, `a: "[]string"`, "spec.a would need items that are unique in another way"},
		{`a: "[]Small"`, `a: "[]integer"`, "spec.a[*] would get a lower maximum"},
		{`a: "map[string]Small"`, `a: "map[string]integer"`, "spec.a[*] would get a lower maximum"},
		{`a: {b: string}`, `a: "map[string]string"`, "spec.a[*] would be dropped"},
		{`a: {b: string}`, `a: object`, "spec.a would drop the fields that it does not declare"},
	} {
		narrow, wide := compile(t, test.narrow), compile(t, test.wide)
		if err := wide.CheckChange(narrow); err != nil {
			t.Errorf("from %s to %s: %v", test.narrow, test.wide, err)
		}
		if err := narrow.CheckChange(wide); fmt.Sprint(err) != test.want {
			t.Errorf("from %s to %s: got %v, want %s", test.wide, test.narrow, err, test.want)
		}
	}

	next := compile(t, "{}")
	next.Spec.Scope, next.Spec.Versions[0].Name = Cluster, "v2"
	if err := next.CheckChange(compile(t, "{}")); fmt.Sprint(err) != "its scope is Namespaced; version v1 would be removed" {
		t.Error(err)
	}
}
