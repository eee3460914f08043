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
	// echoLife is how long a write's event is waited for. A later one only causes one more run.
	echoLife = 10 * time.Second
	// heardLife is how long a quiet write is remembered once its event has come, for other watches of the
	// object. In a burst of new objects, waiting out echoLife would take megabytes.
	heardLife = time.Second
	// loopRuns is how many runs in a row must each cause the next before a key counts as looping.
	loopRuns = 10
)

type verdict int

const (
	foreign   verdict = iota // someone else's change
	undecided                // held until a write to the object has returned
	quiet                    // the echo of a quiet write
	own                      // the echo of another write of the handler
	looping                  // the echo that made its key count as looping
)

type delivery struct {
	key     object.Key
	cause   object.Cause
	verdict verdict
}

// echoes recognises the events of a handler's own writes, by the versions in the server's replies.
type echoes struct {
	mu      sync.Mutex
	objects map[object.Key]*written
	// streaks counts a key's runs in a row that were each caused by the one before.
	streaks map[object.Key]streak
}

type streak struct {
	runs int
	last *attempt
}

type written struct {
	// An event can arrive before the reply that tells whose it is. It is held until then.
	inFlight int
	held     []delivery
	echoes   []*echo
}

type echo struct {
	version string
	quiet   bool
	heard   bool
	by      *attempt // nil outside a run
	expiry  *time.Timer
}

// Writing is called before the handler writes an object. The returned function is called with the
// reply's resourceVersion, or with none after an error.
func (q *Queue) Writing(ctx context.Context, obj object.Key, isQuiet bool) (done func(version string)) {
	e := &q.echoes
	by, _ := ctx.Value(attemptKey{}).(*attempt)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.objects == nil {
		e.objects = map[object.Key]*written{}
	}
	w := e.objects[obj]
	if w == nil {
		w = &written{}
		e.objects[obj] = w
	}
	w.inFlight++
	if by != nil {
		by.wrote = true
	}

	return func(version string) {
		// The version may be a slice of a large reply.
		this := &echo{version: strings.Clone(version), quiet: isQuiet, by: by}
		e.mu.Lock()
		this.expiry = time.AfterFunc(echoLife, func() { e.expire(obj, w, this) })
		w.inFlight--
		w.echoes = append(w.echoes, this)
		held := w.held
		w.held = nil
		e.mu.Unlock()

		for _, d := range held {
			q.act(e.judge(d))
		}
	}
}

// expire forgets one of an object's echoes.
func (e *echoes) expire(obj object.Key, w *written, old *echo) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A loop writes at least this often, so a streak whose last write has aged is over.
	if by := old.by; !old.heard && by != nil && e.streaks[by.key].last == by {
		delete(e.streaks, by.key)
	}
	w.echoes = slices.DeleteFunc(w.echoes, func(known *echo) bool { return known == old })
	if len(w.echoes) == 0 && w.inFlight == 0 {
		delete(e.objects, obj)
	}
	if len(e.objects) == 0 {
		e.objects = nil // Give back what a burst needed.
	}
}

func (e *echoes) judge(d delivery) delivery {
	e.mu.Lock()
	defer e.mu.Unlock()
	d.verdict = foreign
	w := e.objects[d.cause.Object]
	if w == nil || d.cause.Version == "" {
		return d
	}
	at := slices.IndexFunc(w.echoes, func(known *echo) bool { return known.version == d.cause.Version })
	switch {
	case at < 0 && w.inFlight > 0:
		d.verdict, w.held = undecided, append(w.held, d)
	case at < 0:
	case w.echoes[at].quiet && (w.echoes[at].by == nil || w.echoes[at].by.key == d.key):
		// Only the key whose run made the write knows of it. Any other key that it bears on must hear.
		d.verdict = quiet
		if known := w.echoes[at]; !known.heard && known.expiry.Stop() {
			known.heard = true
			known.expiry.Reset(heardLife)
		}
	default:
		d.verdict = own
		if by := w.echoes[at].by; by != nil && by.key == d.key && e.streaks[d.key].last != by {
			e.streaks[d.key] = streak{runs: e.streaks[d.key].runs + 1, last: by}
			if e.streaks[d.key].runs == loopRuns {
				d.verdict = looping
			}
		}
	}
	return d
}

// finish ends a key's streak if its run wrote nothing.
func (e *echoes) finish(a *attempt) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !a.wrote {
		delete(e.streaks, a.key)
	}
}

// Looping returns the keys that keep triggering themselves.
func (q *Queue) Looping() []object.Key {
	q.echoes.mu.Lock()
	defer q.echoes.mu.Unlock()
	var keys []object.Key
	for key, s := range q.echoes.streaks {
		if s.runs >= loopRuns {
			keys = append(keys, key)
		}
	}
	return keys
}
