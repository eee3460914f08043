package queue

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/watchwright/watchwright/engine/internal/object"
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
	// An event can arrive before the reply that says whose it is, so events are deferred while a write is in flight.
	inFlight int
	deferred []delivery
	writes   []*write
}

type delivery struct {
	key   object.Key
	cause object.Cause
}

type write struct {
	version          string
	quiet, eventSeen bool
	by               *attempt // nil for a write outside a reconcile
	expiry           *time.Timer
}

// Writing must be called before the handler writes an object. Call the returned function with the reply's
// resourceVersion, or with an empty one after an error.
func (q *Queue) Writing(ctx context.Context, obj object.Key, quiet bool) (done func(version string)) {
	o := &q.ownWrites
	by, _ := ctx.Value(attemptKey{}).(*attempt)
	o.mu.Lock()
	defer o.mu.Unlock()
	writes := o.of(obj)
	writes.inFlight++
	if by != nil {
		by.wrote = true
	}

	return func(version string) {
		// The version may be a substring of a large reply, which must not be kept alive.
		w := &write{version: strings.Clone(version), quiet: quiet, by: by}
		o.mu.Lock()
		w.expiry = time.AfterFunc(eventWait, func() { o.expire(obj, w) })
		waiting := writes.deferred
		writes.inFlight, writes.deferred, writes.writes = writes.inFlight-1, nil, append(writes.writes, w)
		o.mu.Unlock()

		for _, d := range waiting {
			q.Deliver(d.key, d.cause)
		}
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
	writes := o.of(obj)
	writes.writes = slices.DeleteFunc(writes.writes, func(w *write) bool { return w == old })
	if len(writes.writes) == 0 && writes.inFlight == 0 {
		delete(o.objects, obj)
	}
	if len(o.objects) == 0 {
		o.objects = nil // A map never shrinks.
	}
}

func (o *ownWrites) classify(key object.Key, cause object.Cause) origin {
	o.mu.Lock()
	defer o.mu.Unlock()
	writes := o.objects[cause.Object]
	if writes == nil || cause.Version == "" {
		return otherWriter
	}
	at := slices.IndexFunc(writes.writes, func(w *write) bool { return w.version == cause.Version })
	switch {
	case at < 0 && writes.inFlight > 0:
		writes.deferred = append(writes.deferred, delivery{key, cause})
		return deferred
	case at < 0:
		return otherWriter
	}

	// Only the key whose reconcile made the write knows about it. Any other key that the event routes to is queued.
	w := writes.writes[at]
	sameKey := w.by != nil && w.by.key == key
	if w.quiet && (sameKey || w.by == nil) {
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
