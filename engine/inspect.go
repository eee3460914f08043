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
				if !w.AllKinds() {
					caches = append(caches, w.Informer)
				}
			}
			unfiltered := x.watches.Unfiltered()
			for name, r := range *x.runners.Load() {
				busy = busy || unfiltered[name] > 0 || r.mapQueue.Busy(deadline) || r.queue.Busy(deadline) // Keys move in this order.
			}
		}
		return caches, busy
	}
}
