package engine

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/watchdog"
)

// backgroundRuns tracks the calls of [Runner.Run] or [Server.Serve] that have not returned, including those of handlers that a
// reload has replaced or removed. The zero value is ready, and it is safe for concurrent use.
type backgroundRuns struct {
	mu   sync.Mutex
	runs []*backgroundRun
}

type backgroundRun struct {
	handler string
	log     *slog.Logger
	task    watchdog.Task
	done    chan struct{}
}

// start calls work until it succeeds or ctx ends. It first waits for the handler's previous Run to return.
func (b *backgroundRuns) start(ctx context.Context, handler string, work func(context.Context) error, log *slog.Logger) {
	run := &backgroundRun{handler: handler, log: log, task: watchdog.NewTask(), done: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	var previous []*backgroundRun
	for _, r := range b.runs {
		if r.handler == handler {
			previous = append(previous, r)
		}
	}
	b.runs = append(b.runs, run)

	go func() {
		defer b.remove(run)
		run.task.Enter()
		deadline, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		awaitRuns(deadline, previous)

		delay := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: time.Minute, Steps: math.MaxInt32}.DelayFunc()
		for ctx.Err() == nil {
			err := watchdog.Recover(func() error { return work(withLogger(ctx, log, Key{})) })
			if err == nil || ctx.Err() != nil {
				return
			}
			log.Warn("handler's background work failed", "error", err)
			async.Sleep(ctx, delay())
		}
	}()
}

func (b *backgroundRuns) remove(run *backgroundRun) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.runs = slices.DeleteFunc(b.runs, func(r *backgroundRun) bool { return r == run })
	close(run.done)
}

// wait reports whether every Run returned before the deadline. Their contexts must have been cancelled.
func (b *backgroundRuns) wait(deadline context.Context) bool {
	b.mu.Lock()
	runs := slices.Clone(b.runs)
	b.mu.Unlock()
	return awaitRuns(deadline, runs)
}

func awaitRuns(deadline context.Context, runs []*backgroundRun) (allReturned bool) {
	allReturned = true
	for _, run := range runs {
		select {
		case <-run.done:
		case <-deadline.Done():
		}
		select {
		case <-run.done:
		default:
			allReturned = false
			run.log.Error("handler's Run is stalled: it ignores its context", "stack", run.task.Stack())
		}
	}
	return allReturned
}
