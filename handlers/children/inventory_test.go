package children

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The stored form is a promise: parents in clusters carry it.
const storedV1 = `{"version":1,"parent":"p","kinds":[` +
	`{"apiVersion":"v1","kind":"Namespace","resource":"namespaces","children":{"team":"shared"}},` +
	`{"apiVersion":"apps/v1","kind":"Deployment","resource":"deployments","children":{"team/a.b":"u1 digest","team/c":"pending"}}]}`

func TestInventoryFormat(t *testing.T) {
	deployment := schema.GroupKind{Group: "apps", Kind: "Deployment"}
	want := inventory{}
	for _, e := range []entry{
		{id{namespaceKind, "", "team"}, "v1", "namespaces", shared, ""},
		{id{deployment, "team", "a.b"}, "v1", "deployments", "u1", "digest"},
		{id{deployment, "team", "c"}, "v1", "deployments", pending, ""},
	} {
		want[e.id] = e
	}
	if got, err := want.encode("p"); got != storedV1 {
		t.Errorf("encoded as %s, %v", got, err)
	}
	if got, err := decodeInventory(storedV1, "p"); !maps.Equal(got, want) {
		t.Errorf("decoded as %v, %v", got, err)
	}
	if got, err := decodeInventory(storedV1, "a copy"); len(got) > 0 || err != nil {
		t.Errorf("a copy of the parent inherited %v, %v", got, err)
	}
}

func TestUnreadableInventories(t *testing.T) {
	for value, want := range map[string]string{
		`{"version":2,"kinds":"reshaped"}`: "version 2",
		`{}`:                               "version 0",
		`{"version":1`:                     "unexpected end",
		strings.Replace(storedV1, "team/c", "team/c/status", 1): "malformed",
		strings.Replace(storedV1, "apps/v1", "", 1):             "not a complete kind",
	} {
		if _, err := decodeInventory(value, "p"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func TestInventoryLimit(t *testing.T) {
	fits := func(n int) error {
		set := &Set{entries: inventory{}}
		for i := range n {
			e := entry{id: id{schema.GroupKind{Kind: "ConfigMap"}, "namespace1", fmt.Sprintf("%034d", i)}, version: "v1", resource: "configmaps"}
			set.entries[e.id] = e
		}
		return (&Parent{inventory: inventory{}, Object: object(t, "{}")}).checkRoom(set)
	}
	if err := fits(2000); err != nil {
		t.Errorf("the documented size does not fit: %v", err)
	}
	if err := fits(2100); err == nil || !strings.Contains(err.Error(), "the limit is 204800") {
		t.Errorf("got %v", err)
	}
}
