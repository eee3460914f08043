package reconcile

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// patience is how long the other handler may be idle before a waiting job asks the server.
	patience = 2 * time.Second
	// Backlog is how long a job waits without asking while that handler is busy with others.
	Backlog = time.Minute

	// Thousands of waiting jobs must not slow the handler that they wait for. So, all together, they look again
	// and they ask beside a busy handler only so many times a second.
	lookRate, lookBurst = 100, 200
	askRate, askBurst   = 2, 100
	// maxSpread is the most that lookRate puts a look off.
	maxSpread = 10 * time.Minute
)

// Pace times the waits for objects that another handler makes. Their events end most waits at no cost, but
// a watch need not select them, so a long wait ends in a question to the server. It is safe for concurrent use.
type Pace struct {
	// progress is when an event last ended a wait, in Unix nanoseconds.
	progress    atomic.Int64
	looks, asks *rate.Limiter
}

// NewPace returns a Pace with no waits.
func NewPace() *Pace {
	return &Pace{looks: rate.NewLimiter(lookRate, lookBurst), asks: rate.NewLimiter(askRate, askBurst)}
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
	ask = idle >= patience || waited >= Backlog && p.asks.AllowN(now, 1)
	return idle, ask, max(patience, waited/2) + p.spread(now)
}

func (p *Pace) spread(now time.Time) time.Duration {
	if p.looks.TokensAt(now) <= -lookRate*maxSpread.Seconds() {
		return maxSpread
	}
	return p.looks.ReserveN(now, 1).DelayFrom(now)
}

// Arrived ends a wait, if there is one.
func (p *Pace) Arrived(w *Wait, now time.Time) {
	if *w != 0 {
		*w = 0
		p.progress.Store(now.UnixNano())
	}
}
