package children

import (
	"encoding/json"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"
)

// managedBy returns an entry of managedFields, given its fields as YAML.
func managedBy(t *testing.T, manager, fields string) metav1.ManagedFieldsEntry {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(fields))
	if err != nil {
		t.Fatal(err)
	}
	entry := metav1.ManagedFieldsEntry{Manager: manager, Operation: metav1.ManagedFieldsOperationApply, FieldsV1: &metav1.FieldsV1{}}
	entry.FieldsV1.SetRawBytes(data)
	return entry
}

func TestMerge(t *testing.T) {
	const envA, envB, envC = `'k:{"name":"a"}': {.: {}, f:name: {}, f:value: {}}`, `'k:{"name":"b"}': {.: {}, f:name: {}}`, `'k:{"name":"c"}': {.: {}, f:name: {}}`
	for name, c := range map[string]struct {
		merger
		want, live, ours, theirs string
		patch, extras            string
	}{
		"only our own field is removed": {
			want: "{a: 2}", live: "{a: 1, dropped: 1, shared: 1, theirs: 1, default: 1}", ours: "{f:a: {}, f:dropped: {}, f:shared: {}}", theirs: "{f:shared: {}, f:theirs: {}}",
			patch: `{"a":2,"dropped":null}`, extras: ".spec.default .spec.shared .spec.theirs",
		},
		"an extra can be dropped": {
			merger: merger{drop: sets.New(0)}, want: "{secret: s}", live: "{configMap: c}", ours: "{}", theirs: "{f:configMap: {}}",
			patch: `{"configMap":null,"secret":"s"}`, extras: ".spec.configMap",
		},
		"a map that is no longer desired keeps others' keys": {
			want: "{}", live: "{m: {ours: 1, theirs: 1}}", ours: "{f:m: {f:ours: {}}}", theirs: "{f:m: {f:theirs: {}}}",
			patch: `{"m":{"ours":null}}`, extras: ".spec.m.theirs",
		},
		"a list with keys keeps others' items in their places": {
			want: "{env: [{name: a, value: '2'}]}", live: "{env: [{name: c}, {name: a, value: '1'}, {name: b}]}", ours: "{f:env: {" + envA + ", " + envB + "}}", theirs: "{f:env: {" + envC + "}}",
			patch: `{"env":[{"name":"c"},{"name":"a","value":"2"}]}`, extras: `.spec.env[name="c"]`,
		},
		"a key may be repeated": {
			want: "{env: [{name: a, value: '1'}, {name: a, value: '3'}]}", live: "{env: [{name: a, value: '1'}, {name: a, value: '2'}]}", ours: "{f:env: {" + envA + "}}", theirs: "{}",
			patch: `{"env":[{"name":"a","value":"1"},{"name":"a","value":"3"}]}`,
		},
		"a part of a key may be a default": {
			want: "{ports: [{port: 80, name: new}]}", live: "{ports: [{port: 80, protocol: TCP, name: old}]}", ours: `{f:ports: {'k:{"port":80,"protocol":"TCP"}': {.: {}, f:port: {}, f:name: {}}}}`, theirs: "{}",
			patch: `{"ports":[{"name":"new","port":80,"protocol":"TCP"}]}`, extras: `.spec.ports[port=80,protocol="TCP"].protocol`,
		},
		"an atomic list is replaced": {
			want: "{args: [a]}", live: "{args: [a, b]}", ours: "{}", theirs: "{f:args: {}}", patch: `{"args":["a"]}`,
		},
		"unless additions are kept": {
			merger: merger{keepAdditions: true}, want: "{args: [a]}", live: "{args: [a, b]}", ours: "{}", theirs: "{f:args: {}}", patch: "null",
		},
		"a large integer is exact": {
			want: "{big: 9007199254740993}", live: "{big: 9007199254740992}", ours: "{f:big: {}}", theirs: "{}", patch: `{"big":9007199254740993}`,
		},
	} {
		fields, err := decodeOwnership([]metav1.ManagedFieldsEntry{managedBy(t, "us", "f:spec: "+c.ours), managedBy(t, "them", "f:spec: "+c.theirs)}, "us", "v1")
		if err != nil {
			t.Fatal(err)
		}
		patch, _ := json.Marshal(c.merger.patch(object(t, "spec: "+c.want).Object, object(t, "spec: "+c.live).Object, fields.root())["spec"])
		var extras []string
		for _, e := range c.merger.extras {
			extras = append(extras, e.at.String())
		}
		if string(patch) != c.patch || strings.Join(extras, " ") != c.extras {
			t.Errorf("%s: got %s with the extras %s, want %s and %s", name, patch, extras, c.patch, c.extras)
		}
	}
}
