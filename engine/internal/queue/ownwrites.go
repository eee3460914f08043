package queue

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/watchwright/watchwright/internal/object"
)

const (
	// eventWait is how long a write is remembered while its event has not come. A later event costs one reconcile.
	eventWait = 10 * time.Second
	// otherWatchWait is how long a quiet write is remembered after its first event, for other watches of the same
	// object. Waiting out eventWait would take megabytes in a burst of new objects.
	otherWatchWait = time.Second
	// loopLength is how many reconciles in a row must each cause the next before a key counts as looping.
	loopLength = 10
)

// origin says whose write caused an event.
type origin int

const (
	otherWriter origin = iota
	deferred           // not known until a write in flight has returned; the event is then delivered again
	ownQuietWrite
	ownWrite
	ownWriteInLoop // the write that made its key count as looping
)

// ownWrites recognises the events of a handler's own writes, by the resourceVersions in the server's replies.
type ownWrites struct {
	mu      sync.Mutex
	objects map[object.Key]*objectWrites
	streaks map[object.Key]streak
}

// streak counts a key's reconciles in a row that were each caused by a write of the one before.
type streak struct {
	length int
	last   *attempt
}

type objectWrites struct {
	inFlight, finished []*write
}

type delivery struct {
	key   object.Key
	cause object.Cause
	// waitingFor counts the writes in flight that the event is deferred for. It is deferred only once.
	waitingFor  int
	wasDeferred bool
}

type write struct {
	version   string
	quiet     func() bool
	eventSeen bool
	by        *attempt // nil for a write outside a reconcile
	expiry    *time.Timer
	// An event can arrive before the reply that says whose it is. deferred holds the events that wait for this reply.
	deferred []*delivery
}

// Writing must be called before the handler writes an object. The name is empty if the server will generate it. Call
// the returned function with the reply's name and resourceVersion, which are empty after an error. When the write's
// event comes, it is dropped if quiet returns true.
func (q *Queue) Writing(ctx context.Context, obj object.Key, quiet func() bool) (done func(name, version string)) {
	o, w := &q.ownWrites, &write{quiet: quiet}
	w.by, _ = ctx.Value(attemptKey{}).(*attempt)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.of(obj).inFlight = append(o.of(obj).inFlight, w)
	if w.by != nil {
		w.by.wrote = true
	}

	return func(name, version string) {
		o.mu.Lock()
		written := obj
		if written.Name == "" {
			written.Name = name
		}
		// The version may be a substring of a large reply, which must not be kept alive.
		w.version, w.expiry = strings.Clone(version), time.AfterFunc(eventWait, func() { o.expire(written, w) })
		o.of(written).finished = append(o.of(written).finished, w)
		o.remove(obj, &o.of(obj).inFlight, w)
		var ready []delivery
		for _, d := range w.deferred {
			if d.waitingFor--; d.waitingFor == 0 {
				ready = append(ready, *d)
			}
		}
		w.deferred = nil
		o.mu.Unlock()

		for _, d := range ready {
			q.deliver(d)
		}
	}
}

// remove takes a write out of one of an object's two lists. The caller must hold o.mu.
func (o *ownWrites) remove(obj object.Key, list *[]*write, w *write) {
	*list = slices.DeleteFunc(*list, func(other *write) bool { return other == w })
	if writes := o.of(obj); len(writes.inFlight)+len(writes.finished) == 0 {
		delete(o.objects, obj)
	}
	if len(o.objects) == 0 {
		o.objects = nil // A map never shrinks.
	}
}

// of finds or adds the record of an object's writes. The caller must hold o.mu.
func (o *ownWrites) of(obj object.Key) *objectWrites {
	if o.objects == nil {
		o.objects = map[object.Key]*objectWrites{}
	}
	if o.objects[obj] == nil {
		o.objects[obj] = &objectWrites{}
	}
	return o.objects[obj]
}

func (o *ownWrites) expire(obj object.Key, old *write) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// A loop writes more often than this, so a streak whose last write has expired is over.
	if by := old.by; !old.eventSeen && by != nil && o.streaks[by.key].last == by {
		delete(o.streaks, by.key)
	}
	o.remove(obj, &o.of(obj).finished, old)
}

// deferFor defers an event until the writes in flight that may have caused it have returned, and reports whether
// there are any. The caller must hold o.mu.
func (o *ownWrites) deferFor(d delivery) bool {
	var inFlight []*write
	if writes := o.objects[d.cause.Object]; writes != nil {
		inFlight = writes.inFlight
	}
	unnamed := d.cause.Object
	if unnamed.Name = ""; d.cause.Event == object.Add && o.objects[unnamed] != nil {
		inFlight = slices.Concat(inFlight, o.objects[unnamed].inFlight)
	}
	if len(inFlight) == 0 {
		return false
	}
	waiting := &delivery{key: d.key, cause: d.cause, waitingFor: len(inFlight), wasDeferred: true}
	for _, w := range inFlight {
		w.deferred = append(w.deferred, waiting)
	}
	return true
}

func (o *ownWrites) classify(d delivery) origin {
	if d.cause.Version == "" {
		return otherWriter
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	var finished []*write
	if writes := o.objects[d.cause.Object]; writes != nil {
		finished = writes.finished
	}
	at := slices.IndexFunc(finished, func(w *write) bool { return w.version == d.cause.Version })
	switch {
	case at < 0 && !d.wasDeferred && o.deferFor(d):
		return deferred
	case at < 0:
		return otherWriter
	}

	// Only the key whose reconcile made the write knows about it. Any other key that the event routes to is queued.
	w, key := finished[at], d.key
	sameKey := w.by != nil && w.by.key == key
	if w.quiet() && (sameKey || w.by == nil) {
		if !w.eventSeen && w.expiry.Stop() {
			w.eventSeen = true
			w.expiry.Reset(otherWatchWait)
		}
		return ownQuietWrite
	}
	if s := o.streaks[key]; sameKey && s.last != w.by {
		if o.streaks[key] = (streak{length: s.length + 1, last: w.by}); s.length+1 == loopLength {
			return ownWriteInLoop
		}
	}
	return ownWrite
}

// reconciled ends a key's streak if its reconcile wrote nothing.
func (o *ownWrites) reconciled(a *attempt) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !a.wrote {
		delete(o.streaks, a.key)
	}
}

// Looping returns the keys that keep triggering themselves.
func (q *Queue) Looping() []object.Key {
	q.ownWrites.mu.Lock()
	defer q.ownWrites.mu.Unlock()
	var keys []object.Key
	for key, s := range q.ownWrites.streaks {
		if s.length >= loopLength {
			keys = append(keys, key)
		}
	}
	return keys
}
