// Package queue runs one handler on its keys.
//
// A key is never run twice at once, and a key that is added during its run runs again afterwards. An
// error, a panic or a timeout queues it again with back-off. A run that ignores its timeout keeps its
// key but gives up its worker, so the other keys go on. Every method is safe for concurrent use.
package queue

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/report"
)

// The back-off for one key doubles between these.
const (
	firstRetry = 10 * time.Millisecond
	lastRetry  = time.Minute
)

// Work is what a queue does with its keys. A reload may replace it.
type Work struct {
	Handle  func(context.Context, object.Key) (requeueAfter time.Duration, err error)
	Workers int
	Timeout time.Duration
}

// Config is what stays the same for a queue's life.
type Config struct {
	Name    string
	Log     *slog.Logger
	History *observe.History
	// Observe hears how each run ended.
	Observe func(report.Outcome, time.Duration)
}

// Queue holds one handler's keys. It starts paused.
type Queue struct {
	config  Config
	keys    workqueue.TypedRateLimitingInterface[object.Key]
	order   *order
	adding  sync.Mutex // keeps a hint and its add together
	echoes  echoes
	wakeups wakeups
	// life ends with Close, and every run with it.
	life context.Context
	end  context.CancelFunc

	mu      sync.Mutex
	changed *sync.Cond
	work    Work
	// term is the context of runs, and nil while the queue is paused.
	term   context.Context
	closed bool
	stats  Stats
}

// Stats counts a queue's keys.
type Stats struct {
	Waiting int
	// Running leaves out the Stalled, which have outlived their timeout.
	Running, Stalled int
}

// New returns a queue, which must be closed.
func New(config Config) *Queue {
	q := &Queue{config: config, order: &order{}, echoes: echoes{streaks: map[object.Key]streak{}}}
	q.life, q.end = context.WithCancel(context.Background())
	q.changed = sync.NewCond(&q.mu)
	q.keys = workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[object.Key](firstRetry, lastRetry),
		workqueue.TypedRateLimitingQueueConfig[object.Key]{
			DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[object.Key]{
				Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[object.Key]{Queue: q.order}),
			}),
		})
	q.wakeups.wake = q.Add
	go q.dispatch()
	return q
}

// SetWork applies to the runs that start from now on.
func (q *Queue) SetWork(work Work) { q.set(func() { q.work = work }) }

// Resume lets runs start, under a context that ends when they must stop.
func (q *Queue) Resume(term context.Context) { q.set(func() { q.term = term }) }

// Pause keeps keys waiting. Runs that have started go on.
func (q *Queue) Pause() { q.set(func() { q.term = nil }) }

// Close drops the waiting keys, and cancels the runs.
func (q *Queue) Close() {
	q.set(func() { q.closed = true })
	q.keys.ShutDown()
	q.wakeups.close()
	q.end()
}

// Drain waits until nothing runs, or ctx ends.
func (q *Queue) Drain(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { q.set(func() {}) })()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.stats.Running > 0 && ctx.Err() == nil {
		q.changed.Wait()
	}
}

func (q *Queue) set(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	q.changed.Broadcast()
}

// Stats returns the present counts.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	stats.Waiting += q.keys.Len()
	return stats
}

// Add queues a key for no event.
func (q *Queue) Add(key object.Key) { q.keys.Add(key) }

// Deliver queues a key for an event, unless the event is the echo of a quiet write.
func (q *Queue) Deliver(key object.Key, cause object.Cause) {
	q.act(q.echoes.judge(delivery{key: key, cause: cause}))
}

func (q *Queue) act(d delivery) {
	step := observe.Step{Outcome: report.Queued, Cause: d.cause, Key: d.key, Handler: q.config.Name}
	switch d.verdict {
	case undecided:
		return
	case quiet:
		step.Outcome, step.Detail = report.Dropped, "the handler's own write"
		q.config.History.Add(step)
		return
	case own:
		step.Detail = "the handler's own write"
	case looping:
		step.Detail = "the handler's own write, again"
		q.config.Log.Warn("key keeps triggering itself", "key", d.key.String(), "object", d.cause.Object.String())
	case foreign:
		if d.cause.Unjudged {
			step.Detail = "when failed on this object, so it passes" // The error may quote the object.
		}
	}
	q.config.History.Add(step)

	if d.cause.Event == object.Delete && d.cause.Object == d.key {
		q.wakeups.cancel(d.key) // The run that follows can ask again.
	}
	q.adding.Lock()
	defer q.adding.Unlock()
	if d.cause.Backlog {
		q.order.setHint(&slot{key: d.key, created: d.cause.Created})
		defer q.order.setHint(nil)
	}
	q.keys.Add(d.key)
}

// dispatch takes a key only when it can run, so that a later, more urgent one can still overtake it.
func (q *Queue) dispatch() {
	for {
		if _, _, ok := q.awaitTurn(false); !ok {
			return
		}
		key, shutdown := q.keys.Get()
		if shutdown {
			return
		}
		// The wait for a key may have been long.
		term, work, ok := q.awaitTurn(true)
		if !ok {
			return
		}
		go q.run(term, work, key)
	}
}

// awaitTurn blocks until a run may start, and with claim counts it as started.
func (q *Queue) awaitTurn(claim bool) (term context.Context, work Work, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if claim {
		q.stats.Waiting = 1
	}
	for !q.closed && (q.term == nil || q.term.Err() != nil || q.stats.Running >= q.work.Workers) {
		q.changed.Wait()
	}
	q.stats.Waiting = 0
	if claim && !q.closed {
		q.stats.Running++
	}
	return q.term, q.work, !q.closed
}
