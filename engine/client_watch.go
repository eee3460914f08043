package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/watchconfig"
)

// StartWatch starts, keeps or replaces a watch that feeds this handler. It ignores w.Handlers. The watch shows in
// metrics and status as HANDLER/NAME, and ends with [Client.StopWatch] or with the handler.
//
// It is cheap when nothing has changed. It does not block and never pauses the handler: reads go to the server until
// the watch has synced, and the watch waits for a kind that is not served.
func (c *Client) StartWatch(w watchconfig.Watch) error { return c.startWatch(w, nil) }

// MapFunc returns the keys to reconcile after the object that key names has been added, changed or deleted. It may
// read through the client, usually with an indexed [Query]. After an error it is called again with backoff.
type MapFunc func(ctx context.Context, key Key) ([]Key, error)

// StartMappedWatch is [Client.StartWatch] for objects with no single owner, such as a Secret that several objects
// refer to. The watch's keys go to toKeys, and the keys that it returns are queued. It is controller-runtime's
// EnqueueRequestsFromMapFunc. Declare list and watch on the kind through [Requirer].
//
// If a handler has several mapped watches of one kind, each of their functions gets the keys of all.
func (c *Client) StartMappedWatch(w watchconfig.Watch, toKeys MapFunc) error {
	if toKeys == nil {
		return fmt.Errorf("watch %q needs a map function", w.Name)
	}
	return c.startWatch(w, toKeys)
}

type onDemandWatch struct {
	watchconfig.Watch
	conn   *connection.Connection
	toKeys MapFunc // nil unless the watch is mapped
}

func (c *Client) startWatch(w watchconfig.Watch, toKeys MapFunc) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.onDemand == nil {
		return errNotRunning
	}
	w.Handlers = nil
	running, ok := c.onDemand[w.Name]
	if ok && (running.toKeys == nil) != (toKeys == nil) {
		return fmt.Errorf("watch %q must be stopped before it gains or loses its map function", w.Name)
	}
	if ok && running.conn == c.conn && reflect.DeepEqual(running.Watch, w) {
		c.onDemand[w.Name] = onDemandWatch{w, c.conn, toKeys}
		return nil
	}
	if err := w.Validate(); err != nil {
		return fmt.Errorf("watch %q: %w", w.Name, err)
	}
	// Several may share an informer, but each has a cost of its own.
	if most := 20 * c.conn.Limits.Watches; !ok && most > 0 && len(c.onDemand) >= most {
		return fmt.Errorf("watch %q: the handler has started %d watches, which is all that a WatchSpec's budget allows", w.Name, most)
	}
	d, err := watches.Define(w, c.conn)
	if err != nil {
		return err
	}
	c.onDemand[w.Name] = onDemandWatch{w, c.conn, toKeys}
	d.Name, d.Handlers, d.OnDemand, d.Mapped = c.watchName(w.Name), []string{c.handler}, true, toKeys != nil
	c.watches.Put(d)
	return nil
}

// AwaitWatch blocks until a watch that the handler started has synced, so that reads of what it selects send no request,
// and no later change is missed. It returns an error at once if the watch is failing or its kind is not served.
func (c *Client) AwaitWatch(ctx context.Context, name string) error {
	if err := c.checkRunning(); err != nil {
		return err
	}
	return c.watches.Await(ctx, c.watchName(name))
}

// StopWatch stops a watch that the handler started. An unknown name is ignored.
func (c *Client) StopWatch(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.onDemand[name]; ok {
		delete(c.onDemand, name)
		c.watches.Remove(c.watchName(name))
	}
}

// Enqueue queues a key for this handler.
func (c *Client) Enqueue(key Key) {
	if q := c.queue.Load(); q != nil && c.watches.Shard.Has(key.Namespace) {
		q.Add(object.Key(key))
	}
}

// enqueueMapped queues what the map functions for a key's kind return.
func (c *Client) enqueueMapped(ctx context.Context, key Key) error {
	var mappers []MapFunc
	c.mu.Lock()
	for _, w := range c.onDemand {
		if w.toKeys != nil && w.Subject().GroupKind() == object.Key(key).GroupKind() {
			mappers = append(mappers, w.toKeys)
		}
	}
	c.mu.Unlock()
	var errs []error
	for _, toKeys := range mappers {
		keys, err := toKeys(ctx, key)
		for _, key := range keys {
			c.Enqueue(key)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Selected reports whether one of the spec's watches that feed this handler selects an object now, by
// its labels, fields and namespace. A miss in the cache is confirmed with the server.
func (c *Client) Selected(ctx context.Context, ref Ref) (bool, error) {
	if err := c.checkRunning(); err != nil {
		return false, err
	}
	selected, err := c.watches.Selected(ctx, c.handler, ref.Kind.GroupKind(), ref.Namespace, ref.Name)
	if c.retired.Load() {
		// The answer may come from the new spec's selectors, and the caller would take it for a change in the cluster.
		return false, errors.New("the spec has changed during the reconcile")
	}
	return selected, err
}

// Orphaning reports whether one of the handler's watches has seen that the object with this UID is being deleted with
// --cascade=orphan. The object itself shows that only until the garbage collector has removed its finalizer.
func (c *Client) Orphaning(uid types.UID) bool {
	return c.checkRunning() == nil && c.watches.Orphaning(c.handler, uid)
}

func (b *binding) watchName(name string) string { return b.handler + "/" + name }

func (b *binding) watchesKind(kind schema.GroupKind) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, w := range b.onDemand {
		if w.Subject().GroupKind() == kind {
			return true
		}
	}
	return false
}

func (b *binding) attach(q *queue.Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.onDemand = map[string]onDemandWatch{}
	b.queue.Store(q)
}

// detach stops the on-demand watches and frees the indexes. Reconciles that have started may still read and write.
func (c *Client) detach() {
	c.mu.Lock()
	defer c.mu.Unlock()
	used := sets.New(c.conn)
	for name, w := range c.onDemand {
		c.watches.Remove(c.watchName(name))
		used.Insert(w.conn)
	}
	c.onDemand = nil
	c.retired.Store(true)
	for key, term := range c.indexes {
		for conn := range used {
			conn.DropIndex(key.kind, term.Index)
		}
	}
}
