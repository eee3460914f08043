package engine

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/events"
	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/owners"
)

// ErrKindNotServed is wrapped by the error of any call for a kind that the server does not serve. The server answers
// that with a 404, but objects of the kind may still exist, so apierrors.IsNotFound is false for it.
var ErrKindNotServed = kinds.ErrNotServed

var errNotRunning = errors.New("the handler is not running: a factory must not use its client")

// Client is a handler's API client. It is safe for concurrent use, and its errors work with package
// k8s.io/apimachinery/pkg/api/errors.
//
// The objects that it returns never hold managedFields or kubectl's last-applied annotation. For that reason it has no
// Update: a PUT would erase what was dropped. Writes are refused unless the process is the leader.
type Client struct {
	clientDeps
	*binding
}

// clientDeps is what a handler needs of the engine. It is zero while a spec is checked without a cluster.
type clientDeps struct {
	// conn is the identity that every request is sent as, and whose caches answer reads.
	conn    *connection.Connection
	watches *watches.Set
	tls     *tls.Config

	// The rest is zero unless the spec is a WatchSpec object. prefix begins the names of its watches and handlers.
	prefix string
	limits *WatchSpecs
}

// binding is the state of one handler instance. A client and those that [Client.As] derives from it share it.
type binding struct {
	// handler has the spec's prefix.
	handler     string
	confinement *Confinement
	log         *slog.Logger
	scheme      *runtime.Scheme
	indexes     map[indexKey]cache.Term
	retired     atomic.Bool // set once a reload has replaced or removed the instance
	// queue is nil until the instance is started.
	queue   atomic.Pointer[queue.Queue]
	events  events.Counter
	blocked blockedKeys

	mu sync.Mutex
	// onDemand holds the watches that the instance has started. It is nil unless the instance is running.
	onDemand map[string]onDemandWatch
}

func (b *binding) checkRunning() error {
	if b.queue.Load() == nil {
		return errNotRunning
	}
	return nil
}

// Ref names an object. The namespace is ignored for a cluster-scoped kind.
type Ref struct {
	Kind            schema.GroupVersionKind
	Namespace, Name string
}

// Key returns the reference without its version.
func (r Ref) Key() Key { return Key(object.NewKey(r.Kind, r.Namespace, r.Name)) }

// String returns the reference as its key does.
func (r Ref) String() string { return r.Key().String() }

// LabelValue returns the label value that backfill uses for an owner's name. That is the name itself or, if it is not
// a valid label value, its start and a hash. Label your children with it, so that the two agree.
func LabelValue(name string) string { return owners.LabelValue(name) }

// Resource says how a kind is served.
type Resource struct {
	Kind       schema.GroupVersionKind
	Plural     string
	Namespaced bool
	HasStatus  bool
}

// Describe looks up a kind, or a plural resource name, in API discovery. The result is cached until a request for that
// kind returns 404. With no version it asks the server each time, and returns the preferred version that serves the
// kind.
func (c *Client) Describe(ctx context.Context, gv schema.GroupVersion, kindOrPlural string) (Resource, error) {
	if err := c.checkRunning(); err != nil {
		return Resource{}, err
	}
	kind := gv.WithKind(kindOrPlural)
	if kind.Version == "" {
		resource, err := c.conn.Kinds.Preferred(ctx, kind.GroupKind())
		return Resource(resource), err
	}
	resource, err := c.conn.Kinds.Resolve(ctx, kind)
	return Resource(resource), err
}

// As returns a client that impersonates a user, such as "system:serviceaccount:NAMESPACE:NAME". The watches that
// it starts run as that user too, and no other user's watch answers its reads.
func (c *Client) As(user string) (*Client, error) {
	if err := c.checkRunning(); err != nil {
		return nil, err
	}
	if user == "" {
		return nil, fmt.Errorf("handler %s: no user to act as", c.handler)
	}
	if c.confinement != nil {
		return nil, errors.New("a spec with a serviceAccountName can act only as that account")
	}
	conn, err := c.conn.As(user)
	if err != nil {
		return nil, err
	}
	as := *c
	as.conn = conn
	return &as, nil
}
