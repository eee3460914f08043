// Package cacheapi is the contract between the crcache module and the engine's informers.
//
// Go lets crcache import this package but nothing under engine/internal, and lets no other module import either.
// Package engine/cachebridge implements the contract.
package cacheapi

import (
	"context"
	"log/slog"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/watchconfig"
)

// Config says how to reach the cluster for discovery, namespace selectors and backfill.
type Config struct {
	REST *rest.Config
	Log  *slog.Logger
}

// Engine makes pools that share one connection.
type Engine interface {
	NewPool() Pool
}

// Pool runs informers whose sources serve the same objects. An event that one has delivered is never undone by a read
// from another, so one can take over from the next.
type Pool interface {
	// Start starts an informer with the scope of a watch.
	Start(watchconfig.Watch, Source, Listener) (Informer, error)
	// Wait blocks until the informers have ended. All must have been stopped.
	Wait()
}

// Body is an encoded object. The engine stores and returns it, and does not know its encoding.
type Body interface {
	AppendBody(dst []byte) []byte
}

// Entry is one version of a cached object, packed. It never changes.
type Entry interface {
	Body
	Namespace() string
	Name() string
	UID() types.UID
	Version() string
	Labels() labels.Labels
}

// Object is an object as the server sent it, with only its metadata decoded.
type Object struct {
	metav1.PartialObjectMetadata
	Body []byte `json:"-"`
}

// AppendBody implements Body.
func (o *Object) AppendBody(dst []byte) []byte { return append(dst, o.Body...) }

// DeepCopyObject implements runtime.Object. Nothing changes a body, so the copy shares it.
func (o *Object) DeepCopyObject() runtime.Object { return &Object{*o.DeepCopy(), o.Body} }

// Selection is a set of objects of a source.
type Selection struct {
	// Namespace is empty for all.
	Namespace      string
	Labels, Fields string
	MetadataOnly   bool
}

// And returns the selector that matches what both of these match. Either may be empty.
func And(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "," + b
}

// Source serves the objects of one kind in place of the engine's own clients.
type Source interface {
	// Get returns nil if there is no such object.
	Get(ctx context.Context, namespace, name string, metadataOnly bool) (*Object, error)
	// Each visits the selected objects a page at a time, and returns the list's resourceVersion.
	Each(ctx context.Context, s Selection, pageSize int64, visit func(*Object) error) (version string, err error)
	// Watch opens a watch whose events, other than errors, hold an *Object.
	Watch(ctx context.Context, s Selection, opts metav1.ListOptions) (watch.Interface, error)
	// Transform returns an object as it is to be cached or read, or nil to leave that version of it out.
	Transform(*Object) *Object
	// Failed is told of each list or watch of an informer that fails.
	Failed(context.Context, error)
}

// Event is a change to an informer's store. Old is nil for an add, and New is nil if the object left the store.
type Event struct {
	Old, New Entry
	// Final is the state that a watch sent when the object left. It is nil if the object was found missing.
	Final Entry
}

// Listener receives an informer's changes.
type Listener struct {
	// OnEvent is called for one event at a time, and must not block.
	OnEvent func(Event)
	// Changed is notified when the status may have changed.
	Changed async.Signal
}

// Status describes an informer.
type Status struct {
	// Listed says that the store holds a list of the whole scope.
	Listed bool
	// OverBudget says that not even metadata fits in maxBytes. The store stays empty, and every read is live.
	OverBudget bool
	// State and Reason are those of a watch of the engine.
	State, Reason string
	Objects       int
	Bytes         int64
}

// Query selects objects to list.
type Query struct {
	// Namespace is empty for all.
	Namespace string
	Labels    labels.Selector
	Terms     []Term
	// Limit is 0 for none.
	Limit        int
	MetadataOnly bool
}

// Term asks for the objects that an index has under a value. Terms with the same Index must have the same Values.
type Term struct {
	Index  string
	Values func(Body) []string
	Value  string
}

// Informer caches one scope of a source.
type Informer interface {
	// Get and List read from the source whatever the cache cannot answer, and then report live. Get returns nil if
	// there is no such object.
	Get(ctx context.Context, namespace, name string, metadataOnly bool) (body Body, live bool, err error)
	List(context.Context, Query) (bodies []Body, live bool, err error)
	// CachedUID returns the UID of a cached object, or "". It neither waits nor asks the source.
	CachedUID(namespace, name string) types.UID
	// Snapshot calls use with every entry. No event is delivered until it returns.
	Snapshot(use func([]Entry))
	// Behind returns nil if the store is as new as all that the pool's other informers have delivered or read.
	// Otherwise it returns a channel that is closed when it is worth asking again.
	Behind() <-chan struct{}
	Status() Status
	// Backfill labels owned objects, as the watch's backfill says, until ctx ends.
	Backfill(context.Context, Backfill)
	// Stop ends the informer. Its listener is not called afterwards.
	Stop()
}

// Backfill holds what labelling needs beside the watch.
type Backfill struct {
	// Within is the selection that the source applies to all of its requests.
	Within Selection
	// CachedUID returns the UID of an owner if some cache has it, or "". It saves a request.
	CachedUID func(kind schema.GroupKind, namespace, name string) types.UID
	// Count is told of each object that was "labelled", or that "failed".
	Count func(result string)
	// Gone is told of an owned object that was deleted before it could be labelled, and so never caused an event.
	Gone func(*metav1.ObjectMeta)
}
