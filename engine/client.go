package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/events"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/watchconfig"
)

// ErrKindNotServed is wrapped by the error of any call whose kind the server does not serve. That is a
// 404 too, but objects of the kind may well exist, so apierrors.IsNotFound is false for it.
var ErrKindNotServed = apiclient.ErrNotServed

var errNotInService = errors.New("the handler is not in service: a factory must not use its client")

// Client is a handler's way to the cluster. It is safe for concurrent use, and its errors work with
// package k8s.io/apimachinery/pkg/api/errors.
//
// Nothing that it returns holds managedFields or kubectl's last-applied annotation. For that reason it
// has no update: a PUT would erase what was dropped. Writes are refused unless the process leads.
type Client struct {
	*binding
	reader cache.Reader
	// impersonating keeps a user from reading, through the caches, what the server would refuse.
	impersonating bool
}

// binding ties clients to one instance of a handler.
type binding struct {
	engine  *Engine // nil in a check with no cluster
	handler string
	log     *slog.Logger
	// queue is nil until the instance is put in service.
	queue  atomic.Pointer[queue.Queue]
	events events.Counter

	mu sync.Mutex
	// asked holds the instance's on-demand watches, and is nil while it is out of service.
	asked map[string]watchconfig.Watch
}

func newClient(e *Engine, handler string, log *slog.Logger) *Client {
	c := &Client{binding: &binding{engine: e, handler: handler, log: log}}
	if e != nil {
		c.reader = e.reader
	}
	return c
}

func (b *binding) inService() error {
	if b.queue.Load() == nil {
		return errNotInService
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

// LabelValue returns the value that backfill gives its label for an owner's name: the name, or if that
// is no valid label value, its start and a hash. Label children with it, so that they agree.
func LabelValue(name string) string { return watches.LabelValue(name) }

// Resource says how a kind is served.
type Resource struct {
	Kind       schema.GroupVersionKind
	Plural     string
	Namespaced bool
	HasStatus  bool
}

// Describe looks up a kind, or a plural resource name. An answer is cached until a request belies it.
// With no version it asks the server each time, for the preferred one among those that serve the kind.
func (c *Client) Describe(ctx context.Context, gv schema.GroupVersion, kindOrPlural string) (Resource, error) {
	if err := c.inService(); err != nil {
		return Resource{}, err
	}
	kind := gv.WithKind(kindOrPlural)
	if kind.Version == "" {
		resource, err := c.reader.Clients.Kinds.Preferred(ctx, kind.GroupKind())
		return Resource(resource), err
	}
	resource, err := c.reader.Clients.Kinds.Resolve(ctx, kind)
	return Resource(resource), err
}

// As returns a client that impersonates a user, such as "system:serviceaccount:NAMESPACE:NAME". All its
// reads are live. Watches are still the process's own.
func (c *Client) As(user string) (*Client, error) {
	if err := c.inService(); err != nil {
		return nil, err
	}
	if user == "" {
		return nil, fmt.Errorf("handler %s: no user to act as", c.handler)
	}
	clients, err := c.reader.Clients.As(user)
	if err != nil {
		return nil, err
	}
	return &Client{binding: c.binding, reader: cache.Reader{Clients: clients, Caches: c.reader.Caches}, impersonating: true}, nil
}
