// Command soak takes TrainJobs through their lives while everything around the controller fails. See "make soak".
//
// The seed fixes each job's life and the order of the disruptions. How the two interleave is up to the machine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/watchwright/watchwright/test/cluster"
)

// patience is how long one step may take. It covers a failover on top of a restart on top of a backoff.
const patience = 3 * time.Minute

type settings struct {
	seed            uint64
	jobs, batches   int
	rounds          int
	duration, pause time.Duration
	timeout, lease  time.Duration
}

func main() {
	log.SetFlags(log.Ltime)
	klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // our own client would report each restart of the server
	// -short changes the defaults of the other flags, so it is read first.
	s := settings{jobs: 1000, rounds: 10, batches: 5, duration: 5 * time.Minute, pause: 4 * time.Second, timeout: 30 * time.Minute, lease: 15 * time.Second}
	if slices.Contains(os.Args, "-short") || slices.Contains(os.Args, "--short") {
		s = settings{jobs: 60, rounds: 1, batches: 1, duration: 20 * time.Second, pause: time.Second, timeout: 8 * time.Minute, lease: 4 * time.Second}
	}
	flag.Bool("short", false, "use defaults that take about a minute")
	flag.Uint64Var(&s.seed, "seed", 1, "seed of every random choice")
	flag.IntVar(&s.jobs, "jobs", s.jobs, "TrainJobs to run during the disruptions")
	flag.DurationVar(&s.duration, "duration", s.duration, "time over which they start")
	flag.IntVar(&s.rounds, "rounds", s.rounds, "most rounds of disruptions; they end sooner if the jobs do")
	flag.DurationVar(&s.pause, "pause", s.pause, "time from recovery to the next disruption, and of silence after a batch")
	flag.DurationVar(&s.lease, "lease", s.lease, "the Lease's duration")
	flag.IntVar(&s.batches, "batches", s.batches, "batches of further jobs, each a tenth as many, over which memory must stay level")
	flag.DurationVar(&s.timeout, "timeout", s.timeout, "limit on the run, once the programs are built")
	flag.Parse()
	if s.jobs < 1 || s.rounds < 1 || s.batches < 1 || s.lease < 2*time.Second || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "soak takes only flags: -jobs, -rounds and -batches of at least 1, and a -lease of at least 2s")
		os.Exit(2)
	}
	if err := run(s); err != nil {
		log.Fatalf("FAIL with -seed %d: %v", s.seed, err)
	}
	log.Print("PASS")
}

func run(s settings) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	c, err := cluster.Start(ctx, cluster.Options{Install: cluster.Trainer})
	if err != nil {
		return err
	}
	defer c.Stop()
	w, err := newWorkload(ctx, c, s.seed)
	if err != nil {
		return err
	}
	f, err := startFleet(ctx, c, s)
	if err != nil {
		return err
	}
	defer f.proxy.Close()
	defer func() {
		if err != nil {
			err = errors.Join(err, f.keepLogs(context.Background(), err))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()

	log.Printf("running %d TrainJobs under disruptions, seed %d", s.jobs, s.seed)
	if err := storm(ctx, s, f, w); err != nil {
		return err
	}
	log.Printf("failover with a Lease of %s: after a kill %s; after SIGTERM %s", s.lease, summary(f.afterKill), summary(f.afterStop))
	if err := w.audit(ctx); err != nil {
		return err
	}
	if err := w.reportReady(ctx); err != nil {
		return err
	}
	if err := checkLevels(ctx, s, f, w); err != nil {
		return err
	}
	log.Printf("the proxy spoiled %d requests", f.spoiled.Load())
	return f.stop()
}

// storm runs the jobs. Requests are spoiled until the last has finished, and each disruption happens at least once.
func storm(ctx context.Context, s settings, f *fleet, w *workload) error {
	defer f.spoilRequests()()
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	group.Go(func() error {
		defer close(done)
		return w.run(ctx, s.jobs, s.duration, false)
	})
	group.Go(func() error { return f.disrupt(ctx, done) })
	return group.Wait()
}

func summary(times []time.Duration) string {
	slices.Sort(times)
	return fmt.Sprintf("median %s, longest %s, of %d", times[len(times)/2].Round(time.Millisecond), times[len(times)-1].Round(time.Millisecond), len(times))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
