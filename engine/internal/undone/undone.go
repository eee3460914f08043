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
	"k8s.io/utils/ptr"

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
	objects   map[uint64]record
	keptBytes int
	// began is the zero of the records' times.
	began time.Time
}

// Write is a request's body, and the object as that left it.
type Write struct{ Body, Reply []byte }

func (w Write) size() int { return len(w.Body) + len(w.Reply) }

// record is small, because there is one for every object that was written lately.
type record struct {
	at time.Duration
	// next becomes the score if the present write succeeds.
	score, next int8
	// touched says that someone else has changed the object since.
	touched bool
	// more is nil for most objects.
	more *details
}

type details struct {
	// deleted is the object's UID, if the handler itself has deleted it since.
	deleted types.UID
	// last is zero unless the object is suspected.
	last Write
	// cause describes the fight, once the object is contested.
	cause string
}

func (r record) details() details { return ptr.Deref(r.more, details{}) }

func (r *record) setDetails(d details) {
	if r.more = nil; d.deleted != "" || d.last.size() > 0 || d.cause != "" {
		r.more = new(d)
	}
}

func (w *Writes) age(r record) time.Duration { return time.Since(w.began) - r.at }

// with calls f under the lock, if the object has a record.
func (w *Writes) with(key object.Key, f func(*record, *details)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	hash := maphash.Comparable(seed, key)
	if r, found := w.objects[hash]; found && w.age(r) < memory {
		d := r.details()
		f(&r, &d)
		r.setDetails(d)
		w.objects[hash] = r
	}
}

// Touch notes an event that the handler's own writes have not caused.
func (w *Writes) Touch(key object.Key) { w.with(key, func(r *record, _ *details) { r.touched = true }) }

// Begin is called before a write, with the object's UID if that is a deletion. If it returns the last write, find out whether
// this one repeats it, and call [Writes.Judge]. Do that too if someone has recreated what the handler deleted.
func (w *Writes) Begin(key object.Key, deleting types.UID) (last Write, recreated bool) {
	w.with(key, func(r *record, d *details) {
		switch {
		case d.deleted != "":
			// That deletion has been judged, and the handler's own replacement must not keep the object missing.
			recreated = deleting != "" && deleting != d.deleted
		case !r.touched:
		case d.last.Reply == nil:
			r.next = min(r.score+1, suspected)
		default:
			last = d.last
		}
	})
	return last, recreated
}

// Judge returns the cause if a write is contested, and how long it must still wait. It calls explain once for each fight.
func (w *Writes) Judge(key object.Key, repeat bool, explain func() string) (cause string, wait time.Duration) {
	fighting := false
	w.with(key, func(r *record, d *details) {
		if !repeat {
			if r.next, d.cause = r.score-1, ""; r.next <= suspected {
				r.next = 0
			}
		} else if r.next = min(r.score+2, contested); r.next == contested {
			fighting, cause, wait = true, d.cause, max(Interval-w.age(*r), 0)
		}
	})
	if fighting && cause == "" {
		cause = explain()
		w.with(key, func(_ *record, d *details) { d.cause = cause })
	}
	return cause, wait
}

// Wrote records a write that has succeeded. It calls reply only for a suspected object.
func (w *Writes) Wrote(key object.Key, body []byte, reply func() []byte) {
	w.renew(key, func(r record, d *details) {
		if r.score >= suspected && w.keptBytes < maxKeptBytes {
			d.last = Write{slices.Clone(body), reply()}
			w.keptBytes += d.last.size()
		}
	})
}

// Deleted records a deletion that has succeeded.
func (w *Writes) Deleted(key object.Key, uid types.UID) {
	w.renew(key, func(_ record, d *details) { d.deleted = uid })
}

// renew replaces an object's record after a write, and lets fill add to it.
func (w *Writes) renew(key object.Key, fill func(record, *details)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.objects == nil {
		w.objects, w.began = map[uint64]record{}, time.Now()
		time.AfterFunc(memory, w.sweep)
	}
	hash, r, d := maphash.Comparable(seed, key), record{at: time.Since(w.began)}, details{}
	if old, found := w.objects[hash]; found {
		if w.keptBytes -= old.details().last.size(); w.age(old) < memory {
			if r.score, r.next, d.cause = old.next, old.next, old.details().cause; !old.touched && old.details().deleted == "" {
				r.at = old.at // The handler's own writes do not keep a fight alive.
			}
		}
	}
	fill(r, &d)
	r.setDetails(d)
	w.objects[hash] = r
}

// Causes describes the fights that are going on, in order.
func (w *Writes) Causes() (causes []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.objects {
		if cause := r.details().cause; cause != "" && w.age(r) < memory {
			causes = append(causes, cause)
		}
	}
	slices.Sort(causes)
	return causes
}

func (w *Writes) sweep() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for hash, r := range w.objects {
		if w.age(r) >= memory {
			w.keptBytes -= r.details().last.size()
			delete(w.objects, hash)
		}
	}
	if len(w.objects) == 0 {
		w.objects = nil
	} else {
		time.AfterFunc(memory, w.sweep)
	}
}
