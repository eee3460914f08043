package engine

import (
	"time"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/inspect"
)

func init() {
	inspect.Engine = func(e any, deadline time.Time) (caches []*cache.Informer, busy bool) {
		for _, x := range e.(*Engine).executors() {
			for _, w := range x.watches.Snapshots() {
				caches = append(caches, w.Informer())
			}
			for _, r := range *x.runners.Load() {
				busy = busy || r.mapQueue.Busy(deadline) || r.queue.Busy(deadline) // Keys move in this order.
			}
		}
		return caches, busy
	}
}
