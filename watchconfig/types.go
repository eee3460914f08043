package watchconfig

import (
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/kinds"
)

// The apiVersion and kind that a spec file must declare.
const (
	APIVersion = "watchwright.dev/v1alpha1"
	Kind       = "WatchSpec"
)

// Spec says which objects to watch and which handlers reconcile them. Its JSON is the document that [Parse] reads.
//
// The parser and [Schema] both follow the tags of these types. A field without omitempty or omitzero is required. The spec tag names
// one of the schema's formats, and says whether the field is nullable, must be nonEmpty, or has a max.
type Spec struct {
	Metadata           Metadata `json:"metadata,omitzero" spec:"metadata"`
	ServiceAccountName string   `json:"serviceAccountName,omitempty" description:"The account in the spec's namespace that it runs as. A WatchSpec object needs one."`
	OnRemoval          string   `json:"onRemoval,omitempty" spec:"onRemoval" description:"What deleting the WatchSpec object does to its children: Release, the default, or Prune."`

	Kinds    []DeclaredKind `json:"kinds,omitempty" spec:"max=100,nullable" description:"New kinds, whose CRDs are made before the watches start."`
	Watches  []Watch        `json:"watches" spec:"max=1000"`
	Handlers []Handler      `json:"handlers,omitempty" spec:"nullable" description:"Only for a handler that takes settings, or a second instance of one."`

	source *source
	// parts are the specs that [Merge] made this one from.
	parts []*Spec
}

// Watch selects objects of one kind, or of each kind in an API group, and names the handlers that their changes go to.
type Watch struct {
	Name       string `json:"name" spec:"name" description:"Identifies the watch in metrics and messages."`
	APIVersion string `json:"apiVersion" spec:"apiVersion"`
	Kind       string `json:"kind" spec:"watchedKind" description:"A kind, or * for every kind of the API group."`

	LabelSelector      string   `json:"labelSelector,omitempty" spec:"selector" description:"Sent to the server. Quote a string that starts with an exclamation mark."`
	FieldSelector      string   `json:"fieldSelector,omitempty" description:"Sent to the server, such as status.phase=Running."`
	AnnotationSelector string   `json:"annotationSelector,omitempty" spec:"selector" description:"Like labelSelector, but applied before caching and not by the server."`
	Namespaces         []string `json:"namespaces,omitempty" spec:"namespace,nonEmpty" description:"Watch only these namespaces, which needs only Roles. Default: all."`
	NamespaceSelector  string   `json:"namespaceSelector,omitempty" spec:"selector" description:"Watch only the namespaces with these labels. Not with namespaces."`

	MetadataOnly      bool     `json:"metadataOnly,omitempty" description:"Request and cache only metadata."`
	DropManagedFields bool     `json:"dropManagedFields,omitempty" description:"For an operator's cache, which keeps metadata.managedFields. The engine always drops them."`
	Fields            []string `json:"fields,omitempty" spec:"path,nonEmpty" description:"Paths to cache beside metadata, such as status.phase. Default: the whole object."`
	Indexes           []string `json:"indexes,omitempty" spec:"path" description:"Paths that a handler can list by without a scan of the cache, such as spec.nodeName."`
	MaxBytes          int64    `json:"maxBytes,omitempty" spec:"bytes" description:"The cache's memory limit, such as 64Mi. Default: none."`

	Owner    *Owner        `json:"owner,omitempty" description:"Reconcile this owner instead of the object."`
	Backfill *Backfill     `json:"backfill,omitempty" description:"Label the owned objects that the selector would miss."`
	When     string        `json:"when,omitempty" description:"CEL over object and oldObject. An add or update event is dropped if it is false."`
	Optional bool          `json:"optional,omitempty" description:"Let the handlers run while the kind is not served."`
	Resync   time.Duration `json:"resync,omitempty" spec:"duration" description:"Reconcile every object again at this interval. Default: never."`
	Handlers []string      `json:"handlers,omitempty" spec:"name,nullable" description:"The handlers to call. A watch with none only fills a cache."`
}

// GroupVersionKind returns the watched kind.
func (w Watch) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(w.APIVersion, w.Kind)
}

// AllKinds reports whether the kind is "*", so that the watch is of every kind in its API group.
func (w Watch) AllKinds() bool { return w.Kind == kinds.Wildcard }

// Covers reports whether the watch is of a kind, by its name or by its group.
func (w Watch) Covers(kind schema.GroupKind) bool {
	return (w.Kind == kind.Kind || w.AllKinds()) && w.GroupVersionKind().Group == kind.Group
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
	APIVersion string `json:"apiVersion" spec:"apiVersion"`
	Kind       string `json:"kind" spec:"kind"`
	Through    []Hop  `json:"through,omitempty" spec:"max=8" description:"The kinds between the object and its owner, nearest first."`
	Annotation string `json:"annotation,omitempty" spec:"key" description:"An annotation whose value is the owner's namespace/name, or name."`
	Label      string `json:"label,omitempty" spec:"key" description:"A label whose value is the owner's name."`
}

// GroupVersionKind returns the owner's kind.
func (o Owner) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(o.APIVersion, o.Kind)
}

// Hop is a kind on the way from an object to its owner.
type Hop struct {
	APIVersion string `json:"apiVersion" spec:"apiVersion"`
	Kind       string `json:"kind" spec:"kind"`
}

// GroupVersionKind returns the hop's kind.
func (h Hop) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(h.APIVersion, h.Kind)
}

// Backfill labels owned objects that the selector would otherwise miss.
type Backfill struct {
	Label string `json:"label" spec:"key" description:"The key to set. Its value is the owner's name."`
}

// Handler is one instance of a registered handler type.
type Handler struct {
	Name    string        `json:"name" spec:"name" description:"The name that watches refer to."`
	Type    string        `json:"type,omitempty" description:"A registered type. Default: the name."`
	Workers int           `json:"workers,omitempty" spec:"count,max=1024" description:"The number of concurrent reconciles. Default: 16."`
	Timeout time.Duration `json:"timeout,omitempty" spec:"duration" description:"The deadline for one reconcile. Default: 2m."`
	// Confirm is the [Handler.Digest] of the edited spec, or [ConfirmAlways]. Default: the deletions are held.
	Confirm string          `json:"confirm,omitempty" spec:"digest" description:"Allows the deletions that follow from an edit: the digest that render prints, or always."`
	Config  json.RawMessage `json:"config,omitempty" spec:"settings,nullable" description:"The handler's own settings."`

	// source and entry give errors about Config their line in the file. Both are nil for a value built in Go.
	source *source
	entry  *path
	owner  types.NamespacedName
	// reportsReady is set by [Spec.Instances].
	reportsReady bool
}
