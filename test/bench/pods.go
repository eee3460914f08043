package main

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
)

func countedRow(r cacheRun) row {
	return row{"`watchwright_cache_bytes`, as a share of the heap of a watch with no handler", percent, []float64{r.counted / r.heap}}
}

func pods(ctx context.Context, s *server, set settings) (report, error) {
	caches, err := s.prepareCaches(ctx, podKind, "watch", "watchwright", "typed", "stripped", "dynamic")
	if err != nil {
		return report{}, err
	}
	watch, caches := caches[0], caches[1:]
	n := set.size(10_000)
	names, err := s.loadPods(ctx, 0, n)
	if err != nil {
		return report{}, err
	}
	sample, err := s.Kube.CoreV1().RESTClient().Get().Resource("pods").Param("limit", "500").SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return report{}, err
	}
	var update []types.NamespacedName
	for i := 0; i < n; i += 10 { // With fewer, one garbage collection in the server decides the 99th percentile.
		update = append(update, names[i])
	}
	alone, err := s.runCache(ctx, watch, cacheWork{objects: n, streamed: true})
	if err != nil {
		return report{}, err
	}
	paged, err := s.runCaches(ctx, caches, cacheWork{objects: n})
	if err != nil {
		return report{}, err
	}
	runs, err := s.runCaches(ctx, caches, cacheWork{objects: n, streamed: true, reads: true, update: update})
	if err != nil {
		return report{}, err
	}
	// One Pod of each app goes through the API, which is slow, so the cases with small apps have fewer Pods.
	fewer := set.size(5_000)
	fewSiblings, err := s.heapPerPod(ctx, caches, fewer, 5, false)
	if err != nil {
		return report{}, err
	}
	noSiblings, err := s.heapPerPod(ctx, caches, fewer, 1, false)
	if err != nil {
		return report{}, err
	}
	const smallCluster = 200
	varied, err := s.heapPerPod(ctx, caches, smallCluster, 2, true)
	if err != nil {
		return report{}, err
	}
	heap := row{fmt.Sprintf("Heap per Pod, %d to an app", podsPerApp), kilobytes, medians(runs, heapPer(n))}
	cpu := row{"CPU to first sync, streamed", seconds, medians(runs, cpuOf)}
	peak := row{"Peak memory over an empty cluster's, streamed", mebibytes, medians(runs, peakOf)}
	return report{
		work: fmt.Sprintf("%s running Pods, %d to an app, of %s each as JSON. Then %s updates, %d a second. The cases with fewer siblings have %s Pods.",
			grouped(n), podsPerApp, kilobytes(float64(len(sample)/min(n, 500))), grouped(len(update)), updatesPerSecond, grouped(fewer)),
		columns: []string{"Watchwright", "Typed cache", "Typed, no managedFields", "Dynamic informer"},
		rows: []row{
			heap,
			{"Heap per Pod, 5 to an app", kilobytes, fewSiblings},
			{"Heap per Pod, no siblings", kilobytes, noSiblings},
			{fmt.Sprintf("Heap per Pod, of %d in apps of two that each have a shape of their own", smallCluster), kilobytes, varied},
			countedRow(alone),
			cpu,
			{"CPU to first sync, listed", seconds, medians(paged, cpuOf)},
			{"CPU of the API server, streamed", seconds, medians(runs, servingCPUOf)},
			{"CPU of the API server, listed", seconds, medians(paged, servingCPUOf)},
			{"Bytes that it sends, streamed", mebibytes, medians(runs, receivedOf)},
			{"Bytes that it sends, listed", mebibytes, medians(paged, receivedOf)},
			peak,
			{"Anonymous memory over an empty cluster's, streamed", mebibytes, medians(runs, anonymousOf)},
			{"Peak memory over an empty cluster's, listed", mebibytes, medians(paged, peakOf)},
			{"Anonymous memory over an empty cluster's, listed", mebibytes, medians(paged, anonymousOf)},
			{"From write to handler, median", milliseconds, medians(runs, func(r cacheRun) float64 { return r.delay(50) })},
			{"From write to handler, 99th percentile", milliseconds, medians(runs, func(r cacheRun) float64 { return r.delay(99) })},
			{"CPU to read a whole Pod", microseconds, medians(runs, wholeReadOf)},
			{"CPU to read two fields", microseconds, medians(runs[:3], func(r cacheRun) float64 { return r.reads.Part.Seconds() })},
		},
		charted: []row{heap, cpu, peak},
	}, nil
}

// heapPerPod replaces all Pods with n in apps of another size. The live heap does not vary, so each cache runs once.
func (s *server) heapPerPod(ctx context.Context, caches []*cache, n, perApp int, varied bool) (heap []float64, err error) {
	if err := s.remove(ctx, "pods"); err != nil {
		return nil, err
	}
	if _, err := s.loadApps(ctx, 0, n, perApp, varied); err != nil {
		return nil, err
	}
	for _, c := range caches {
		run, err := s.runCache(ctx, c, cacheWork{objects: n, streamed: true})
		if err != nil {
			return nil, err
		}
		heap = append(heap, heapPer(n)(run))
	}
	return heap, nil
}

func custom(ctx context.Context, s *server, set settings) (report, error) {
	if _, err := s.Apply(ctx, "", recordCRD); err != nil {
		return report{}, err
	}
	caches, err := s.prepareCaches(ctx, recordKind, "watch", "watchwright", "dynamic")
	if err != nil {
		return report{}, err
	}
	watch, caches := caches[0], caches[1:]
	n := set.size(5_000)
	size, err := s.loadRecords(ctx, n)
	if err != nil {
		return report{}, err
	}
	alone, err := s.runCache(ctx, watch, cacheWork{objects: n, streamed: true})
	if err != nil {
		return report{}, err
	}
	runs, err := s.runCaches(ctx, caches, cacheWork{objects: n, streamed: true, reads: true})
	if err != nil {
		return report{}, err
	}
	return report{
		work:    fmt.Sprintf("%s custom resources of random keys and values, of %s each as JSON without `managedFields`.", grouped(n), kilobytes(size)),
		columns: []string{"Watchwright", "Dynamic informer"},
		rows: []row{
			{"Heap per object", kilobytes, medians(runs, heapPer(n))},
			countedRow(alone),
			{"CPU to first sync", seconds, medians(runs, cpuOf)},
			{"Peak memory over an empty cluster's", mebibytes, medians(runs, peakOf)},
			{"Anonymous memory over an empty cluster's", mebibytes, medians(runs, anonymousOf)},
			{"CPU to read a whole object as a map", microseconds, medians(runs, wholeReadOf)},
		},
	}, nil
}

func podGrowth(ctx context.Context, s *server, set settings) (report, error) {
	caches, err := s.prepareCaches(ctx, podKind, "watchwright")
	if err != nil {
		return report{}, err
	}
	small := set.size(10_000)
	var runs [][]cacheRun
	loaded := 0
	for _, n := range []int{small, small * set.growth} {
		if _, err := s.loadPods(ctx, loaded, n); err != nil {
			return report{}, err
		}
		loaded = n
		ofSize, err := s.runCaches(ctx, caches, cacheWork{objects: n, streamed: true})
		if err != nil {
			return report{}, err
		}
		runs = append(runs, ofSize...)
	}
	return report{
		work:    "Watchwright alone, with streamed lists.",
		columns: []string{grouped(small) + " Pods", grouped(loaded) + " Pods"},
		rows: []row{
			{"CPU to first sync", seconds, medians(runs, cpuOf)},
			{"Heap", mebibytes, medians(runs, heapPer(1))},
			{"Peak memory over an empty cluster's", mebibytes, medians(runs, peakOf)},
			{"Anonymous memory over an empty cluster's", mebibytes, medians(runs, anonymousOf)},
		},
	}, nil
}
