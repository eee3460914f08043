package children

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

const (
	inventoryVersion = 1
	// maxInventoryBytes leaves room for the parent's other annotations, which share a limit of 256 KiB.
	maxInventoryBytes = 200 << 10
)

// What an entry holds in place of a UID.
const (
	// pending marks a child that did not exist and is about to be created.
	pending types.UID = "pending"
	// shared marks a Namespace, CRD or kept object that the parent wants but did not create.
	shared types.UID = "shared"
)

// id identifies a child independently of its API version.
type id struct {
	schema.GroupKind
	namespace, name string
}

func idOf(obj *unstructured.Unstructured) id {
	return id{obj.GroupVersionKind().GroupKind(), obj.GetNamespace(), obj.GetName()}
}

func (i id) String() string {
	return engine.Key{Group: i.Group, Kind: i.Kind, Namespace: i.namespace, Name: i.name}.String()
}

// entry is the inventory's record of one child.
type entry struct {
	id
	version, resource string
	uid               types.UID
	// deviation is the result of the function deviation right after the child was last applied.
	deviation string
}

func (e entry) ref() engine.Ref {
	return engine.Ref{Kind: e.WithVersion(e.version), Namespace: e.namespace, Name: e.name}
}

// definition returns the CRD that defines the child's kind, if it is a custom kind.
func (e entry) definition() id {
	return id{GroupKind: wellknown.CRD.GroupKind(), name: e.resource + "." + e.Group}
}

// namespaceAndCRD returns the two objects whose deletion would also delete the child.
func (e entry) namespaceAndCRD() []id {
	return []id{{GroupKind: wellknown.Namespace.GroupKind(), name: e.namespace}, e.definition()}
}

type inventory map[id]entry

func (inv inventory) sorted() []entry {
	return slices.SortedFunc(maps.Values(inv), func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.version, b.version),
			cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	})
}

// holdsAnythingIn reports whether deleting a Namespace or CRD would delete a child in the inventory.
func (inv inventory) holdsAnythingIn(outer id) bool {
	for _, e := range inv {
		if slices.Contains(e.namespaceAndCRD(), outer) {
			return true
		}
	}
	return false
}

// The stages in which children are applied. They are removed in reverse, so that an operator is still running
// while its objects wait for their finalizers.
const (
	stageNamespacesAndCRDs = iota
	stageOrdinary
	stageCustom
	stages
)

func (inv inventory) stage(e entry) int {
	if wellknown.IsNamespaceOrCRD(e.GroupKind) {
		return stageNamespacesAndCRDs
	}
	if _, ok := inv[e.definition()]; ok {
		return stageCustom
	}
	return stageOrdinary
}

type storedInventory struct {
	Version int `json:"version"`
	// Parent keeps a copy of the parent, which has another UID, from inheriting the children.
	Parent types.UID    `json:"parent"`
	Kinds  []storedKind `json:"kinds"`
}

type storedKind struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Resource   string `json:"resource"`
	// Children maps "namespace/name" or "name" to "UID" or "UID deviation".
	Children map[string]string `json:"children"`
}

// encode returns the annotation's value, which is empty for an empty inventory.
func (inv inventory) encode(parent types.UID) (string, error) {
	if len(inv) == 0 {
		return "", nil
	}
	stored := storedInventory{Version: inventoryVersion, Parent: parent}
	var previous entry
	for _, e := range inv.sorted() {
		apiVersion := e.ref().Kind.GroupVersion().String()
		if e.GroupKind != previous.GroupKind || e.version != previous.version || e.resource != previous.resource {
			stored.Kinds = append(stored.Kinds, storedKind{apiVersion, e.Kind, e.resource, map[string]string{}})
		}
		stored.Kinds[len(stored.Kinds)-1].Children[cache.NewObjectName(e.namespace, e.name).String()] = strings.TrimSpace(string(e.uid) + " " + e.deviation)
		previous = e
	}
	data, err := json.Marshal(stored)
	if len(data) > maxInventoryBytes {
		return "", fmt.Errorf("the inventory of %d children would take %d bytes, and the limit is %d: split them between parents",
			len(inv), len(data), maxInventoryBytes)
	}
	return string(data), err
}

// decodeInventory parses the annotation's value. An inventory that was written for another parent counts as empty.
func decodeInventory(value string, parent types.UID) (inventory, error) {
	inv := inventory{}
	if value == "" {
		return inv, nil
	}
	var stored storedInventory
	err := json.Unmarshal([]byte(value), &stored)
	// A later format may not fit the struct, and then its version explains the failure better than err does.
	if stored.Version != inventoryVersion && (err == nil || stored.Version != 0) {
		return nil, fmt.Errorf("its format is version %d, and this program reads version %d", stored.Version, inventoryVersion)
	}
	if err != nil {
		return nil, err
	}
	if stored.Parent != parent {
		return inv, nil
	}
	for _, kind := range stored.Kinds {
		gv, err := schema.ParseGroupVersion(kind.APIVersion)
		if err != nil || gv.Version == "" || kind.Kind == "" || kind.Resource == "" {
			return nil, fmt.Errorf("%q %q is not a complete kind", kind.APIVersion, kind.Kind)
		}
		for name, record := range kind.Children {
			e := entry{id: id{GroupKind: gv.WithKind(kind.Kind).GroupKind(), name: name}, version: gv.Version, resource: kind.Resource}
			if namespace, rest, ok := strings.Cut(name, "/"); ok {
				e.namespace, e.name = namespace, rest
			}
			uid, deviation, _ := strings.Cut(strings.TrimSpace(record), " ")
			e.uid, e.deviation = types.UID(uid), deviation
			if e.name == "" || uid == "" || len(content.IsPathSegmentName(e.name))+len(content.IsPathSegmentName(e.namespace)) > 0 {
				return nil, fmt.Errorf("the entry for %s %q is malformed", kind.Kind, name)
			}
			inv[e.id] = e
		}
	}
	return inv, nil
}
