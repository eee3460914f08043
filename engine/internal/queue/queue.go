// Package queue holds one handler's keys and reconciles them on a bounded number of workers.
//
// A key is never reconciled twice at once, and a key that is added during its reconcile is reconciled again
// afterwards. An error, a panic or a timeout retries the key with backoff. A reconcile that ignores its timeout keeps
// its key but gives up its worker, so the other keys go on. Every method is safe for concurrent use.
//
// client-go's workqueue is not used because it has no priorities, and its delayed adds cannot be cancelled.
package queue

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/engine/internal/undone"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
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
	// Reconciled counts a finished reconcile.
	Reconciled func(outcome report.Outcome, took time.Duration)
}

// Queue holds one handler's keys. It starts paused.
type Queue struct {
	// Undone is told of the events that other writers cause.
	Undone undone.Writes

	config    Config
	ownWrites ownWrites
	// open is cancelled by Close, which also cancels every reconcile.
	open  context.Context
	close context.CancelFunc

	mu sync.Mutex
	// workerFreed is signalled whenever stats.Running falls.
	workerFreed *sync.Cond
	items       map[object.Key]*item
	order       order
	work        Work
	// parked holds the queued items whose turn came while their namespace was in heldNamespaces, which is sorted.
	heldNamespaces []string
	parked         []*item
	// term is the parent context of reconciles. It is nil while the queue is paused.
	term  context.Context
	stats Stats
}

// item is a key that is queued, is being reconciled, has a timer, or failed last time.
type item struct {
	key object.Key
	// A key that is both queued and running enters the order when its reconcile ends.
	queued, running bool
	// backlog says that the item is in the order's heap, at heapIndex. The newest created comes out first.
	backlog   bool
	heapIndex int
	created   int64
	// listed says that a list found the key, and that no event has queued it since.
	listed bool
	// failures counts the reconciles in a row that failed.
	failures    int
	lastFailure *Failure
	// retry is the backoff after a failure, and requeue is the handler's RequeueAfter.
	retry, requeue *timer
}

// Stats counts a queue's keys.
type Stats struct {
	Waiting int
	// Running does not include Stalled, the reconciles that have outlived their timeout.
	Running, Stalled int
}

// Failure is a key's latest reconcile, if that failed.
type Failure struct {
	Key   object.Key
	Error string
	Time  time.Time
	// NextRetry is zero if the key is being retried now, or waits for its next event.
	NextRetry time.Time

	terminal bool
}

// New returns a queue, which must be closed.
func New(config Config) *Queue {
	q := &Queue{config: config, ownWrites: ownWrites{streaks: map[object.Key]streak{}}}
	q.open, q.close = context.WithCancel(context.Background())
	q.workerFreed = sync.NewCond(&q.mu)
	return q
}

// SetWork applies to the reconciles that start from now on.
func (q *Queue) SetWork(work Work) { q.update(func() { q.work = work }) }

// Resume lets reconciles start, under a context that ends when they must stop. Keys in the held namespaces, which
// must be sorted, keep waiting.
func (q *Queue) Resume(term context.Context, heldNamespaces ...string) {
	q.update(func() {
		if q.term = term; !slices.Equal(heldNamespaces, q.heldNamespaces) {
			for _, it := range q.parked {
				q.order.push(it)
			}
			q.heldNamespaces, q.parked = heldNamespaces, nil
		}
	})
}

// Pause keeps keys waiting. Reconciles that have started go on.
func (q *Queue) Pause() { q.update(func() { q.term = nil }) }

// Clear drops the waiting keys, their timers and their backoff.
func (q *Queue) Clear() {
	q.update(func() {
		var running map[object.Key]*item
		for key, it := range q.items {
			it.queued, it.retry, it.requeue = false, it.retry.stop(), it.requeue.stop()
			if it.running {
				if running == nil {
					running = map[object.Key]*item{}
				}
				running[key] = it
			}
		}
		q.items, q.order, q.parked = running, order{}, nil
	})
}

// Close drops the waiting keys and cancels the reconciles.
func (q *Queue) Close() {
	q.close()
	q.Clear()
}

// Drain waits until no worker is busy, or ctx ends.
func (q *Queue) Drain(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { q.update(q.workerFreed.Broadcast) })()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.stats.Running > 0 && ctx.Err() == nil {
		q.workerFreed.Wait()
	}
}

// Stats returns the present counts.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	stats.Waiting = q.order.len()
	return stats
}

// Busy reports whether a key is queued, is being reconciled, or has a timer that is due by a deadline.
func (q *Queue) Busy(deadline time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	due := func(t *timer) bool { return t != nil && !t.due.After(deadline) }
	for _, it := range q.items {
		if it.queued || it.running || due(it.retry) || due(it.requeue) {
			return true
		}
	}
	return false
}

// Failing returns how many keys failed their latest reconcile, and the most recent of those failures.
func (q *Queue) Failing() (count int, latest Failure) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range q.items {
		if it.lastFailure == nil {
			continue
		}
		if count++; it.lastFailure.Time.Before(latest.Time) {
			continue
		}
		latest = *it.lastFailure
		for _, t := range []*timer{it.retry, it.requeue} {
			if t != nil && (latest.NextRetry.IsZero() || t.due.Before(latest.NextRetry)) {
				latest.NextRetry = t.due
			}
		}
	}
	return count, latest
}

// Stuck returns how many keys keep failing, or have failed for good, and the failure of the first by name. Unlike the latest
// failure, that does not change with each retry. retrying counts the keys that have only just begun to fail.
func (q *Queue) Stuck() (count, retrying int, first Failure) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range q.items {
		switch {
		case it.lastFailure == nil:
		case it.failures <= quietConflicts && (it.retry != nil || it.queued || it.running) && !it.lastFailure.terminal:
			retrying++
		default:
			if count++; count == 1 || it.key.String() < first.Key.String() {
				first = *it.lastFailure
			}
		}
	}
	return count, retrying, first
}

// Add queues a key that no event caused.
func (q *Queue) Add(key object.Key) { q.update(func() { q.enqueue(q.item(key), object.Cause{}) }) }

// AddAgain queues the key that ctx is reconciling, if any, after a delay.
func (q *Queue) AddAgain(ctx context.Context, delay time.Duration) {
	if a, reconciling := ctx.Value(attemptKey{}).(*attempt); reconciling {
		q.update(func() { q.schedule(q.item(a.key), &q.item(a.key).requeue, delay) })
	}
}

// Deliver queues a key for an event, unless the event comes from one of the handler's own quiet writes.
func (q *Queue) Deliver(key object.Key, cause object.Cause) {
	q.deliver(delivery{key: key, cause: cause})
}

func (q *Queue) deliver(d delivery) {
	key, cause := d.key, d.cause
	step := observe.Step{Outcome: report.Queued, Cause: cause, Key: key, Handler: q.config.Name}
	switch q.ownWrites.classify(d) {
	case deferred:
		return
	case ownQuietWrite:
		step.Outcome, step.Detail = report.Dropped, "the handler's own write"
		q.config.History.Add(step)
		return
	case ownWrite:
		step.Detail = "the handler's own write"
	case ownWriteInLoop:
		step.Detail = "the handler's own write, again"
		q.config.Log.Warn("key keeps triggering itself", "key", key.String(), "object", cause.Object.String())
	case otherWriter:
		q.Undone.Touch(cause.Object)
		if cause.RuleFailed {
			step.Detail = "the when rule returned an error, so the key was queued" // The rule's error could quote the object.
		}
	}
	q.config.History.Add(step)

	q.update(func() {
		it := q.item(key)
		if cause.Event == object.Delete && cause.Object == key {
			// A RequeueAfter of weeks must not keep the key of a deleted object. The next reconcile can ask again.
			it.requeue = it.requeue.stop()
		}
		q.enqueue(it, cause)
	})
}

// update makes a change under the lock, and then starts every reconcile that can start.
func (q *Queue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	for q.order.len() > 0 && q.stats.Running < q.work.Workers && q.term != nil && q.term.Err() == nil && q.open.Err() == nil {
		it := q.order.pop()
		if _, held := slices.BinarySearch(q.heldNamespaces, it.key.Namespace); held {
			q.parked = append(q.parked, it)
			continue
		}
		it.queued, it.running, it.retry = false, true, it.retry.stop()
		q.stats.Running++
		go q.reconcile(q.term, q.work, it)
	}
}

// item finds or adds a key's item. The caller must hold q.mu.
func (q *Queue) item(key object.Key) *item {
	if q.items == nil {
		q.items = map[object.Key]*item{}
	}
	if q.items[key] == nil {
		q.items[key] = &item{key: key}
	}
	return q.items[key]
}

// enqueue marks an item for a reconcile. The caller must hold q.mu.
func (q *Queue) enqueue(it *item, cause object.Cause) {
	switch it.listed = cause.Backlog && cause.Event != object.Resync; {
	case it.running:
	case !it.queued:
		it.backlog, it.created = cause.Backlog, cause.Created
		q.order.push(it)
	case !cause.Backlog, it.created < 0: // Lists that keep coming must not hold up a timer's key for good.
		q.order.promote(it)
	}
	it.queued = true
}

// timer queues an item later. A nil timer is one that is not set.
type timer struct {
	*time.Timer
	due time.Time
}

// stop returns nil, for the field that held the timer.
func (t *timer) stop() *timer {
	if t != nil {
		t.Stop()
	}
	return nil
}

// schedule sets one of an item's timers, unless it is already due sooner. The caller must hold q.mu.
func (q *Queue) schedule(it *item, field **timer, delay time.Duration) {
	t := &timer{due: time.Now().Add(delay)}
	if *field != nil && !(*field).due.After(t.due) {
		return
	}
	(*field).stop()
	*field = t
	t.Timer = time.AfterFunc(delay, func() {
		q.update(func() {
			if *field == t {
				*field = nil
				// A listed key that is due again at once goes to the end of the backlog, so that the others there get a first turn.
				again := it.listed && !it.queued && delay < time.Second && len(q.order.backlog) > 0
				q.enqueue(it, object.Cause{Backlog: again, Created: -t.due.UnixNano()})
			}
		})
	})
}
