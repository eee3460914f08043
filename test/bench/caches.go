package main

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/bench/probe"
	"github.com/watchwright/watchwright/test/cluster"
)

// cache is a contender that holds one kind in a process of its own.
type cache struct {
	name    string
	kind    schema.GroupVersionKind
	program string
	empty   probe.Synced
}

// cacheRun is what one process cost beyond the same process on an empty cluster, but for CPU, which is all of it.
type cacheRun struct {
	cpu, peak, heap, counted float64
	reads                    probe.Reads
	delays                   []time.Duration // sorted
}

var cacheFolders = map[string]string{"watchwright": "embedded", "watch": "embedded", "typed": "peers", "dynamic": "peers"}

// prepareCaches builds the named caches and measures them while the kind has no objects.
func (s *server) prepareCaches(ctx context.Context, kind schema.GroupVersionKind, names ...string) ([]*cache, error) {
	var caches []*cache
	for _, name := range names {
		c := &cache{name: name, kind: kind, program: filepath.Join(s.Dir, cacheFolders[name])}
		build := exec.CommandContext(ctx, "go", "build", "-o", c.program, ".")
		build.Dir = cluster.Path("test", "bench", cacheFolders[name])
		if out, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("building %s: %w\n%s", build.Dir, err, out)
		}
		p, err := s.startCache(ctx, c, 0, true)
		if err != nil {
			return nil, err
		}
		p.Kill()
		c.empty = p.synced
		caches = append(caches, c)
	}
	return caches, nil
}

type cacheProcess struct {
	*cluster.Process
	url    string
	synced probe.Synced
}

func (s *server) startCache(ctx context.Context, c *cache, objects int, streamed bool) (*cacheProcess, error) {
	address, err := cluster.FreeAddress()
	if err != nil {
		return nil, err
	}
	p := &cacheProcess{url: "http://" + address}
	p.Process, err = s.StartProcess(ctx, cluster.Command{
		Program: c.program,
		Args: []string{"-cache=" + c.name, "-kubeconfig=" + s.Kubeconfig, "-address=" + address,
			"-api-version=" + c.kind.GroupVersion().String(), "-kind=" + c.kind.Kind, fmt.Sprint("-objects=", objects)},
		Env: []string{fmt.Sprint("KUBE_FEATURE_WatchListClient=", streamed)},
	})
	if err != nil {
		return nil, err
	}
	if err := p.WaitHTTP(ctx, p.url+"/up"); err != nil {
		return nil, err
	}
	if err := post(ctx, p.url+"/synced", nil, &p.synced); err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", c.name, err, p.Tail(20))
	}
	return p, nil
}

// cacheWork says what to measure beside the first sync.
type cacheWork struct {
	objects         int
	streamed, reads bool
	update          []types.NamespacedName
}

func (s *server) runCaches(ctx context.Context, caches []*cache, work cacheWork) ([]cacheRun, error) {
	runs := make([]cacheRun, len(caches))
	for i, c := range caches {
		log.Printf("%s: %d objects, streamed %t", c.name, work.objects, work.streamed)
		var err error
		if runs[i], err = s.runCache(ctx, c, work); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

func (s *server) runCache(ctx context.Context, c *cache, work cacheWork) (run cacheRun, err error) {
	before, err := s.requests(ctx)
	if err != nil {
		return run, err
	}
	p, err := s.startCache(ctx, c, work.objects, work.streamed)
	if err != nil {
		return run, err
	}
	defer p.Kill()
	run = cacheRun{
		cpu:     p.synced.CPU.Seconds(),
		peak:    float64(p.synced.Peak - c.empty.Peak),
		heap:    float64(p.synced.Heap - c.empty.Heap),
		counted: float64(p.synced.Counted),
	}
	if work.reads {
		if err := post(ctx, p.url+"/reads", nil, &run.reads); err != nil {
			return run, err
		}
	}
	after, err := s.requests(ctx)
	if err != nil {
		return run, err
	}
	made := after.since(before)
	resource := strings.ToLower(c.kind.Kind) + "s"
	if listed := made["LIST "+resource] > 0; listed == work.streamed || made["GET "+resource] > 0 {
		return run, fmt.Errorf("%s should read only its cache, and stream: %t; its requests were %v", c.name, work.streamed, made)
	}
	if len(work.update) > 0 {
		run.delays, err = s.timeUpdates(ctx, p, work.update)
	}
	return run, err
}

const updatesPerSecond = 100

// timeUpdates patches each Pod once, at a steady rate, and returns how long each took to reach the handler.
func (s *server) timeUpdates(ctx context.Context, p *cacheProcess, names []types.NamespacedName) ([]time.Duration, error) {
	sent := make([]time.Time, len(names))
	began := time.Now()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"bench":"%d"}}}`, began.UnixNano())
	err := inParallel(ctx, len(names), func(ctx context.Context, i int) error {
		if err := sleep(ctx, time.Until(began.Add(time.Duration(i)*time.Second/updatesPerSecond))); err != nil {
			return err
		}
		sent[i] = time.Now()
		_, err := s.Kube.CoreV1().Pods(names[i].Namespace).Patch(ctx, names[i].Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	var arrivals probe.Arrivals
	err = p.WaitUntil(ctx, func() error {
		if err := post(ctx, p.url+"/arrivals", nil, &arrivals); err != nil || len(arrivals) == len(names) {
			return err
		}
		return fmt.Errorf("%d of %d updates arrived", len(arrivals), len(names))
	})
	delays := make([]time.Duration, len(names))
	for i, name := range names {
		delays[i] = arrivals[name.String()].Sub(sent[i])
	}
	slices.Sort(delays)
	return delays, err
}

func (r cacheRun) delay(percentile int) float64 {
	return r.delays[(len(r.delays)*percentile+99)/100-1].Seconds()
}

func cpuOf(r cacheRun) float64 { return r.cpu }

func peakOf(r cacheRun) float64 { return r.peak }

func heapPer(objects int) func(cacheRun) float64 {
	return func(r cacheRun) float64 { return r.heap / float64(objects) }
}

func wholeReadOf(r cacheRun) float64 { return r.reads.Whole.Seconds() }

func countedRow(r cacheRun) row {
	return row{"`watchwright_cache_bytes`, as a share of the heap of a watch with no handler", percent, []float64{r.counted / r.heap}}
}

func pods(ctx context.Context, s *server, set settings) (report, error) {
	caches, err := s.prepareCaches(ctx, podKind, "watch", "watchwright", "typed", "dynamic")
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
	for i := 0; i < n; i += 10 {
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
	heap, cpu := pick(runs, heapPer(n)), pick(runs, cpuOf)
	pagedCPU, peak, pagedPeak := pick(paged, cpuOf), pick(runs, peakOf), pick(paged, peakOf)
	rows := []row{
		{"Heap per Pod", kilobytes, heap},
		countedRow(alone),
		{"CPU to first sync, streamed", seconds, cpu},
		{"CPU to first sync, listed", seconds, pagedCPU},
		{"Peak memory over an empty cluster's, streamed", mebibytes, peak},
		{"Peak memory over an empty cluster's, listed", mebibytes, pagedPeak},
		{"From write to handler, median", milliseconds, pick(runs, func(r cacheRun) float64 { return r.delay(50) })},
		{"From write to handler, 99th percentile", milliseconds, pick(runs, func(r cacheRun) float64 { return r.delay(99) })},
		{"CPU to read a whole Pod", microseconds, pick(runs, wholeReadOf)},
		{"CPU to read two fields", microseconds, []float64{runs[0].reads.Part.Seconds()}},
	}
	return report{
		work: fmt.Sprintf("%s running Pods, 50 to an app, of %s each as JSON. Then %s updates, %d a second.",
			grouped(n), kilobytes(float64(len(sample)/min(n, 500))), grouped(len(update)), updatesPerSecond),
		columns: []string{"Watchwright", "Typed cache", "Dynamic informer"},
		rows:    rows,
		charted: []row{rows[0], rows[2], rows[4]},
	}, nil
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
			{"Heap per object", kilobytes, pick(runs, heapPer(n))},
			countedRow(alone),
			{"CPU to first sync", seconds, pick(runs, cpuOf)},
			{"Peak memory over an empty cluster's", mebibytes, pick(runs, peakOf)},
			{"CPU to read a whole object as a map", microseconds, pick(runs, wholeReadOf)},
		},
	}, nil
}

func podGrowth(ctx context.Context, s *server, set settings) (report, error) {
	caches, err := s.prepareCaches(ctx, podKind, "watchwright")
	if err != nil {
		return report{}, err
	}
	small := set.size(10_000)
	var runs []cacheRun
	loaded := 0
	for _, n := range []int{small, small * set.growth} {
		if _, err := s.loadPods(ctx, loaded, n); err != nil {
			return report{}, err
		}
		loaded = n
		run, err := s.runCaches(ctx, caches, cacheWork{objects: n, streamed: true})
		if err != nil {
			return report{}, err
		}
		runs = append(runs, run...)
	}
	return report{
		work:    "Watchwright alone, with streamed lists.",
		columns: []string{grouped(small) + " Pods", grouped(loaded) + " Pods"},
		rows: []row{
			{"CPU to first sync", seconds, pick(runs, cpuOf)},
			{"Heap", mebibytes, pick(runs, heapPer(1))},
			{"Peak memory over an empty cluster's", mebibytes, pick(runs, peakOf)},
		},
	}, nil
}
