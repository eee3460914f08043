package template

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// render returns the changes for a Thing with these fields as JSON, with single quotes.
func render(t *testing.T, config, thing string, others ...string) string {
	t.Helper()
	var objects []*unstructured.Unstructured
	for _, text := range append(others, "{apiVersion: example.com/v1, kind: Thing, metadata: {name: a}, "+thing+"}") {
		obj := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), &obj.Object); err != nil {
			t.Fatal(err)
		}
		objects = append(objects, obj)
	}
	changes, err := Render(t.Context(), specOf(t, thingWatch, config), "template", objects, func(schema.GroupVersionKind) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(changes)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), `"`, "'")
}

func TestEvaluation(t *testing.T) {
	const since = "lastTransitionTime: '2020-01-01T00:00:00Z'"
	for name, c := range map[string]struct{ config, thing, want string }{
		"a value adds no structure": {
			"children: {c: " + configMapChild("c", "${object.spec.a}") + "}", `spec: {a: "x\nkind: ${1}"}`, `'data':{'k':'x\nkind: ${1}'},'kind':'ConfigMap'`,
		},
		"an empty optional leaves out a field, an item or a key": {
			`patch: {spec: {a: "${object.?x}", b: [1, "${object.?x}"], "${object.?x}": 2, c: {d: "${object.?x}"}}}`, "spec: {}", "'fields':[{'path':'spec.b','to':[1]}]}]",
		},
		"a patch that changes nothing": {"patch: {spec: {a: 1, b: null}, other: {c: null}}", "spec: {a: 1}", "[]"},
		"a patch that removes":         {"patch: {spec: {a: null}}", "spec: {a: 1}", "[{'path':'spec.a','from':1}]"},
		"equal keys":                   {`patch: {spec: {a: 1, "${'a'}": 2}}`, "spec: {}", "no other key equals"},
		"a status field with no source is removed, and the others stay": {
			"status: {a: '${object.spec.a}', b: 1}", "status: {a: old, c: theirs}", "[{'path':'status.a','from':'old'},{'path':'status.b','to':1}]",
		},
		"a status field that fails keeps its value": {
			"variables: {v: 1 / 0}\nstatus: {a: '${variables.v}'}", "status: {a: old}", "[{'handler':'t','object':'Thing.example.com default/a','action':'error'",
		},
		"a condition keeps its time and its place": {
			"status: {conditions: [{type: A, status: 'True', reason: New}]}",
			"status: {conditions: [{type: A, status: 'True', " + since + "}, {type: B}]}", "'fields':[{'path':'status.conditions[0].reason','to':'New'}]",
		},
		"a condition that changes gets a new time": {
			"status: {conditions: [{type: A, status: 'False'}]}",
			"status: {conditions: [{type: A, status: 'True', " + since + "}]}", "lastTransitionTime','from':'2020",
		},
		"two items with one name": {
			"children: {c: {forEach: '[1, 2]', " + configMapChild("c", "")[1:] + "}", "spec: {}", "for more than one item",
		},
		"two children with one name": {
			"children: {a: " + configMapChild("c", "") + ", b: " + configMapChild("c", "") + "}", "spec: {}", "as children.a does",
		},
		"a variable that nothing needs may fail": {
			"variables: {v: object.nothing}\nchildren: {c: {when: false, " + configMapChild("c", "${variables.v}")[1:] + "}", "spec: {}", "[]",
		},
		"an empty name selects nothing": {
			"inputs: {i: {apiVersion: example.com/v1, kind: Thing, names: ['${object.spec.name}']}}\nstatus: {count: '${size(inputs.i)}'}", "spec: {name: ''}", "'to':0",
		},
		"a selector from the object": {
			"inputs: {i: {apiVersion: example.com/v1, kind: Thing, labelSelector: '${object.spec.s}'}}\nstatus: {count: '${size(inputs.i)}'}",
			"spec: {s: {matchExpressions: [{key: a, operator: DoesNotExist}]}}", "'to':1",
		},
		"an empty selector is refused": {
			"inputs: {i: {apiVersion: v1, kind: Pod, labelSelector: '${object.spec.s}'}}\nstatus: {count: '${size(inputs.i)}'}", "spec: {s: {}}", "empty or malformed",
		},
		"deleteAt must be a timestamp": {"deleteAt: object.spec.at", "spec: {at: '2020-01-01T00:00:00Z'}", "timestamp() converts"},
		"deleteAt waits for its input": {
			"inputs: {i: {apiVersion: v1, kind: Pod, name: p}}\ndeleteAt: 'inputs.?i.hasValue() ? null : timestamp(0)'", "spec: {}", "deleteAt waits for inputs.i",
		},
	} {
		if got := render(t, c.config, c.thing); !strings.Contains(got, c.want) || c.want == "[]" && got != c.want {
			t.Errorf("%s: got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestWhatComesFromASecretIsHidden(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: shown, labels: {a: b}}, stringData: {password: hunter2}}"
	got := render(t, `
allowSecrets: true
inputs:
  one: {apiVersion: v1, kind: Secret, name: shown}
  all: {apiVersion: v1, kind: Secret, labelSelector: a}
variables:
  alias: inputs.one
  plain: string(base64.decode(variables.alias.data.password))
  fallback: object.spec.?none.orValue(variables.plain)
  nested: {inner: ["${variables.plain}"]}
children:
  copies:
    forEach: inputs.all
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${item.metadata.name}"}, data: "${item.data}"}
  items:
    forEach: "[variables.plain]"
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: items}, data: {"${item}": a}}
  fallbacks:
    forEach: object.spec.?none.orValue([variables.plain])
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: fallbacks}, data: {a: "${item}", b: "${variables.fallback}"}}
  first:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: first}, data: {a: "${variables.nested.inner[0]}", b: visible}}
  second:
    object:
      apiVersion: example.com/v1
      kind: Other
      metadata: {name: second}
      spec: {a: "${children.first.data.a}", b: "${children.first.data.b}", all: "${toJSON(inputs)}", list: ["${object.?x}", "${variables.plain}"]}
  literal:
    object: {apiVersion: v1, kind: Secret, metadata: {name: literal}, stringData: {key: hunter2}}
patch: {spec: {a: "${children.literal}"}}
status: {conditions: [{type: A, status: "True", message: "${variables.plain}"}, {type: B, status: "True"}]}`,
		"spec: {a: hunter2}, status: {conditions: [{type: B}, {type: A}]}", secret)
	for _, leaked := range []string{"hunter2", "aHVudGVyMg", "'error'"} {
		if strings.Contains(got, leaked) {
			t.Errorf("%s is in %s", leaked, got)
		}
	}
	for _, shown := range []string{"'name':'shown'", "'data':{'a':'(hidden)','b':'visible'}", "'all':'(hidden)','b':'visible'", "'data':{'key':'(hidden)'}"} {
		if !strings.Contains(got, shown) {
			t.Errorf("%s is not in %s", shown, got)
		}
	}
}
