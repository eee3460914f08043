package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
	"github.com/watchwright/watchwright/internal/watchdog"
)

const (
	// A key's backoff doubles from minBackoff to maxBackoff.
	minBackoff, maxBackoff = 10 * time.Millisecond, time.Minute
	// stallGrace is how long past its timeout a reconcile may take to return before it counts as stalled.
	stallGrace = time.Second
	// quietConflicts is how many conflicts in a row are logged only at debug level. Optimistic writes lose a race
	// now and then.
	quietConflicts = 3
)

// Terminal wraps an error that a retry cannot fix.
type Terminal struct{ Err error }

func (t Terminal) Error() string { return t.Err.Error() }
func (t Terminal) Unwrap() error { return t.Err }

// attempt is one reconcile of one key. The reconcile's writes find it in their context.
type attempt struct {
	key   object.Key
	queue *Queue
	task  watchdog.Task
	// wrote is guarded by the lock of ownWrites.
	wrote bool
	// stalled and ended are guarded by the queue's lock.
	stalled, ended bool
}

type attemptKey struct{}

// Superseded reports whether the key that ctx is reconciling, if any, has been queued again.
func Superseded(ctx context.Context) bool {
	a, reconciling := ctx.Value(attemptKey{}).(*attempt)
	if !reconciling {
		return false
	}
	a.queue.mu.Lock()
	defer a.queue.mu.Unlock()
	it := a.queue.items[a.key]
	return it != nil && it.queued
}

func (q *Queue) reconcile(term context.Context, work Work, it *item) {
	current := &attempt{key: it.key, queue: q, task: watchdog.NewTask()}
	current.task.Enter()
	ctx, cancel := context.WithTimeout(context.WithValue(term, attemptKey{}, current), work.Timeout)
	defer cancel()
	defer context.AfterFunc(q.open, cancel)()
	defer time.AfterFunc(work.Timeout+stallGrace, func() { q.markStalled(current, work.Timeout) }).Stop()

	start := time.Now()
	var requeueAfter time.Duration
	err := errors.New("the handler ended its goroutine")
	defer func() {
		outcome := report.Succeeded
		switch panicked := recover(); {
		case panicked != nil:
			outcome, err = report.Panicked, fmt.Errorf("panic: %v", panicked)
			q.config.Log.Error("handler panicked", "key", it.key.String(), "error", err, "stack", string(debug.Stack()))
		case term.Err() != nil, q.open.Err() != nil:
			q.finish(current, it, func() { it.queued = true }) // It was cancelled, which is not a failure.
			return
		case ctx.Err() != nil:
			outcome, err = report.TimedOut, errors.Join(fmt.Errorf("timed out after %s", work.Timeout), err)
		case err != nil:
			outcome = report.Errored
		}
		q.ownWrites.reconciled(current)
		q.report(it, outcome, time.Since(start), requeueAfter, err)
		q.finish(current, it, func() { q.scheduleNext(it, requeueAfter, err) })
	}()
	requeueAfter, err = work.Handle(ctx, it.key)
}

// markStalled frees the worker of a reconcile that has ignored its timeout.
func (q *Queue) markStalled(a *attempt, timeout time.Duration) {
	var stalled bool
	q.update(func() {
		if stalled = !a.ended; stalled {
			a.stalled, q.stats.Running, q.stats.Stalled = true, q.stats.Running-1, q.stats.Stalled+1
			q.workerFreed.Broadcast()
		}
	})
	if stalled {
		q.config.History.Add(observe.Step{Outcome: report.TimedOut, Key: a.key, Handler: q.config.Name, Duration: timeout,
			Detail: "stalled: the reconcile ignores its timeout and has not returned; the log has its stack"})
		q.config.Log.Error("reconcile is stalled: it ignores its context", "key", a.key.String(), "timeout", timeout, "stack", a.task.Stack())
	}
}

// report records how a reconcile ended in the history, the metrics and the log.
func (q *Queue) report(it *item, outcome report.Outcome, took, requeueAfter time.Duration, err error) {
	step := observe.Step{Outcome: outcome, Key: it.key, Handler: q.config.Name, Duration: took}
	switch {
	case err != nil:
		step.Detail = err.Error()
	case requeueAfter > 0:
		step.Detail = "reconciles again in " + requeueAfter.String()
	}
	q.config.History.Add(step)
	q.config.Reconciled(outcome, took)

	if err != nil && outcome != report.Panicked {
		level := slog.LevelWarn
		if apierrors.IsConflict(err) && it.failures < quietConflicts {
			level = slog.LevelDebug
		}
		q.config.Log.Log(context.Background(), level, "handler failed", "key", it.key.String(), "error", err)
	}
}

// scheduleNext sets the timer that a reconcile's result calls for. The caller must hold q.mu.
func (q *Queue) scheduleNext(it *item, requeueAfter time.Duration, err error) {
	_, terminal := errors.AsType[Terminal](err)
	if err == nil {
		it.failures, it.lastFailure = 0, nil
	} else {
		it.failures, it.lastFailure = it.failures+1, &Failure{Key: it.key, Error: observe.Shorten(err.Error()), Time: time.Now(), terminal: terminal}
	}
	if requeueAfter > 0 {
		q.schedule(it, &it.requeue, requeueAfter)
	} else if err != nil && !terminal {
		q.schedule(it, &it.retry, min(minBackoff<<min(it.failures-1, 20), maxBackoff))
	}
}

// finish frees a reconcile's worker and its key. It calls decide under the lock, to say what follows.
func (q *Queue) finish(a *attempt, it *item, decide func()) {
	q.update(func() {
		if a.ended = true; a.stalled {
			q.stats.Stalled--
		} else {
			q.stats.Running--
			q.workerFreed.Broadcast()
		}
		decide()
		if it.running = false; it.queued {
			q.order.push(it)
		} else if it.requeue == nil && it.failures == 0 {
			delete(q.items, it.key)
		}
		if len(q.items) == 0 {
			q.items = nil // A map never shrinks.
		}
	})
}
