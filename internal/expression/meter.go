package expression

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/watchwright/watchwright/internal/async"
)

// meterVariable holds the function that admits an evaluation. An expression cannot spell the name.
const meterVariable = "@meter"

// burst is how much time a meter lets its expressions take before it slows them down.
const burst = 2 * time.Second

// Meter holds the expressions of one spec to a share of a CPU. They run one at a time, and after a burst each waits until the
// time that the earlier ones took is paid back. It is safe for concurrent use.
type Meter struct {
	// limiter counts microseconds.
	limiter *rate.Limiter
	turn    chan struct{}
	// waited is when an evaluation last had to wait, in Unix nanoseconds.
	waited atomic.Int64
	// paidAt is when the next evaluation may start. Only whoever has the turn uses it.
	paidAt time.Time
}

// NewMeter returns a meter for a share of one CPU, such as 0.1.
func NewMeter(share float64) *Meter {
	return &Meter{limiter: rate.NewLimiter(rate.Limit(share*1e6), int(burst.Microseconds())), turn: make(chan struct{}, 1)}
}

// Waited returns when an evaluation last had to wait because the share was used up.
func (m *Meter) Waited() time.Time { return time.Unix(0, m.waited.Load()) }

// Run calls work in its turn, and charges the time that it takes. A nil meter calls it at once.
func (m *Meter) Run(ctx context.Context, work func()) error {
	if m == nil {
		work()
		return nil
	}
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if wait := time.Until(m.paidAt); wait > 0 {
		m.waited.Store(m.paidAt.UnixNano())
		if !async.Sleep(ctx, wait) {
			return ctx.Err()
		}
	}
	start := time.Now()
	work()
	// A limiter takes at most its burst at once.
	for now, left := time.Now(), time.Since(start); left > 0; left -= burst {
		m.paidAt = now.Add(m.limiter.ReserveN(now, int(min(left, burst).Microseconds())).DelayFrom(now))
	}
	return nil
}

type meterKey struct{}

// WithMeter returns a context for [Metered].
func WithMeter(ctx context.Context, m *Meter) context.Context {
	if m == nil {
		return ctx
	}
	return context.WithValue(ctx, meterKey{}, m)
}

// Metered makes all evaluations with vars, or with copies of it, run through the context's meter, if it has one. It returns vars.
func Metered(ctx context.Context, vars Vars) Vars {
	if m, metered := ctx.Value(meterKey{}).(*Meter); metered {
		vars[meterVariable] = func(work func()) error { return m.Run(ctx, work) }
	}
	return vars
}
