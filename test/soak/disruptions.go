package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

// spoilRequests makes the proxy fail, drop or delay about one request in ten.
func (f *fleet) spoilRequests() (stop func()) {
	random := rand.New(rand.NewPCG(f.seed, 1)) // used only under the proxy's lock
	var removals []func()
	for _, kind := range []struct {
		percent int
		fault   cluster.Fault
	}{
		{1, cluster.Fault{Status: http.StatusInternalServerError}},
		{1, cluster.Fault{Status: http.StatusServiceUnavailable}},
		{1, cluster.Fault{Status: http.StatusTooManyRequests}},
		{1, cluster.Fault{Drop: true}},
		{2, cluster.Fault{DropReply: true}},
		{4, cluster.Fault{Delay: 400 * time.Millisecond}},
	} {
		kind.fault.Match = func(cluster.Request) bool { return random.IntN(100) < kind.percent }
		kind.fault.Before = func(cluster.Request) { f.spoiled.Add(1) }
		removals = append(removals, f.proxy.Inject(kind.fault))
	}
	return func() {
		for _, remove := range removals {
			remove()
		}
	}
}

type disruption struct {
	name string
	do   func(context.Context) error
}

// disrupt goes through every disruption in shuffled rounds. After the first round it stops when done is closed.
func (f *fleet) disrupt(ctx context.Context, done <-chan struct{}) error {
	all := []disruption{
		{"killing the leader", f.killLeader},
		{"stopping the leader", f.stopLeader},
		{"killing the standby", f.killStandby},
		{"restarting the API server", f.restartAPIServer},
		{"reloading the spec", f.reload},
		{"holding events back, then expiring every watch", f.expireWatches},
	}
	random := rand.New(rand.NewPCG(f.seed, 2))
	for round := range f.rounds {
		for _, i := range random.Perm(len(all)) {
			if err := sleep(ctx, f.pause); err != nil {
				return err
			}
			if err := f.healthy(ctx); err != nil {
				return err
			}
			select {
			case <-done:
				if round > 0 {
					return nil
				}
			default:
			}
			log.Print(all[i].name)
			if err := all[i].do(ctx); err != nil {
				return fmt.Errorf("%s: %w", all[i].name, err)
			}
			if err := f.awaitProgress(ctx); err != nil {
				return fmt.Errorf("after %s: %w", all[i].name, err)
			}
			f.proxy.Reset() // its record is not needed, and would grow
		}
	}
	return nil
}

func (f *fleet) killLeader(ctx context.Context) error {
	return f.failOver(ctx, &f.afterKill, syscall.SIGKILL)
}

func (f *fleet) stopLeader(ctx context.Context) error {
	return f.failOver(ctx, &f.afterStop, syscall.SIGTERM)
}

// failOver signals the leader, notes how long it is until the standby leads, and starts a new standby.
func (f *fleet) failOver(ctx context.Context, times *[]time.Duration, signal syscall.Signal) error {
	i, err := f.leader(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	if signal == syscall.SIGKILL {
		f.replicas[i].Kill()
	} else if err := f.replicas[i].Stop(); err != nil {
		return fmt.Errorf("it did not stop cleanly: %w", err)
	}
	if _, err := f.leader(ctx); err != nil {
		return err
	}
	*times = append(*times, time.Since(start))
	return f.start(ctx, i)
}

func (f *fleet) killStandby(ctx context.Context) error {
	i, err := f.leader(ctx)
	if err != nil {
		return err
	}
	f.replicas[1-i].Kill()
	return f.start(ctx, 1-i)
}

// restartAPIServer restarts the garbage collector too. One that relists takes a job replaced by one with the same name for an
// update, and never removes the first job's children.
func (f *fleet) restartAPIServer(ctx context.Context) error {
	f.collector.Kill()
	if err := f.cluster.RestartAPIServer(ctx); err != nil {
		return err
	}
	return f.startCollector(ctx)
}

// reload switches the cache of ConfigMaps between whole objects and metadata, by way of a broken spec.
func (f *fleet) reload(ctx context.Context) error {
	const whole = "    kind: ConfigMap\n"
	spec := f.spec
	if f.reloads++; f.reloads%2 == 1 {
		if spec = strings.Replace(spec, whole, whole+"    metadataOnly: true\n", 1); spec == f.spec {
			return errors.New("the spec has no watch of ConfigMaps to change")
		}
	}
	for loaded, text := range []string{spec + "broken: [", spec} {
		if err := cluster.ReplaceFile(f.specFile, []byte(text)); err != nil {
			return err
		}
		for _, w := range f.replicas {
			if err := w.WaitUntil(ctx, func() error {
				m, err := w.Metrics(ctx)
				if err == nil && m.Sum("watchwright_reload_success") != float64(loaded) {
					err = fmt.Errorf("watchwright_reload_success is not %d", loaded)
				}
				return err
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *fleet) expireWatches(ctx context.Context) error {
	defer f.proxy.HoldEvents(nil)()
	defer f.proxy.ExpireWatches(nil)
	return sleep(ctx, f.pause)
}
