package cache

import (
	"slices"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/object"
)

// Event is a change to the store. Old is nil for an add, and New is nil for a delete. An entry that is dropped
// although its object may be unchanged comes as a resync with only Old.
type Event struct {
	Type     object.EventType
	Old, New *store.Entry
	// Final is set if a watch sent a delete event. It packs the object that the event held, or else returns nil.
	Final func() *store.Entry
	// Listed says that the change was found by comparing a list with the store.
	Listed bool
}

// Entry returns the object's last known state.
func (e Event) Entry() *store.Entry {
	if e.New != nil {
		return e.New
	}
	return e.Old
}

// Listener receives an informer's changes. Any field may be nil.
type Listener struct {
	// OnEvent is given an add for each object that is already cached, and then each change.
	OnEvent func(Event)
	// OnNamespaceSynced is called when a namespace ("" for all) first syncs, and again if its kind went and came back.
	OnNamespaceSynced func(namespace string)
	// OnFailure is told of each discovery, list or watch request that fails. It may be called at any time, and may block.
	OnFailure     func(error)
	StatusChanged async.Signal
}

// Subscribe adds a listener. It gets no event after unsubscribe has returned.
func (i *Informer) Subscribe(l *Listener) (unsubscribe func()) {
	i.delivery.Lock()
	defer i.delivery.Unlock()

	var synced []string
	i.mu.Lock()
	i.listeners = append(slices.Clip(i.listeners), l)
	for _, r := range i.reflectors {
		if r.listed {
			synced = append(synced, r.namespace)
		}
	}
	i.mu.Unlock()

	if l.OnEvent != nil {
		for _, entry := range i.entries() {
			l.OnEvent(Event{Type: object.Add, New: entry, Listed: true})
		}
	}
	if l.OnNamespaceSynced != nil {
		for _, namespace := range synced {
			l.OnNamespaceSynced(namespace)
		}
	}
	return func() {
		i.delivery.Lock()
		defer i.delivery.Unlock()
		i.mu.Lock()
		defer i.mu.Unlock()
		i.listeners = slices.DeleteFunc(slices.Clone(i.listeners), func(other *Listener) bool { return other == l })
	}
}

// Visit calls visit for each entry, with no event delivered in between.
func (i *Informer) Visit(visit func(*store.Entry)) {
	i.Snapshot(func(entries []*store.Entry) {
		for _, entry := range entries {
			visit(entry)
		}
	})
}

// Snapshot calls use with every entry. No event is delivered until it returns.
func (i *Informer) Snapshot(use func([]*store.Entry)) {
	i.delivery.Lock()
	defer i.delivery.Unlock()
	use(i.entries())
}

func (i *Informer) entries() []*store.Entry {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.store.List("")
}

// deliver calls the listeners. The caller must hold i.delivery.
func (i *Informer) deliver(e Event) {
	for _, l := range i.listeners {
		if l.OnEvent != nil {
			l.OnEvent(e)
		}
	}
}

// countFailure records a request that failed. The caller must hold no lock.
func (i *Informer) countFailure(err error) {
	i.failures.Add(1)
	i.tellFailure(err)
}

func (i *Informer) tellFailure(err error) {
	i.mu.RLock()
	listeners := i.listeners
	i.mu.RUnlock()
	for _, l := range listeners {
		if l.OnFailure != nil {
			l.OnFailure(err)
		}
	}
}

// deliverChange delivers the events for an entry that replaced old, which may be nil. The caller must hold i.delivery.
func (i *Informer) deliverChange(old, entry *store.Entry, listed bool) {
	switch {
	case old == nil:
		i.deliver(Event{Type: object.Add, New: entry, Listed: listed})
	case old.UID() != entry.UID():
		i.deliver(Event{Type: object.Delete, Old: old, Listed: listed})
		i.deliver(Event{Type: object.Add, New: entry, Listed: listed})
	case old.Version() != entry.Version() || old.Version() == "" || old.Unreliable(): // A listener may have failed to read it.
		i.deliver(Event{Type: object.Update, Old: old, New: entry, Listed: listed})
	}
}
