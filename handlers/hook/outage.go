package hook

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine"
)

// probeInterval is the longest that a failing hook goes without a call, however many parents wait for it.
const probeInterval = 3 * time.Second

// outage retries the parents that wait for a hook as soon as it answers again, instead of when each one's backoff ends.
// One parent at a time is retried early as a probe. Only the success of a waiting parent counts as a recovery, so a hook
// that fails for some parents and serves the others gets no extra calls but the probes.
//
// The zero value works, and it is safe for concurrent use.
type outage struct {
	mu sync.Mutex
	// waiting holds the time of each waiting parent's latest attempt, and lastAttempt is the latest of all.
	waiting     map[engine.Key]time.Time
	lastAttempt time.Time
	recovered   bool
}

// observe records the result of a parent's reconcile.
func (o *outage) observe(parent engine.Key, err error, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if errors.As(err, &unavailableError{}) {
		if o.waiting == nil {
			o.waiting = map[engine.Key]time.Time{}
		}
		o.waiting[parent], o.lastAttempt = now, now
	} else if _, waited := o.waiting[parent]; waited {
		delete(o.waiting, parent)
		o.recovered = o.recovered || err == nil
	}
}

func (o *outage) forget(parent engine.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.waiting, parent)
}

// due returns the parents to retry now: all of them after a recovery, or else at most the one that has waited longest.
func (o *outage) due(now time.Time) []engine.Key {
	o.mu.Lock()
	defer o.mu.Unlock()
	parents := slices.Collect(maps.Keys(o.waiting))
	if o.recovered {
		o.waiting, o.recovered = nil, false
		return parents
	}
	if len(parents) == 0 || now.Sub(o.lastAttempt) < probeInterval {
		return nil
	}
	probe := slices.MinFunc(parents, func(a, b engine.Key) int { return o.waiting[a].Compare(o.waiting[b]) })
	o.waiting[probe], o.lastAttempt = now, now
	return []engine.Key{probe}
}

// run enqueues the parents that are due, until ctx ends.
func (o *outage) run(ctx context.Context, enqueue func(engine.Key)) {
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, parent := range o.due(time.Now()) {
			enqueue(parent)
		}
	}, time.Second)
}
