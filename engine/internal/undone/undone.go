// Package undone notices the writes that someone else keeps undoing, and spaces them out. It sends no request.
//
// Most writes cost it one small record for a minute and a half. Only once others have changed an object between several writes
// does it keep the server's reply. The next write is then a repeat if it restores something that this reply had.
package undone

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/object"
)

const (
	// Interval is the time between the repeats of a contested write.
	Interval = 30 * time.Second
	// memory is how long a write is remembered.
	memory = 3 * Interval
	// maxKeptBytes bounds the bodies and replies that one handler keeps. Past it a new fight is noticed only once there is room.
	maxKeptBytes = 4 << 20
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
	mu        sync.Mutex
	objects   map[uint64]*record
	keptBytes int
}

// Write is a request's body, and the object as that left it.
type Write struct{ Body, Reply []byte }

func (w Write) size() int { return len(w.Body) + len(w.Reply) }

type record struct {
	at time.Time
	// next becomes the score if the present write succeeds.
	score, next int
	// touched says that someone else has changed the object since.
	touched bool
	// deleted is the object's UID, if the handler itself has deleted it since.
	deleted types.UID
	// last is zero unless the object is suspected.
	last Write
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

// Begin is called before a write, with the object's UID if that is a deletion. If it returns the last write, find out whether
// this one repeats it, and call [Writes.Judge]. Do that too if someone has recreated what the handler deleted.
func (w *Writes) Begin(key object.Key, deleting types.UID) (last Write, recreated bool) {
	w.with(key, func(r *record) {
		switch {
		case r.deleted != "":
			// That deletion has been judged, and the handler's own replacement must not keep the object missing.
			recreated = deleting != "" && deleting != r.deleted
		case !r.touched:
		case r.last.Reply == nil:
			r.next = min(r.score+1, suspected)
		default:
			last = r.last
		}
	})
	return last, recreated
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
func (w *Writes) Wrote(key object.Key, body []byte, reply func() []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.renew(key, ""); r.score >= suspected && w.keptBytes < maxKeptBytes {
		r.last = Write{slices.Clone(body), reply()}
		w.keptBytes += r.last.size()
	}
}

// Deleted records a deletion that has succeeded.
func (w *Writes) Deleted(key object.Key, uid types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.renew(key, uid)
}

// renew replaces an object's record after a write. The caller must hold w.mu.
func (w *Writes) renew(key object.Key, deleted types.UID) *record {
	if w.objects == nil {
		w.objects = map[uint64]*record{}
		time.AfterFunc(memory, w.sweep)
	}
	hash, r := maphash.Comparable(seed, key), &record{at: time.Now(), deleted: deleted}
	if old := w.objects[hash]; old != nil {
		if w.keptBytes -= old.last.size(); time.Since(old.at) < memory {
			if r.score, r.next, r.cause = old.next, old.next, old.cause; !old.touched && old.deleted == "" {
				r.at = old.at // The handler's own writes do not keep a fight alive.
			}
		}
	}
	w.objects[hash] = r
	return r
}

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
	for hash, r := range w.objects {
		if time.Since(r.at) >= memory {
			w.keptBytes -= r.last.size()
			delete(w.objects, hash)
		}
	}
	if len(w.objects) == 0 {
		w.objects = nil
	} else {
		time.AfterFunc(memory, w.sweep)
	}
}
