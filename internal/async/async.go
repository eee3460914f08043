// Package async holds the small concurrency helpers that several packages share.
package async

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Signal wakes the one goroutine that receives from it. Notifications that arrive while it is busy are merged.
type Signal chan struct{}

// NewSignal returns a signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks. It does nothing on a nil signal.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait waits for a notification, and returns false if ctx ended first.
func (s Signal) Wait(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-s:
		return true
	}
}

// Sleep waits for d, and returns false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// RunWorkers calls work for each item of a queue, on n goroutines. When ctx ends it shuts the queue down, drops the
// items that are still queued, and returns once the calls in progress have.
func RunWorkers[T comparable](ctx context.Context, queue workqueue.TypedInterface[T], n int, work func(T)) {
	context.AfterFunc(ctx, queue.ShutDown)
	var workers sync.WaitGroup
	for range n {
		workers.Go(func() {
			for item, shutdown := queue.Get(); !shutdown && ctx.Err() == nil; item, shutdown = queue.Get() {
				work(item)
				queue.Done(item)
			}
		})
	}
	workers.Wait()
}
