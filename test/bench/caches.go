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
	cpu, peak, anonymous, heap, counted float64
	// serverCPU and received are what the first sync cost the API server.
	serverCPU, received float64
	reads               probe.Reads
	delays              []time.Duration // sorted
}

var cacheFolders = map[string]string{"watchwright": "embedded", "watch": "embedded", "typed": "peers", "stripped": "peers", "dynamic": "peers"}

// prepareCaches builds the named caches and measures them while the kind has no objects.
func (s *server) prepareCaches(ctx context.Context, kind schema.GroupVersionKind, names ...string) ([]*cache, error) {
	var caches []*cache
	built := map[string]bool{}
	for _, name := range names {
		c := &cache{name: name, kind: kind, program: filepath.Join(s.Dir, cacheFolders[name])}
		if !built[c.program] {
			build := exec.CommandContext(ctx, "go", "build", "-o", c.program, ".")
			build.Dir = cluster.Path("test", "bench", cacheFolders[name])
			if out, err := build.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("building %s: %w\n%s", build.Dir, err, out)
			}
			built[c.program] = true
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

// runCaches returns each cache's runs.
func (s *server) runCaches(ctx context.Context, caches []*cache, work cacheWork) ([][]cacheRun, error) {
	return takeTurns(caches, func(c *cache) (cacheRun, error) { return s.runCache(ctx, c, work) })
}

func (s *server) runCache(ctx context.Context, c *cache, work cacheWork) (run cacheRun, err error) {
	log.Printf("%s: %d objects, streamed %t", c.name, work.objects, work.streamed)
	before, err := s.requests(ctx)
	if err != nil {
		return run, err
	}
	serverBefore, err := cpuTime(s.APIServer())
	if err != nil {
		return run, err
	}
	p, err := s.startCache(ctx, c, work.objects, work.streamed)
	if err != nil {
		return run, err
	}
	defer p.Kill()
	serverAfter, err := cpuTime(s.APIServer())
	if err != nil {
		return run, err
	}
	run = cacheRun{
		serverCPU: (serverAfter - serverBefore).Seconds(),
		received:  float64(p.synced.Read - c.empty.Read),
		cpu:       p.synced.CPU.Seconds(),
		peak:      float64(p.synced.Peak - c.empty.Peak),
		anonymous: float64(p.synced.Anonymous - c.empty.Anonymous),
		heap:      float64(p.synced.Heap - c.empty.Heap),
		counted:   float64(p.synced.Counted),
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

func servingCPUOf(r cacheRun) float64 { return r.serverCPU }

func receivedOf(r cacheRun) float64 { return r.received }

func peakOf(r cacheRun) float64 { return r.peak }

func anonymousOf(r cacheRun) float64 { return r.anonymous }

func heapPer(objects int) func(cacheRun) float64 {
	return func(r cacheRun) float64 { return r.heap / float64(objects) }
}

func wholeReadOf(r cacheRun) float64 { return r.reads.Whole.Seconds() }
