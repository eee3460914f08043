package reconcile

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/async"
)

// lane is a class of late jobs. Each has its own rate limit, so that a backlog in one does not delay the others.
type lane int

const (
	firstDiagnosis lane = iota
	repeatDiagnosis
	// untouchedJobSet holds the jobs whose JobSet has no status. When there are many, the JobSet controller is down or
	// behind, and a diagnosis has nothing to report.
	untouchedJobSet
	lanes
)

// minScanInterval is the least time between two searches for jobs that are due.
const minScanInterval = time.Second

func (s lateState) lane() lane {
	switch {
	case s.untouched:
		return untouchedJobSet
	case s.repeated:
		return repeatDiagnosis
	}
	return firstDiagnosis
}

// diagnoser gives late jobs their turns to be diagnosed. A job that waits for its turn has no timer and is not
// reconciled, so the work is bounded however many are late. It is safe for concurrent use.
type diagnoser struct {
	limiters [lanes]*rate.Limiter
	// stops limits the diagnoses of jobs that have just stopped, which cannot wait for a turn.
	stops *rate.Limiter
	// turns holds the keys that have been queued for a diagnosis, until their reconciles end.
	turns         sync.Map
	warnForbidden sync.Once
}

func newDiagnoser() *diagnoser {
	return &diagnoser{stops: rate.NewLimiter(5, 50), limiters: [lanes]*rate.Limiter{
		firstDiagnosis: rate.NewLimiter(5, 50), repeatDiagnosis: rate.NewLimiter(5, 50), untouchedJobSet: rate.NewLimiter(1, 20),
	}}
}

func (d *diagnoser) hasTurn(key engine.Key) bool {
	_, has := d.turns.Load(key)
	return has
}

func (d *diagnoser) endTurn(key engine.Key) { d.turns.Delete(key) }

// run queues the jobs whose turn has come, until ctx ends. A job becomes due at least delay after a reconcile says so.
func (d *diagnoser) run(ctx context.Context, delay time.Duration, jobs iter.Seq2[engine.Key, jobState], enqueue func(engine.Key)) {
	defer d.turns.Clear() // A standby's queue is emptied.
	for {
		keys, wait := d.scan(jobs, time.Now(), delay)
		for _, key := range keys {
			enqueue(key)
		}
		if !async.Sleep(ctx, max(wait, minScanInterval)) {
			return
		}
	}
}

// scan gives turns to the jobs that have been due for longest, as many as the limits allow. It returns them, and the
// time until another job is due, which is at most longest.
func (d *diagnoser) scan(jobs iter.Seq2[engine.Key, jobState], now time.Time, longest time.Duration) (keys []engine.Key, wait time.Duration) {
	type candidate struct {
		key engine.Key
		due int64
	}
	var chosen [lanes][]candidate
	var tokens [lanes]int
	for l, limiter := range d.limiters {
		tokens[l] = int(limiter.TokensAt(now))
	}
	wait = longest
	for key, state := range jobs {
		late, l := state.late, state.late.lane()
		if late.due == 0 {
			continue
		}
		wait = min(wait, time.Duration(late.due-now.UnixNano()))
		at, _ := slices.BinarySearchFunc(chosen[l], late.due, func(c candidate, due int64) int { return cmp.Compare(c.due, due) })
		if late.isDue(now) && at < tokens[l] && !d.hasTurn(key) {
			chosen[l] = slices.Insert(chosen[l], at, candidate{key, late.due})
			chosen[l] = chosen[l][:min(len(chosen[l]), tokens[l])]
		}
	}
	for l, candidates := range chosen {
		d.limiters[l].AllowN(now, len(candidates))
		for _, c := range candidates {
			d.turns.Store(c.key, nil)
			keys = append(keys, c.key)
		}
	}
	return keys, wait
}
