package queue

import (
	"sync"
	"time"

	"github.com/watchwright/watchwright/engine/internal/object"
)

// wakeups holds the earliest time at which each key has asked to run again. A workqueue's own delays cannot
// be cancelled, so a deadline weeks away would keep the key of an object that is long gone.
type wakeups struct {
	wake func(object.Key)

	mu     sync.Mutex
	due    map[object.Key]*wakeup
	closed bool
}

type wakeup struct {
	at    time.Time
	timer *time.Timer
}

// set wakes a key after a delay, unless it is due sooner.
func (ws *wakeups) set(key object.Key, delay time.Duration) {
	w := &wakeup{at: time.Now().Add(delay)}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if old := ws.due[key]; ws.closed || old != nil && !old.at.After(w.at) {
		return
	}
	ws.remove(key)
	if ws.due == nil {
		ws.due = map[object.Key]*wakeup{}
	}
	ws.due[key] = w
	w.timer = time.AfterFunc(delay, func() {
		ws.mu.Lock()
		if ws.due[key] == w {
			ws.remove(key)
		}
		ws.mu.Unlock()
		ws.wake(key)
	})
}

func (ws *wakeups) cancel(key object.Key) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.remove(key)
}

func (ws *wakeups) close() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.closed = true
	for key := range ws.due {
		ws.remove(key)
	}
}

// remove needs ws.mu.
func (ws *wakeups) remove(key object.Key) {
	if w := ws.due[key]; w != nil {
		w.timer.Stop()
		delete(ws.due, key)
	}
	if len(ws.due) == 0 {
		ws.due = nil // Give back what a burst needed.
	}
}
