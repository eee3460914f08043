package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/test/cluster"
)

var (
	trainerWithCRCache       = controller{name: "Trainer with crcache", start: startTrainerWithCRCache(0), throttled: true}
	trainerLiftedWithCRCache = controller{name: "Trainer with crcache, lifted", start: startTrainerWithCRCache(10_000)}
)

func startTrainerWithCRCache(qps int) func(context.Context, *server) (*cluster.Process, error) {
	return func(ctx context.Context, s *server) (*cluster.Process, error) {
		c, err := s.StartTrainer(ctx, cluster.TrainerOptions{QPS: qps, CRCache: &cluster.CRCache{}})
		if err != nil {
			return nil, err
		}
		return c.Process, nil
	}
}

// readFigures is what test/crcache/reads prints.
type readFigures struct{ Heap, Get, ListByLabel, ListByIndex float64 }

// jobSetFigures are of one JobSet controller that has synced, in bytes and seconds.
type jobSetFigures struct{ heap, peak, cpu float64 }

// buildOperator builds one of the programs in test/crcache, and returns its path.
func (s *server) buildOperator(ctx context.Context, name string) (string, error) {
	program := filepath.Join(s.Dir, name)
	build := exec.CommandContext(ctx, "go", "build", "-o", program, "./"+name)
	build.Dir = cluster.Path("test", "crcache")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", program, err, out)
	}
	return program, nil
}

// operatorCache compares controller-runtime's cache with crcache.
func operatorCache(ctx context.Context, s *server, set settings) (report, error) {
	program, err := s.buildOperator(ctx, "reads")
	if err != nil {
		return report{}, err
	}

	few, many := set.size(10_000), set.size(20_000)
	if _, err := s.loadPods(ctx, 0, few); err != nil {
		return report{}, err
	}
	reads, err := takeTurns([]string{"-stock=true", "-stock=false", "-content-type=application/json", "-spill-dir=" + s.Dir}, func(flag string) (f readFigures, err error) {
		p, err := s.StartProcess(ctx, cluster.Command{Program: program, Args: []string{"-cluster=" + s.Kubeconfig, flag}})
		if err != nil {
			return f, err
		}
		if err := errors.Join(p.Wait(), json.Unmarshal([]byte(p.Tail(1)), &f)); err != nil {
			return f, fmt.Errorf("reads %s: %w\n%s", flag, err, p.Tail(20))
		}
		log.Printf("reads %s: %+v", flag, f)
		return f, nil
	})
	if err != nil {
		return report{}, err
	}

	if _, err := s.loadPods(ctx, few, many); err != nil {
		return report{}, err
	}
	jobSet, err := takeTurns([]*cluster.CRCache{nil, {}}, func(cache *cluster.CRCache) (jobSetFigures, error) { return s.runJobSet(ctx, cache) })
	if err != nil {
		return report{}, err
	}
	return report{
		work:    fmt.Sprintf("Typed reads out of %s Pods, and then JobSet's controller beside %s.", grouped(few), grouped(many)),
		columns: []string{"controller-runtime", "crcache", "crcache, sent JSON", "crcache, from the file"},
		rows: []row{
			{"Heap per Pod, with the indexes", kilobytes, medians(reads, func(f readFigures) float64 { return f.Heap })},
			{"CPU for a `Get`", microseconds, medians(reads, func(f readFigures) float64 { return f.Get })},
			{fmt.Sprintf("CPU for a `List` of %d by label", podsPerApp), microseconds, medians(reads, func(f readFigures) float64 { return f.ListByLabel })},
			{fmt.Sprintf("CPU for a `List` of %d by index", podsPerApp), microseconds, medians(reads, func(f readFigures) float64 { return f.ListByIndex })},
			{"JobSet: the whole live heap", mebibytes, medians(jobSet, func(f jobSetFigures) float64 { return f.heap })},
			{"JobSet: peak memory until synced", mebibytes, medians(jobSet, func(f jobSetFigures) float64 { return f.peak })},
			{"JobSet: CPU until synced", seconds, medians(jobSet, func(f jobSetFigures) float64 { return f.cpu })},
		},
	}, nil
}

func (s *server) runJobSet(ctx context.Context, cache *cluster.CRCache) (f jobSetFigures, err error) {
	address, err := cluster.FreeAddress()
	if err != nil {
		return f, err
	}
	c, err := s.StartJobSetWith(ctx, cluster.JobSetOptions{CRCache: cache, MetricsAddress: address, NoWebhooks: true})
	if err != nil {
		return f, err
	}
	defer c.Kill()
	// Each of its two controllers logs this once its handlers have had every object.
	err = c.WaitUntil(ctx, func() error {
		if strings.Count(c.Log(), "Starting workers") < 2 {
			return errors.New("its caches have not synced")
		}
		return nil
	})
	if err != nil {
		return f, err
	}
	cpu, cpuErr := cpuTime(c.Process)
	peak, peakErr := c.PeakRSS()
	// Beside few Pods, the caches sync before the metrics are served.
	var heap float64
	heapErr := c.WaitUntil(ctx, func() (err error) {
		heap, err = s.liveHeap(ctx, address)
		return err
	})
	f = jobSetFigures{heap: heap, peak: float64(peak), cpu: cpu.Seconds()}
	log.Printf("JobSet, with crcache %t: heap %s, peak %s, CPU %s", cache != nil, mebibytes(f.heap), mebibytes(f.peak), seconds(f.cpu))
	return f, errors.Join(cpuErr, peakErr, heapErr)
}

// liveHeap returns what the next garbage collection of a controller finds alive. The program has no way to ask for one,
// so this scrapes its metrics until the garbage of the scrapes has caused one.
func (s *server) liveHeap(ctx context.Context, address string) (float64, error) {
	client, err := kubernetes.NewForConfig(&rest.Config{
		Host: "https://" + address, BearerToken: s.Config.BearerToken, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{Insecure: true}, // It makes its own certificate.
	})
	if err != nil {
		return 0, err
	}
	for first := -1.0; ; {
		page, err := client.Discovery().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
		if err != nil {
			return 0, err
		}
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(string(page)))
		cycles, live := families["go_gc_cycles_total_gc_cycles_total"].GetMetric(), families["go_gc_heap_live_bytes"].GetMetric()
		if err != nil || len(cycles) == 0 || len(live) == 0 {
			return 0, errors.Join(err, errors.New("the metrics lack those of the garbage collector"))
		}
		if now := cycles[0].GetCounter().GetValue(); first < 0 {
			first = now
		} else if now > first {
			return live[0].GetGauge().GetValue(), nil
		}
	}
}
