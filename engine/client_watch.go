package engine

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/watchconfig"
)

// StartWatch starts, keeps or replaces a watch that feeds this handler. It ignores w.Handlers. The watch shows in
// metrics and status as HANDLER/NAME, and ends with [Client.StopWatch] or with the handler.
//
// It is cheap when nothing has changed. It does not block and never pauses the handler: reads go to the server until
// the watch has synced, and the watch waits for a kind that is not served.
func (c *Client) StartWatch(w watchconfig.Watch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.onDemand == nil {
		return errNotInService
	}
	w.Handlers = nil
	if running, ok := c.onDemand[w.Name]; ok && reflect.DeepEqual(running, w) {
		return nil
	}
	if err := w.Validate(); err != nil {
		return fmt.Errorf("watch %q: %w", w.Name, err)
	}
	d, err := watches.Define(w)
	if err != nil {
		return err
	}
	c.onDemand[w.Name] = w
	d.Name, d.Handlers, d.OnDemand = c.watchName(w.Name), []string{c.handler}, true
	c.watches.Put(d)
	return nil
}

// StopWatch stops a watch that StartWatch started. An unknown name is ignored.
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

// Selected reports whether one of the spec's watches that feed this handler selects an object now, by
// its labels, fields and namespace. A miss in the cache is confirmed with the server.
func (c *Client) Selected(ctx context.Context, ref Ref) (bool, error) {
	if err := c.inService(); err != nil {
		return false, err
	}
	return c.watches.Selected(ctx, c.handler, ref.Kind.GroupKind(), ref.Namespace, ref.Name)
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
	b.onDemand = map[string]watchconfig.Watch{}
	b.queue.Store(q)
}

// detach stops the on-demand watches. Reconciles that have started may still read and write.
func (c *Client) detach() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.onDemand {
		c.watches.Remove(c.watchName(name))
	}
	c.onDemand = nil
}
