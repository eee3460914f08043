package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/report"
)

// stallGrace is how long past its timeout a run may take to return before it counts as stalled.
const stallGrace = time.Second

// attempt is one run. A write finds it in its context.
type attempt struct {
	key object.Key
	// wrote is guarded by the echoes' lock.
	wrote bool
}

type attemptKey struct{}

func (q *Queue) run(term context.Context, work Work, key object.Key) {
	current := &attempt{key: key}
	ctx, cancel := context.WithTimeout(context.WithValue(term, attemptKey{}, current), work.Timeout)
	defer cancel()
	defer context.AfterFunc(q.life, cancel)()
	defer q.guardWorker(key, work.Timeout)()
	defer q.keys.Done(key)

	start := time.Now()
	var after time.Duration
	err := errors.New("the handler ended its goroutine")
	defer func() {
		outcome := report.Succeeded
		switch panicked := recover(); {
		case panicked != nil:
			outcome, err = report.Panicked, fmt.Errorf("panic: %v", panicked)
			q.config.Log.Error("handler panicked", "key", key.String(), "error", err, "stack", string(debug.Stack()))
		case term.Err() != nil, q.life.Err() != nil:
			q.keys.Add(key) // It was cut short through no fault of its own.
			return
		case ctx.Err() != nil:
			outcome, err = report.TimedOut, errors.Join(fmt.Errorf("timed out after %s", work.Timeout), err)
		case err != nil:
			outcome = report.Errored
		}
		q.echoes.finish(current)
		q.settle(ctx, key, outcome, time.Since(start), after, err)
	}()
	after, err = work.Handle(ctx, key)
}

// guardWorker frees the run's worker when the returned function is called, or when the run stalls.
func (q *Queue) guardWorker(key object.Key, timeout time.Duration) (done func()) {
	var ended bool
	count := &q.stats.Running
	timer := time.AfterFunc(timeout+stallGrace, func() {
		q.set(func() {
			if !ended {
				q.stats.Running, q.stats.Stalled, count = q.stats.Running-1, q.stats.Stalled+1, &q.stats.Stalled
				q.config.Log.Error("handler is stalled: it ignores its context", "key", key.String(), "timeout", timeout)
			}
		})
	})
	return func() {
		timer.Stop()
		q.set(func() { ended, *count = true, *count-1 })
	}
}

// settle reports a run, and decides when its key runs again.
func (q *Queue) settle(ctx context.Context, key object.Key, outcome report.Outcome, took, after time.Duration, err error) {
	step := observe.Step{Outcome: outcome, Key: key, Handler: q.config.Name, Duration: took}
	switch {
	case err != nil:
		step.Detail = err.Error()
	case after > 0:
		step.Detail = "runs again in " + after.String()
	}
	q.config.History.Add(step)
	q.config.Observe(outcome, took)

	if err != nil && outcome != report.Panicked {
		level := slog.LevelWarn
		if apierrors.IsConflict(err) && q.keys.NumRequeues(key) < 3 {
			level = slog.LevelDebug // Losing a race now and then is how optimistic writes work.
		}
		q.config.Log.Log(ctx, level, "handler failed", "key", key.String(), "error", err)
	}

	if err == nil {
		q.keys.Forget(key)
	}
	if after > 0 {
		q.wakeups.set(key, after)
	} else if err != nil {
		q.keys.AddRateLimited(key)
	}
}
