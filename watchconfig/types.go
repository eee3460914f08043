package watchconfig

import (
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The apiVersion and kind that a spec file must declare.
const (
	APIVersion = "watchwright.dev/v1alpha1"
	Kind       = "WatchSpec"
)

// Spec says which objects to watch and which handlers reconcile them.
type Spec struct {
	Watches []Watch
	// Handlers lists only the instances that have settings, or a name other than their type.
	Handlers []Handler

	source *source
	// parts are the specs that [Merge] made this one from.
	parts []*Spec
}

// Watch selects objects of one kind and names the handlers that their changes go to.
type Watch struct {
	// Name identifies the watch in metrics and messages.
	Name       string
	APIVersion string
	Kind       string

	// LabelSelector and FieldSelector are in kubectl's syntax, and are sent to the server.
	LabelSelector string
	FieldSelector string
	// AnnotationSelector has LabelSelector's syntax. The server cannot apply it, so it is applied before caching.
	AnnotationSelector string `json:",omitempty"`
	// Namespaces and NamespaceSelector are mutually exclusive. Default: every namespace.
	Namespaces        []string
	NamespaceSelector string

	// MetadataOnly requests and caches only metadata.
	MetadataOnly bool
	// DropManagedFields is for an operator's cache, which keeps metadata.managedFields. The engine always drops them.
	DropManagedFields bool `json:",omitempty"`
	// Fields are the paths to cache in addition to metadata. Default: the whole object.
	Fields []string
	// Indexes are the paths that a handler can list by without a scan of the cache.
	//
	// The names of some on-demand watches hash this struct's JSON, so a new field must be left out of it when empty.
	Indexes []string `json:",omitempty"`
	// MaxBytes is the cache's memory limit. Default: none.
	MaxBytes int64

	// Owner is reconciled instead of the object. Default: the object itself.
	Owner    *Owner
	Backfill *Backfill
	// When is a CEL rule over object and oldObject. An add or update event is dropped if it is false.
	When string
	// Optional lets the handlers run while the kind is not served.
	Optional bool
	// Resync reconciles every object again at this interval. Default: never.
	Resync time.Duration
	// Handlers may be empty: the watch then only fills a cache.
	Handlers []string
}

// GroupVersionKind returns the watched kind.
func (w Watch) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(w.APIVersion, w.Kind)
}

// Subject returns the kind of the keys that the watch enqueues: the owner's kind if it has an owner, or else the watched kind.
func (w Watch) Subject() schema.GroupVersionKind {
	if w.Owner != nil {
		return w.Owner.GroupVersionKind()
	}
	return w.GroupVersionKind()
}

// Owner says how to find the object to reconcile. At most one of Through, Annotation and Label is set;
// with none, the controller owner reference is followed. Owners match by group and kind.
type Owner struct {
	APIVersion string
	Kind       string
	// Through lists the kinds between the object and its owner, nearest first.
	Through []Hop
	// Annotation is a key whose value is the owner's "namespace/name" or "name".
	Annotation string
	// Label is a key whose value is the owner's name.
	Label string
}

// GroupVersionKind returns the owner's kind.
func (o Owner) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(o.APIVersion, o.Kind)
}

// Hop is a kind on the way from an object to its owner.
type Hop struct {
	APIVersion string
	Kind       string
}

// GroupVersionKind returns the hop's kind.
func (h Hop) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(h.APIVersion, h.Kind)
}

// Backfill labels owned objects that the selector would otherwise miss.
type Backfill struct {
	// Label is the key to set. Its value is the owner's name.
	Label string
}

// Handler is one instance of a registered handler type.
type Handler struct {
	Name string
	// Type is the registered name. Default: Name.
	Type string
	// Workers is the number of concurrent reconciles. Default: 16.
	Workers int
	// Timeout is the deadline for one reconcile. Default: two minutes.
	Timeout time.Duration
	// Confirm lets the handler make the deletions that follow from an edit of the spec. It is the [Handler.Digest] of the
	// edited spec, or [ConfirmAlways]. Default: they are held.
	Confirm string
	// Config holds the handler's own settings, as JSON.
	Config json.RawMessage

	// source and entry give errors about Config their line in the file. Both are nil for a value built in Go.
	source *source
	entry  *path
}
