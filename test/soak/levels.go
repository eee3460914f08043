package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"strconv"

	"github.com/watchwright/watchwright/test/cluster"
)

// What a replica may gain and still count as level: a connection or two, and the bounded history and memory of
// Events filling up.
const (
	spareGoroutines = 10
	spareHeap       = 2 << 20
)

type level struct{ goroutines, heap float64 }

func (l level) String() string {
	return fmt.Sprintf("%.0f goroutines and %.2f MiB of heap", l.goroutines, l.heap/(1<<20))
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
		if err := f.awaitSilence(ctx); err != nil {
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

// awaitSilence waits for a pause in which the replicas ask for nothing but their Lease. A loop that has lost its
// backoff allows none.
func (f *fleet) awaitSilence(ctx context.Context) error {
	return cluster.Poll(ctx, patience, func() error {
		f.proxy.Reset()
		if err := sleep(ctx, f.pause); err != nil {
			return err
		}
		if requests := f.proxy.Requests(func(r cluster.Request) bool { return r.Resource != "leases" }); len(requests) > 0 {
			return fmt.Errorf("with nothing to do, the replicas made %d requests in %s, such as %s", len(requests), f.pause, requests[0])
		}
		return nil
	})
}

// measure fails unless the replica is at rest.
func measure(ctx context.Context, w *cluster.Watchwright) (level, error) {
	m, err := w.Metrics(ctx)
	if err != nil {
		return level{}, err
	}
	if m.Sum("watchwright_watch_state", "state", "Syncing") > 0 || m.Sum("watchwright_leader")*m.Sum("watchwright_queue_depth") > 0 {
		return level{}, errors.New("a replica does not come to rest")
	}
	heap, err := liveHeap(ctx, w)
	return level{m.Sum("go_goroutines"), heap}, err
}

var heapAlloc = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)

// liveHeap takes the figure that a heap profile notes right after its collection. The metric would add the garbage
// from writing that profile, which grows with the process's age.
func liveHeap(ctx context.Context, w *cluster.Watchwright) (_ float64, err error) {
	var profile []byte
	// Two collections, because pooled buffers outlive one.
	for range 2 {
		if profile, err = cluster.HTTPGet(ctx, "http://"+w.DebugAddress+"/debug/pprof/heap?gc=1&debug=1"); err != nil {
			return 0, err
		}
	}
	match := heapAlloc.FindSubmatch(profile)
	if match == nil {
		return 0, errors.New("the heap profile has no HeapAlloc")
	}
	return strconv.ParseFloat(string(match[1]), 64)
}
