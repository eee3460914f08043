package owned

import (
	"sync/atomic"
	"time"
)

const (
	// patience is how long the other handler may be idle before a waiting job asks the server.
	patience = 2 * time.Second
	// Backlog is how long a job waits without asking while that handler is busy with others.
	Backlog = time.Minute
)

// Pace times the waits for objects that another handler makes. Their events end most waits at no cost, but
// a watch need not select them, so a long wait ends in a question to the server. It is safe for concurrent use.
type Pace struct {
	// progress is when an event last ended a wait, in Unix nanoseconds.
	progress atomic.Int64
}

// Wait is one job's: when it began, in Unix nanoseconds, or zero.
type Wait int64

// Missed begins or goes on with a wait. It returns how long no wait has ended, whether it is time to ask
// the server, and when to look again.
func (p *Pace) Missed(w *Wait, now time.Time) (idle time.Duration, ask bool, again time.Duration) {
	if *w == 0 {
		*w = Wait(now.UnixNano())
	}
	waited := now.Sub(time.Unix(0, int64(*w)))
	idle = min(waited, now.Sub(time.Unix(0, p.progress.Load())))
	return idle, idle >= patience || waited >= Backlog, max(patience, waited/2)
}

// Arrived ends a wait, if there is one.
func (p *Pace) Arrived(w *Wait, now time.Time) {
	if *w != 0 {
		*w = 0
		p.progress.Store(now.UnixNano())
	}
}
