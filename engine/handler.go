package engine

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/internal/object"
)

// Key names an object that may have changed. It is controller-runtime's reconcile.Request with the kind added. It
// carries no version and no event, so a handler reads the object's present state.
type Key struct {
	Group, Kind, Namespace, Name string
}

// String returns the key as "Kind.group namespace/name".
func (k Key) String() string { return object.Key(k).String() }

// Handler reconciles the object that a key names. It is controller-runtime's Reconciler.
//
// Handle is called concurrently, but never twice at once for one key. An error or a panic retries the key with
// backoff. The context ends at the handler's timeout, and when the process stops being the leader.
//
// A handler may also implement [Runner], [Server], [Validator], [Defaulter], [Requirer], [Indexer], [Explainer], [ProgressReporter],
// [FieldReader], [Exporter] and prometheus.Collector. A collector is
// registered while the handler is in the spec, with the label "handler" added.
type Handler interface {
	Handle(ctx context.Context, key Key) (Result, error)
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(ctx context.Context, key Key) (Result, error)

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, key Key) (Result, error) { return f(ctx, key) }

// Result says what follows a reconcile. The zero value waits for the next change.
type Result struct {
	// RequeueAfter reconciles the key again after this long, or sooner if an earlier reconcile asked for that.
	// Deleting the object cancels the timer and reconciles at once. With an error, it replaces the backoff.
	// Under a second, it does not put a key that a list has found ahead of the rest of that list.
	RequeueAfter time.Duration
}

// Terminal marks an error that a retry cannot fix, such as an invalid spec. Returned from Handle, it is logged and
// counted like any error, but the key is reconciled again only after its next event. Terminal(nil) is nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return queue.Terminal{Err: err}
}

// Superseded reports whether the key of a reconcile has been queued again since it began, so that what it has read may be out of
// date. A reconcile that takes many steps can then return, and leave the rest to the one that follows.
func Superseded(ctx context.Context) bool { return queue.Superseded(ctx) }

// Logger returns the handler's logger from the context of a reconcile, with the key added, or from that of a [Runner].
// For any other context it returns slog.Default().
func Logger(ctx context.Context) *slog.Logger {
	l, ok := ctx.Value(loggerKey{}).(contextLogger)
	switch {
	case !ok:
		return slog.Default()
	case l.key == Key{}:
		return l.log
	}
	return l.log.With("key", l.key.String())
}

type loggerKey struct{}

// contextLogger defers adding the key to the logger, because most reconciles log nothing.
type contextLogger struct {
	log *slog.Logger
	key Key
}

func withLogger(ctx context.Context, log *slog.Logger, key Key) context.Context {
	return context.WithValue(ctx, loggerKey{}, contextLogger{log, key})
}

// Runner is a handler with work that no key starts, such as a scan for what changed while it was down.
type Runner interface {
	// Run is called each time the process becomes the leader, once the handler's watches have synced. After an error
	// it is called again with backoff. It must return when ctx ends: the engine waits five seconds for that before it
	// calls a new instance's Run or releases the Lease.
	Run(ctx context.Context) error
}

// Explainer is a handler that can say what an object is waiting for. The explain command shows that.
type Explainer interface {
	// Explain returns one line, or "" if there is nothing to say. It must not block, or quote a Secret.
	Explain(key Key) string
}

// Requirer is a handler that declares the RBAC permissions that it needs beyond reading what its watches select.
type Requirer interface {
	Permissions() []Permission
}

// Permission is an RBAC permission on one kind.
type Permission struct {
	Kind schema.GroupVersionKind
	// Subresource is, for example, "status".
	Subresource string
	Verbs       []string
	// Names limits the permission to these objects. Default: all.
	Names []string
	// Namespaces says where the permission is needed. Default: wherever the handler's watches look.
	Namespaces []string
	// ClusterWide is for a cluster-scoped kind, or a permission needed in every namespace.
	ClusterWide bool
	// OptionalFor names the feature that is lost without the permission, if the handler runs all the same. The plan
	// command then reports that feature, and does not fail.
	OptionalFor string
}
