package children

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

const (
	inventoryVersion = 1
	// maxInventoryBytes leaves room for the parent's other annotations, which share a limit of 256 KiB.
	maxInventoryBytes = 200 << 10
	// maxStoredBytes adds room for the digests of the children that an edit has dropped.
	maxStoredBytes = 250 << 10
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

func idOfRef(ref engine.Ref) id { return id{ref.Kind.GroupKind(), ref.Namespace, ref.Name} }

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
	// wantedUnder is the digest of the latest spec that has wanted the child, or empty if that is unknown.
	wantedUnder string
	// once marks a child with the strategy [CreateOnce], whose entry outlives it. Only then is role set.
	once bool
	role string
}

// unknownDeviation is that of a child whose entry was still pending when it was found.
const unknownDeviation = "?"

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

func (inv inventory) has(child id) bool {
	_, ok := inv[child]
	return ok
}

func (inv inventory) sorted() []entry {
	entries := slices.AppendSeq(make([]entry, 0, len(inv)), maps.Values(inv))
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.version, b.version),
			cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	})
	return entries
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
	if inv.has(e.definition()) {
		return stageCustom
	}
	return stageOrdinary
}

// inRemovalOrder returns the entries with the last stage first.
func (inv inventory) inRemovalOrder() []entry {
	entries := inv.sorted()
	slices.SortStableFunc(entries, func(a, b entry) int { return inv.stage(b) - inv.stage(a) })
	return entries
}
