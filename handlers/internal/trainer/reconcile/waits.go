package reconcile

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// idleTimeout is how long the other handler may be idle before a waiting job makes a live read.
	idleTimeout = 2 * time.Second
	// busyTimeout is how long a job waits without a live read while that handler is busy with other jobs.
	busyTimeout = time.Minute

	// Thousands of waiting jobs must not slow down the handler that they wait for. These rates, per second, are
	// shared by all of them. The limit on live reads applies only while that handler is busy.
	requeueRate, requeueBurst   = 100, 200
	liveReadRate, liveReadBurst = 2, 100
	// maxSpread is the longest delay that requeueRate adds.
	maxSpread = 10 * time.Minute
)

// waitTracker schedules the jobs that wait for an object from the other handler. A watch event ends most waits, but
// a watch may not select the object, so a long wait ends in a live read. It is safe for concurrent use.
type waitTracker struct {
	// lastArrival is when an event last ended any job's wait, in Unix nanoseconds.
	lastArrival         atomic.Int64
	requeues, liveReads *rate.Limiter
}

func newWaitTracker() *waitTracker {
	return &waitTracker{requeues: rate.NewLimiter(requeueRate, requeueBurst), liveReads: rate.NewLimiter(liveReadRate, liveReadBurst)}
}

// waitStart is when one job began to wait, in Unix nanoseconds, or zero.
type waitStart int64

// missed starts or continues a wait. It returns how long the other handler has been idle, whether to make a live
// read now, and when to requeue the job.
func (t *waitTracker) missed(w *waitStart, now time.Time) (idle time.Duration, readLive bool, requeueAfter time.Duration) {
	if *w == 0 {
		*w = waitStart(now.UnixNano())
	}
	waited := now.Sub(time.Unix(0, int64(*w)))
	idle = min(waited, now.Sub(time.Unix(0, t.lastArrival.Load())))
	readLive = idle >= idleTimeout || waited >= busyTimeout && t.liveReads.AllowN(now, 1)
	return idle, readLive, max(idleTimeout, waited/2) + t.spread(now)
}

func (t *waitTracker) spread(now time.Time) time.Duration {
	if t.requeues.TokensAt(now) <= -requeueRate*maxSpread.Seconds() {
		return maxSpread
	}
	return t.requeues.ReserveN(now, 1).DelayFrom(now)
}

// arrived ends a wait, if there is one.
func (t *waitTracker) arrived(w *waitStart, now time.Time) {
	if *w != 0 {
		*w = 0
		t.lastArrival.Store(now.UnixNano())
	}
}
