package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/watchwright/watchwright/test/cluster"
)

// What a replica may gain and still count as level: a connection or two, and the bounded history filling up.
const (
	spareGoroutines = 10
	spareHeap       = 2 << 20
)

type level struct{ goroutines, heap float64 }

func (l level) String() string {
	return fmt.Sprintf("%.0f goroutines and %.1f MiB of heap", l.goroutines, l.heap/(1<<20))
}

// checkLevels looks for leaks, which a kill would hide. So the replicas now stay up, through batches of jobs that
// all end deleted, with faults, reloads and expired watches. The first batch only warms them up.
func checkLevels(ctx context.Context, s settings, f *fleet, w *workload) error {
	var first [len(f.replicas)]level
	for batch := range s.batches + 1 {
		stop := f.spoilRequests()
		// Two reloads leave the caches in the shape they had.
		err := errors.Join(f.reload(ctx), w.run(ctx, max(s.jobs/10, 1), 0, true), f.reload(ctx), f.expireWatches(ctx))
		stop()
		f.proxy.Reset()
		if err = errors.Join(err, w.audit(ctx), f.healthy(ctx)); err != nil {
			return err
		}
		for i, replica := range f.replicas {
			var now level
			if err := cluster.Poll(ctx, cluster.Patience, func() (err error) {
				now, err = measure(ctx, replica)
				if err == nil && batch > 0 && (now.goroutines > first[i].goroutines+spareGoroutines || now.heap > first[i].heap+spareHeap) {
					err = fmt.Errorf("replica %d has grown from %s to %s", i, first[i], now)
				}
				return err
			}); err != nil {
				return err
			}
			if batch == 0 {
				first[i] = now
			}
			log.Printf("after batch %d, replica %d has %s", batch, i, now)
		}
	}
	return nil
}

// measure fails unless the replica is at rest.
func measure(ctx context.Context, w *cluster.Watchwright) (level, error) {
	// Two collections, because pooled buffers outlive one.
	for range 2 {
		if _, err := cluster.HTTPGet(ctx, "http://"+w.DebugAddress+"/debug/pprof/heap?gc=1"); err != nil {
			return level{}, err
		}
	}
	m, err := w.Metrics(ctx)
	if err != nil {
		return level{}, err
	}
	if m.Sum("watchwright_watch_state", "state", "Syncing") > 0 || m.Sum("watchwright_leader")*m.Sum("watchwright_queue_depth") > 0 {
		return level{}, errors.New("a replica does not come to rest")
	}
	return level{m.Sum("go_goroutines"), m.Sum("go_memstats_heap_alloc_bytes")}, nil
}
