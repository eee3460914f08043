// Command reads measures, for the benchmark, what typed reads of Pods cost in controller-runtime's cache or in crcache.
// It prints the figures as JSON.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/watchwright/watchwright/crcache"
)

const appLabel, ownerIndex = "app.kubernetes.io/name", "owner"

// figures are in bytes for each Pod, and in seconds of CPU for one read, garbage collection included.
type figures struct{ Heap, Get, ListByLabel, ListByIndex float64 }

func main() {
	kubeconfig := flag.String("cluster", "", "the path of a kubeconfig")
	stock := flag.Bool("stock", false, "use controller-runtime's cache")
	contentType := flag.String("content-type", "", "the encoding to ask the server for")
	dir := flag.String("spill-dir", "", "where to keep objects")
	period := flag.Duration("period", 1500*time.Millisecond, "how long to repeat each kind of read")
	flag.Parse()
	logf.SetLogger(logr.Discard())
	newCache := crcache.New(crcache.Options{SpillDir: *dir})
	if *stock {
		newCache = cache.New
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	must(err)
	config.ContentType = *contentType
	c, err := newCache(config, cache.Options{})
	must(err)
	must(json.NewEncoder(os.Stdout).Encode(measure(context.Background(), c, *period)))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// sample is one Pod, with what selects its app and how many Pods that has.
type sample struct {
	key        client.ObjectKey
	app, owner string
	siblings   int
}

func ownerOf(obj client.Object) []string {
	return []string{string(metav1.GetControllerOfNoCopy(obj).UID)}
}

func measure(ctx context.Context, c cache.Cache, period time.Duration) (f figures) {
	empty := heap()
	must(c.IndexField(ctx, &corev1.Pod{}, ownerIndex, ownerOf))
	go func() { must(c.Start(ctx)) }()
	c.WaitForCacheSync(ctx)
	samples, pods := samplePods(ctx, c)

	list := func(s sample, selector client.ListOption) error {
		var list corev1.PodList
		if err := c.List(ctx, &list, selector); err != nil || len(list.Items) == s.siblings {
			return err
		}
		return fmt.Errorf("listed %d Pods of %s, want %d", len(list.Items), s.app, s.siblings)
	}
	f.Get = timeReads(period, samples, func(s sample) error { return c.Get(ctx, s.key, &corev1.Pod{}) })
	f.ListByLabel = timeReads(period, samples, func(s sample) error { return list(s, client.MatchingLabels{appLabel: s.app}) })
	f.ListByIndex = timeReads(period, samples, func(s sample) error { return list(s, client.MatchingFields{ownerIndex: s.owner}) })
	f.Heap = (heap() - empty) / float64(pods)
	runtime.KeepAlive(c)
	return f
}

// samplePods returns every twentieth Pod, and the number of all.
func samplePods(ctx context.Context, c cache.Cache) (samples []sample, pods int) {
	var all corev1.PodList
	must(c.List(ctx, &all))
	sizes := map[string]int{}
	for i := range all.Items {
		sizes[all.Items[i].Labels[appLabel]]++
	}
	for i := 0; i < len(all.Items); i += 20 {
		pod := &all.Items[i]
		app := pod.Labels[appLabel]
		samples = append(samples, sample{client.ObjectKeyFromObject(pod), app, ownerOf(pod)[0], sizes[app]})
	}
	return samples, len(all.Items)
}

// timeReads leaves out the first read, which may build an index. It stops at the end of a garbage collection, because a
// large heap is collected so seldom that the cost of its last cycle would otherwise be missed.
func timeReads(period time.Duration, samples []sample, read func(sample) error) float64 {
	must(read(samples[0]))
	runtime.GC()
	before, reads := cpu(), 0
	repeat := func(until func() bool) {
		for !until() {
			for range 20 {
				must(read(samples[reads%len(samples)]))
				reads++
			}
		}
	}
	start := time.Now()
	repeat(func() bool { return time.Since(start) > period })
	collected := make(chan struct{})
	runtime.AddCleanup(new([64]byte), func(struct{}) { close(collected) }, struct{}{})
	repeat(func() bool {
		select {
		case <-collected:
			return true
		default:
			return false
		}
	})
	return (cpu() - before).Seconds() / float64(reads)
}

func heap() float64 {
	// The second collection empties sync.Pools, and the third takes what cleanups let go.
	for range 3 {
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func cpu() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
