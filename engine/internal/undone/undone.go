// Package undone notices the writes that someone else keeps undoing, and spaces them out. It sends no request.
//
// Most writes cost it one small record for a minute and a half. Only once others have changed an object between several writes
// does it keep the server's reply. The next write is then a repeat if it restores something that this reply had.
package undone

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/watchwright/watchwright/internal/object"
)

const (
	// Interval is the time between the repeats of a contested write.
	Interval = 30 * time.Second
	// memory is how long a write is remembered.
	memory = 3 * Interval
)

// The levels of an object's score. Only a write that follows someone else's counts. It adds one until the object is suspected. From
// then on a repeat adds two and any other write takes one off, so that two different writes in each reconcile do not hide a fight.
const (
	suspected = 2
	// contested lets six writes through, since people and tools undo a change a few times and then stop.
	contested = 10
)

var seed = maphash.MakeSeed()

// Writes holds one handler's recent writes. The zero value works, and holds nothing at rest.
type Writes struct {
	mu      sync.Mutex
	objects map[uint64]*record
}

type record struct {
	at time.Time
	// next becomes the score if the present write succeeds.
	score, next int
	// touched says that someone else has changed the object since, and deleted that the handler itself has deleted it.
	touched, deleted bool
	// reply is the object as the last write left it. It is nil unless the object is suspected.
	reply []byte
	// cause describes the fight, once the object is contested.
	cause string
}

// with calls f under the lock, if the object has a record.
func (w *Writes) with(key object.Key, f func(*record)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.objects[maphash.Comparable(seed, key)]; r != nil && time.Since(r.at) < memory {
		f(r)
	}
}

// Touch notes an event that the handler's own writes have not caused.
func (w *Writes) Touch(key object.Key) { w.with(key, func(r *record) { r.touched = true }) }

// Begin is called before a write. If it returns the last reply, find out whether this write is a repeat, and call [Writes.Judge].
func (w *Writes) Begin(key object.Key) (lastReply []byte) {
	w.with(key, func(r *record) {
		switch {
		case !r.touched:
		case r.deleted: // The deletion has been judged, and the object must not be missing for longer than it takes to replace it.
		case r.reply == nil:
			r.next = min(r.score+1, suspected)
		default:
			lastReply = r.reply
		}
	})
	return lastReply
}

// Judge returns the cause if a write is contested, and how long it must still wait. It calls explain once for each fight.
func (w *Writes) Judge(key object.Key, repeat bool, explain func() string) (cause string, wait time.Duration) {
	fighting := false
	w.with(key, func(r *record) {
		if !repeat {
			if r.next, r.cause = r.score-1, ""; r.next <= suspected {
				r.next = 0
			}
		} else if r.next = min(r.score+2, contested); r.next == contested {
			fighting, cause, wait = true, r.cause, max(Interval-time.Since(r.at), 0)
		}
	})
	if fighting && cause == "" {
		cause = explain()
		w.with(key, func(r *record) { r.cause = cause })
	}
	return cause, wait
}

// Wrote records a write that has succeeded. It calls reply only for a suspected object.
func (w *Writes) Wrote(key object.Key, reply func() []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.objects == nil {
		w.objects = map[uint64]*record{}
		time.AfterFunc(memory, w.sweep)
	}
	hash, r := maphash.Comparable(seed, key), &record{at: time.Now()}
	if last := w.objects[hash]; last != nil && time.Since(last.at) < memory {
		if r.score, r.next, r.cause = last.next, last.next, last.cause; !last.touched && !last.deleted {
			r.at = last.at // The handler's own writes do not keep a fight alive.
		}
	}
	if w.objects[hash] = r; r.score >= suspected {
		r.reply = reply()
	}
}

// Deleted records a deletion that has succeeded.
func (w *Writes) Deleted(key object.Key) { w.with(key, func(r *record) { r.deleted = true }) }

// Causes describes the fights that are going on, in order.
func (w *Writes) Causes() (causes []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.objects {
		if r.cause != "" && time.Since(r.at) < memory {
			causes = append(causes, r.cause)
		}
	}
	slices.Sort(causes)
	return causes
}

func (w *Writes) sweep() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if maps.DeleteFunc(w.objects, func(_ uint64, r *record) bool { return time.Since(r.at) >= memory }); len(w.objects) == 0 {
		w.objects = nil
	} else {
		time.AfterFunc(memory, w.sweep)
	}
}
