package children

import (
	"fmt"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// The stored form is a promise: parents in clusters carry it.
const storedV1 = `{"version":1,"parent":"p","kinds":[` +
	`{"apiVersion":"v1","kind":"Namespace","resource":"namespaces","children":{"team":"shared"}},` +
	`{"apiVersion":"apps/v1","kind":"Deployment","resource":"deployments","children":{"team/a.b":"u1 digest","team/c":"pending"}}]}`

func TestInventoryFormat(t *testing.T) {
	deployment := schema.GroupKind{Group: "apps", Kind: "Deployment"}
	want := inventory{}
	for _, e := range []entry{
		{id{wellknown.Namespace.GroupKind(), "", "team"}, "v1", "namespaces", shared, "", "", false, ""},
		{id{deployment, "team", "a.b"}, "v1", "deployments", "u1", "digest", "", false, ""},
		{id{deployment, "team", "c"}, "v1", "deployments", pending, "", "", false, ""},
	} {
		want[e.id] = e
	}
	if got, err := (record{inventory: want}).encode("p", maxStoredBytes); got != storedV1 {
		t.Errorf("encoded as %s, %v", got, err)
	}
	if got, err := decodeRecord(storedV1, "p"); !maps.Equal(got.inventory, want) || got.selectedUnder != "" {
		t.Errorf("decoded as %v, %v", got, err)
	}
	if got, err := decodeRecord(storedV1, "a copy"); len(got.inventory) > 0 || err != nil {
		t.Errorf("a copy of the parent inherited %v, %v", got, err)
	}
}

const storedWithDigests = `{"version":1,"parent":"p","digest":"new","orphan":true,"missing":{"role":["digest"]},"kinds":[` +
	`{"apiVersion":"v1","kind":"Pod","resource":"pods","children":{"n/a":"u1","n/b":"u2 deviation@old","n/c":"u3@"},"once":{"n/c":"init"}}]}`

func TestInventoryKeepsTheDigestOfEachChild(t *testing.T) {
	want := record{inventory: inventory{}, selectedUnder: "new", orphaning: true, missing: missingChildren{"role": {"digest"}}}
	pod := schema.GroupKind{Kind: "Pod"}
	for _, e := range []entry{
		{id{pod, "n", "a"}, "v1", "pods", "u1", "", "new", false, ""},
		{id{pod, "n", "b"}, "v1", "pods", "u2", "deviation", "old", false, ""},
		{id{pod, "n", "c"}, "v1", "pods", "u3", "", "", true, "init"},
	} {
		want.inventory[e.id] = e
	}
	if got, err := want.encode("p", maxStoredBytes); got != storedWithDigests {
		t.Errorf("encoded as %s, %v", got, err)
	}
	if got, err := decodeRecord(storedWithDigests, "p"); !reflect.DeepEqual(got, want) {
		t.Errorf("decoded as %v, %v", got, err)
	}
}

// The shorter the names, the more children fit, and the more room their digests take.
func TestTheFullestInventoryCanBeHeld(t *testing.T) {
	full := record{inventory: inventory{}, selectedUnder: "a123456789"}
	for i := range maxInventoryBytes / len(`"aa":"00000000-0000-0000-0000-000000000000",`) * 97 / 100 {
		e := entry{id: id{schema.GroupKind{Kind: "Node"}, "", strconv.FormatInt(int64(i), 36)}, version: "v1", resource: "nodes"}
		e.uid, e.wantedUnder = "00000000-0000-0000-0000-000000000000", "b123456789"
		full.inventory[e.id] = e
	}
	if value, err := full.encode("p", maxStoredBytes); err != nil || len(value) < maxInventoryBytes {
		t.Errorf("it takes %d bytes: %v", len(value), err)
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
		if _, err := decodeRecord(value, "p"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func TestInventoryLimit(t *testing.T) {
	fits := func(n int) error {
		plan := &Plan{entries: inventory{}}
		for i := range n {
			e := entry{id: id{schema.GroupKind{Kind: "ConfigMap"}, "namespace1", fmt.Sprintf("%034d", i)}, version: "v1", resource: "configmaps"}
			plan.entries[e.id] = e
		}
		return (&owner{}).checkInventorySize(plan)
	}
	if err := fits(2000); err != nil {
		t.Errorf("the documented size does not fit: %v", err)
	}
	if err := fits(2100); err == nil || !strings.Contains(err.Error(), "the limit is 204800") {
		t.Errorf("got %v", err)
	}
}

// Anyone who can edit a parent can write its inventory.
func FuzzInventory(f *testing.F) {
	f.Add(storedV1)
	f.Add(storedWithDigests)
	f.Add(`{"version":2,"kinds":"reshaped"}`)
	for _, edit := range [][2]string{{"team/c", "/c"}, {"team/c", "../c"}, {"u1 digest", "u1  digest "}, {"pending", `\t`}, {"apps/v1", "/v1"}, {"team/c", "team/c/d"}} {
		f.Add(strings.Replace(storedV1, edit[0], edit[1], 1))
	}
	f.Add(strings.Replace(storedV1, `"kinds":[`, `"kinds":[{"apiVersion":"apps/v1","kind":"Deployment","resource":"other","children":{"z":"u"}},`, 1))
	f.Fuzz(func(t *testing.T, value string) {
		inv, err := decodeRecord(value, "p")
		if err != nil {
			return
		}
		for _, e := range inv.inventory {
			if e.name == "" || len(content.IsPathSegmentName(e.name))+len(content.IsPathSegmentName(e.namespace)) > 0 {
				t.Errorf("%s cannot be part of a URL", e.id)
			}
		}
		// Whatever is accepted is written back by the next reconcile, and must then mean the same.
		written, err := inv.encode("p", maxStoredBytes)
		if err != nil {
			return
		}
		if again, err := decodeRecord(written, "p"); !reflect.DeepEqual(again, inv) {
			t.Errorf("%#v was written as %s and read as %#v, %v", inv, written, again, err)
		}
	})
}
