package watchconfig

import (
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The type of a spec file.
const (
	APIVersion = "watchwright.dev/v1alpha1"
	Kind       = "WatchSpec"
)

// Spec says what to watch and who hears of it.
type Spec struct {
	Watches []Watch
	// Handlers lists only the instances that take settings or go by a name of their own.
	Handlers []Handler

	source *source
}

// Watch selects objects of one kind and names the handlers that their changes go to.
type Watch struct {
	// Name labels metrics and messages.
	Name       string
	APIVersion string
	Kind       string

	// LabelSelector and FieldSelector are in kubectl's syntax, and are sent to the server.
	LabelSelector string
	FieldSelector string
	// Namespaces and NamespaceSelector exclude each other. Default: every namespace.
	Namespaces        []string
	NamespaceSelector string

	// MetadataOnly asks the server for metadata alone.
	MetadataOnly bool
	// Fields are the paths to keep beside metadata. Default: the whole object.
	Fields []string
	// MaxBytes is the cache's budget. Default: none.
	MaxBytes int64

	// Owner is queued in place of the object. Default: the object itself.
	Owner    *Owner
	Backfill *Backfill
	// When is a CEL rule over object and oldObject. False drops an add or an update.
	When string
	// Optional lets the handlers run while the kind is not served.
	Optional bool
	// Resync queues everything again at this period. Default: never.
	Resync time.Duration
	// Handlers may be empty: the watch then only fills a cache.
	Handlers []string
}

// GroupVersionKind returns the watched kind.
func (w Watch) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(w.APIVersion, w.Kind)
}

// Subject returns the kind of the keys that the watch queues: its owner's, or else its own.
func (w Watch) Subject() schema.GroupVersionKind {
	if w.Owner != nil {
		return w.Owner.GroupVersionKind()
	}
	return w.GroupVersionKind()
}

// Owner says how to find the object to queue. At most one of Through, Annotation and Label is set;
// with none, the controller owner reference is followed. Owners match by group and kind.
type Owner struct {
	APIVersion string
	Kind       string
	// Through lists the kinds between the object and its owner, nearest first.
	Through []Hop
	// Annotation is a key whose value is "namespace/name" or "name".
	Annotation string
	// Label is a key whose value is the name.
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
	// Label is given the owner's name as its value.
	Label string
}

// Handler is one instance of a registered handler type.
type Handler struct {
	Name string
	// Type is the registered name. Default: Name.
	Type string
	// Workers is how many keys are handled at once. Default: 16.
	Workers int
	// Timeout ends one run's context. Default: two minutes.
	Timeout time.Duration
	// Config holds the handler's own settings, as JSON.
	Config json.RawMessage

	// source and entry place messages about Config in the file. Both are nil for a value built in Go.
	source *source
	entry  *path
}
