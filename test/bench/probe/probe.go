// Package probe measures a cache from inside its process, in the same way for Watchwright and its peers,
// and serves the figures to the benchmark.
package probe

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	_ "net/http/pprof" // for profiling a cache while the benchmark holds it
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Task tells a cache what to do.
type Task struct {
	Config *rest.Config
	Kind   schema.GroupVersionKind
	// Handle must be called for each change, by a worker at the far end of a queue.
	Handle func(types.NamespacedName)
}

// Cache is a cache that has synced.
type Cache struct {
	// Read gets a private copy of a whole object.
	Read func(context.Context, types.NamespacedName) error
	// ReadPart, if set, gets a Pod's node and phase, and passes them to [CheckPart].
	ReadPart func(context.Context, types.NamespacedName) error
	// Counted, if set, is the cache's own account of its bytes.
	Counted func() int64
	// Unhandled says that Handle is never called.
	Unhandled bool
}

// CheckPart makes sure that a read of two fields has found them.
func CheckPart(nodeName, phase string) error {
	if nodeName == "" || phase != "Running" {
		return fmt.Errorf("read the node %q and the phase %q of a running Pod", nodeName, phase)
	}
	return nil
}

// Start returns once its cache has synced.
type Start func(context.Context, Task) (Cache, error)

// Synced is the reply to /synced.
type Synced struct {
	// CPU is what the process had used when the cache synced.
	CPU time.Duration
	// Read is the bytes that it had read by then, nearly all of them from the API server.
	Read int64
	// The rest is taken once every object has been handled: Peak and Anonymous first, and Heap after a collection.
	Peak, Anonymous, Heap, Counted int64
}

// Reads is the reply to /reads: CPU time for one read, garbage collection included.
type Reads struct{ Whole, Part time.Duration }

// Arrivals is the reply to /arrivals: when each "namespace/name" was handled, since /synced was answered.
type Arrivals map[string]time.Time

const sampleSize, readCount = 500, 10_000

type probe struct {
	handled atomic.Int64
	ready   chan struct{}
	cache   Cache
	synced  Synced

	mu       sync.Mutex
	sample   []types.NamespacedName
	arrivals Arrivals
}

// Main runs the cache that the command line names, until the process is killed.
func Main(caches map[string]Start) {
	name := flag.String("cache", "", "which cache to run")
	kubeconfig := flag.String("kubeconfig", "", "the cluster")
	apiVersion := flag.String("api-version", "v1", "what to cache")
	kind := flag.String("kind", "Pod", "what to cache")
	objects := flag.Int64("objects", 0, "how many objects there are")
	address := flag.String("address", "127.0.0.1:0", "where to serve the figures")
	flag.Parse()
	start, ok := caches[*name]
	if !ok {
		log.Fatalf("no cache is named %q", *name)
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	p := &probe{ready: make(chan struct{}), sample: make([]types.NamespacedName, 0, sampleSize)}
	go func() {
		task := Task{Config: config, Kind: schema.FromAPIVersionAndKind(*apiVersion, *kind), Handle: p.handle}
		if err := p.sync(start, task, *objects); err != nil {
			log.Fatal(err)
		}
	}()
	http.HandleFunc("/up", func(http.ResponseWriter, *http.Request) {})
	p.serve("/synced", func(context.Context) (any, error) { return p.synced, nil })
	p.serve("/reads", p.reads)
	p.serve("/arrivals", func(context.Context) (any, error) { return p.arrivals, nil })
	server := http.Server{Addr: *address, ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}

func (p *probe) serve(path string, reply func(context.Context) (any, error)) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		<-p.ready
		p.mu.Lock()
		defer p.mu.Unlock()
		value, err := reply(r.Context())
		if err == nil {
			err = json.NewEncoder(w).Encode(value)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}

func (p *probe) sync(start Start, task Task, objects int64) (err error) {
	if p.cache, err = start(context.Background(), task); err != nil {
		return err
	}
	p.synced.CPU = cpu()
	traffic, err := os.ReadFile("/proc/self/io")
	if err == nil {
		_, err = fmt.Sscanf(string(traffic), "rchar: %d", &p.synced.Read)
	}
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Minute); !p.cache.Unhandled && p.handled.Load() < objects; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("handled %d objects of %d", p.handled.Load(), objects)
		}
	}
	if p.synced.Peak, err = memory("VmHWM:"); err != nil {
		return err
	}
	if p.synced.Anonymous, err = memory("RssAnon:"); err != nil {
		return err
	}
	// The second collection empties sync.Pools, and the third takes what cleanups let go.
	for range 3 {
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	p.synced.Heap = int64(stats.HeapAlloc)
	if p.cache.Counted != nil {
		p.synced.Counted = p.cache.Counted()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.arrivals = Arrivals{}
	close(p.ready)
	return nil
}

func (p *probe) handle(key types.NamespacedName) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := p.handled.Add(1)
	switch {
	case p.arrivals != nil:
		p.arrivals[key.String()] = now
	case len(p.sample) < sampleSize:
		p.sample = append(p.sample, key)
	case rand.Int64N(seen) < sampleSize:
		p.sample[rand.IntN(sampleSize)] = key
	}
}

func (p *probe) reads(ctx context.Context) (any, error) {
	var r Reads
	var err error
	if r.Whole, err = p.timeReads(ctx, p.cache.Read); err == nil && p.cache.ReadPart != nil {
		r.Part, err = p.timeReads(ctx, p.cache.ReadPart)
	}
	return r, err
}

func (p *probe) timeReads(ctx context.Context, read func(context.Context, types.NamespacedName) error) (time.Duration, error) {
	before := cpu()
	for i := range readCount {
		if err := read(ctx, p.sample[i%len(p.sample)]); err != nil {
			return 0, err
		}
	}
	return (cpu() - before) / readCount, nil
}

func cpu() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// memory reads a size from /proc. The peak that getrusage gives is inherited from the parent process.
func memory(field string) (int64, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(status), field)
	var kib int64
	_, err = fmt.Sscan(value, &kib)
	return kib << 10, err
}
