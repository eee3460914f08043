package cache

import (
	"slices"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/store"
)

// Event is a change to the store. Old is nil for an add, and New for a delete. An entry that is dropped
// with no word on its object comes as a resync with only Old.
type Event struct {
	Type     object.EventType
	Old, New *store.Entry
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

// Listener hears of an informer's changes. Any function may be nil.
type Listener struct {
	// Event is given an add for what the cache already holds, and then each change.
	Event func(Event)
	// Joined is called when a namespace ("" for all) has first synced, and again if its kind went and came back.
	Joined func(namespace string)
	// Status is called after the status has changed, on any goroutine.
	Status func()
}

// Subscribe adds a listener. Once the returned function has returned, Event and Joined are not called.
func (i *Informer) Subscribe(l *Listener) (unsubscribe func()) {
	i.delivery.Lock()
	defer i.delivery.Unlock()

	var joined []string
	i.mu.Lock()
	i.listeners = append(slices.Clip(i.listeners), l)
	for _, f := range i.feeds {
		if f.listed {
			joined = append(joined, f.namespace)
		}
	}
	i.mu.Unlock()

	if l.Event != nil {
		for _, entry := range i.entries() {
			l.Event(Event{Type: object.Add, New: entry, Listed: true})
		}
	}
	if l.Joined != nil {
		for _, namespace := range joined {
			l.Joined(namespace)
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
	i.delivery.Lock()
	defer i.delivery.Unlock()
	for _, entry := range i.entries() {
		visit(entry)
	}
}

func (i *Informer) entries() []*store.Entry {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.store.List("")
}

// deliver needs i.delivery.
func (i *Informer) deliver(e Event) {
	for _, l := range i.listeners {
		if l.Event != nil {
			l.Event(e)
		}
	}
}

// deliverChange tells of an entry that took the place of old, which may be nil. It needs i.delivery.
func (i *Informer) deliverChange(old, entry *store.Entry, listed bool) {
	switch {
	case old == nil:
		i.deliver(Event{Type: object.Add, New: entry, Listed: listed})
	case old.UID() != entry.UID():
		i.deliver(Event{Type: object.Delete, Old: old, Listed: listed})
		i.deliver(Event{Type: object.Add, New: entry, Listed: listed})
	case old.Version() != entry.Version() || old.Version() == "":
		i.deliver(Event{Type: object.Update, Old: old, New: entry, Listed: listed})
	}
}
