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

// StartWatch starts, keeps or replaces a watch that feeds this handler, whatever w.Handlers says. It
// shows in metrics and status as HANDLER/NAME, and ends with [Client.StopWatch] or with the handler.
//
// It is cheap when nothing has changed. It does not block and never holds the handler back: reads are
// live until the watch has synced, and a kind that is not served is waited for.
func (c *Client) StartWatch(w watchconfig.Watch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.asked == nil {
		return errNotInService
	}
	w.Handlers = nil
	if running, ok := c.asked[w.Name]; ok && reflect.DeepEqual(running, w) {
		return nil
	}
	if err := w.Validate(); err != nil {
		return fmt.Errorf("watch %q: %w", w.Name, err)
	}
	d, err := watches.Define(w)
	if err != nil {
		return err
	}
	c.asked[w.Name] = w
	d.Name, d.Handlers, d.OnDemand = c.watchName(w.Name), []string{c.handler}, true
	c.engine.watches.Put(d)
	return nil
}

// StopWatch stops a watch that StartWatch started. An unknown name is ignored.
func (c *Client) StopWatch(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.asked[name]; ok {
		delete(c.asked, name)
		c.engine.watches.Remove(c.watchName(name))
	}
}

// Enqueue queues a key for this handler.
func (c *Client) Enqueue(key Key) {
	if q := c.queue.Load(); q != nil && c.engine.watches.Shard.Has(key.Namespace) {
		q.Add(object.Key(key))
	}
}

// Selected reports whether one of the spec's watches that feed this handler selects an object now, by
// its labels, fields and namespace. A miss in the cache is confirmed with the server.
func (c *Client) Selected(ctx context.Context, ref Ref) (bool, error) {
	if err := c.inService(); err != nil {
		return false, err
	}
	return c.engine.watches.Selected(ctx, c.handler, ref.Kind.GroupKind(), ref.Namespace, ref.Name)
}

func (b *binding) watchName(name string) string { return b.handler + "/" + name }

func (b *binding) watchesKind(kind schema.GroupKind) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, w := range b.asked {
		if w.Subject().GroupKind() == kind {
			return true
		}
	}
	return false
}

func (b *binding) attach(q *queue.Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.asked = map[string]watchconfig.Watch{}
	b.queue.Store(q)
}

// detach stops the on-demand watches. Runs that have started may still read and write.
func (b *binding) detach() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range b.asked {
		b.engine.watches.Remove(b.watchName(name))
	}
	b.asked = nil
}
