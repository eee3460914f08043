package crcache

import (
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	packed "github.com/watchwright/watchwright/crcache/internal/pinned/cache"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/watchconfig"
)

// This file turns the changes to a partition's views into notifications for its handlers.

// minResyncPeriod is client-go's.
const minResyncPeriod = time.Second

// onEvent passes a change to the handlers.
func (p *partition) onEvent(v *view, e packed.Event) {
	if v.watch.MaxBytes > 0 {
		p.changed.Notify() // The view may have passed it.
	}
	var final *store.Entry
	if e.Final != nil {
		final = e.Final()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch w := v.watch; {
	case e.Old == nil:
		p.arrive(p.departures.take(keyOfEntry(e.New)), e.New)
	case e.New != nil:
		p.notify(notification{updated, e.Old, e.New})
	case w.LabelSelector+w.FieldSelector+w.AnnotationSelector != "", final == nil && w.NamespaceSelector != "":
		p.departures.add(&departure{e.Old, final})
	default:
		p.notify(departure{e.Old, final}.asDelete())
	}
}

// arrive tells the handlers of an entry that the view did not have. If they know an object by that name, before is its
// last state. The caller must hold p.mu.
func (p *partition) arrive(before *departure, entry *store.Entry) {
	switch {
	case before == nil:
		p.notify(notification{what: added, new: entry})
	case !newer(entry.Version(), before.last.Version()):
		// The handlers know this state, or a later one. If theirs has another UID, it is the one that is alive.
	case before.last.UID() != entry.UID():
		p.notify(before.asDelete(), notification{what: added, new: entry})
	default:
		p.notify(notification{updated, before.last, entry})
	}
}

// newer reports whether one resourceVersion follows another. If they cannot be ordered, any difference counts.
func newer(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return order > 0 || err != nil && version != than
}

// notify needs the caller to hold p.mu.
func (p *partition) notify(notifications ...notification) {
	for _, h := range p.handlers {
		h.push(notifications...)
	}
}

// handOver needs the caller to hold p.mu.
func (p *partition) handOver(before, after []*store.Entry, scope watchconfig.Watch) {
	known := make(map[objectName]*departure, len(before))
	for _, entry := range before {
		known[keyOfEntry(entry)] = &departure{last: entry}
	}
	for _, entry := range after {
		key := keyOfEntry(entry)
		last := known[key]
		if last == nil {
			last = p.departures.take(key)
		}
		p.arrive(last, entry)
		delete(known, key)
	}
	// What is left is out of the new scope, or else was deleted too recently for the previous view to have heard.
	selector, _ := labels.Parse(scope.LabelSelector) // The spec has been validated.
	for key, d := range known {
		if selector.Matches(d.last.Labels()) && (len(scope.Namespaces) == 0 || slices.Contains(scope.Namespaces, key.Namespace)) {
			p.departures.add(d)
		}
	}
}

// attach gives a handler the objects so far, and then each change.
func (p *partition) attach(h *handler) {
	p.switching.Lock()
	defer p.switching.Unlock()
	v := p.current.Load()
	if v == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.handlers = append(p.handlers, h)
		return
	}
	v.Snapshot(func(entries []*store.Entry) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.handlers = append(p.handlers, h)
		p.greet(h, entries)
	})
}

func (p *partition) detach(h *handler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handlers = slices.DeleteFunc(p.handlers, func(other *handler) bool { return other == h })
}

// greet gives a handler its initial list, and starts its resyncs. The caller must hold p.mu.
func (p *partition) greet(h *handler, entries []*store.Entry) {
	for _, entry := range entries {
		h.push(notification{what: listed, new: entry})
	}
	h.push(notification{what: endOfList})

	// The jitter keeps controllers from resyncing together. As in client-go, no handler resyncs if the informer does not.
	period := time.Duration(float64(*p.source.config.SyncPeriod) * (0.9 + rand.Float64()/5))
	if period > 0 && h.resyncPeriod != nil {
		period = *h.resyncPeriod
	}
	if period > 0 {
		go p.resync(h, max(period, minResyncPeriod))
	}
}

func (p *partition) resync(h *handler, period time.Duration) {
	for ticks := time.Tick(period); ; {
		select {
		case <-h.stopped:
			return
		case <-ticks:
		}
		p.switching.Lock()
		p.current.Load().Snapshot(func(entries []*store.Entry) {
			for _, entry := range entries {
				h.push(notification{updated, entry, entry})
			}
		})
		p.switching.Unlock()
	}
}
