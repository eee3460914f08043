package e2e

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// hangForTheTest ignores every context of the engine. Its name is looked for in stacks.
func hangForTheTest(t *testing.T) { <-t.Context().Done() }

func TestAStalledReconcileIsReportedAndDoesNotHoldUpShutdown(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.register("bad", func(_ context.Context, _ engine.Setup, key engine.Key) error {
		if key.Name == "stuck" {
			hangForTheTest(t)
		}
		return nil
	})
	r.object("ConfigMap", "stuck")
	r.start(failingHandlerSpec)
	r.until("the stack is logged", func() bool { return strings.Contains(r.Log(), "hangForTheTest") })
	for line := range strings.Lines(r.Log()) {
		if strings.Contains(line, "hangForTheTest") {
			contains(t, "the report", line, "level=ERROR", "handler=bad", r.ns+"/stuck")
		}
	}
	r.object("ConfigMap", "next")
	r.until("the one worker is free", func() bool { return r.reconciles("bad", "success") == 1 })
	r.Stop()
}

func TestASlowReloadBlocksNeitherProbesNorShutdown(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	var building atomic.Bool
	r.options.Registry.Register("slow", func(engine.Setup) (engine.Handler, error) {
		building.Store(true)
		hangForTheTest(t)
		return nil, errors.New("the test is over")
	})
	r.run(configMapsSpec)
	r.WriteSpec("watches: [{name: s, apiVersion: v1, kind: Secret, handlers: [slow]}]")
	r.until("the factory is called", building.Load)

	answered := make(chan error, 1)
	go func() {
		err := r.Ready()
		if len(r.Status().Watches) != 1 {
			err = errors.New("the last good spec is not in effect")
		}
		r.Stop()
		answered <- err
	}()
	select {
	case err := <-answered:
		cluster.Must(t, err)
	case <-time.After(20 * time.Second): // Less than the limit on a load, which would end the wait too.
		t.Fatal("Ready, Status or Run waits for the reload")
	}
}

// lingering is a handler whose background work takes a while to stop.
type lingering struct {
	engine.HandlerFunc
	run func(context.Context)
}

func (h lingering) Run(ctx context.Context) error {
	h.run(ctx)
	return nil
}

func (r *recordedEngine) registerRunner(run func(context.Context)) {
	r.options.Registry.Register("runner", func(s engine.Setup) (engine.Handler, error) {
		var config struct {
			Tag int `json:"tag"`
		}
		return lingering{func(context.Context, engine.Key) (engine.Result, error) { return engine.Result{}, nil }, run}, s.DecodeConfig(&config)
	})
}

const runnerSpec = "watches: [{name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [runner]}]\n"

func TestTwoRunsOfAHandlerNeverOverlap(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	var started, running atomic.Int32
	leader, standby := replica(t, ns, "leader", time.Hour), replica(t, ns, "standby", time.Hour)
	for _, r := range []*recordedEngine{leader, standby} {
		r.registerRunner(func(ctx context.Context) {
			if started.Add(1); running.Add(1) > 1 {
				t.Error("Run was called while another was still running")
			}
			<-ctx.Done()
			time.Sleep(time.Second) // The cleanup that the next Run must not overlap.
			running.Add(-1)
		})
		r.start(runnerSpec)
		r.until("the leader runs", func() bool { return started.Load() == 1 })
	}
	leader.load(runnerSpec + "handlers: [{name: runner, config: {tag: 2}}]")
	leader.until("the new instance runs", func() bool { return started.Load() == 2 })
	leader.Stop()
	standby.until("the standby runs", func() bool { return started.Load() == 3 })
}

func TestTheLeaseIsLeftToExpireWhileARunGoesOn(t *testing.T) {
	t.Parallel()
	r := replica(t, c.Namespace(t), "leader", time.Hour)
	var started atomic.Bool
	r.registerRunner(func(context.Context) {
		started.Store(true)
		hangForTheTest(t)
	})
	r.start(runnerSpec)
	r.until("the leader runs", started.Load)
	r.Stop()
	contains(t, "the log", r.Log(), "hangForTheTest")
	lease, err := c.Kube.CoordinationV1().Leases(r.ns).Get(t.Context(), "lease", metav1.GetOptions{})
	cluster.Must(t, err)
	equal(t, "the holder", *lease.Spec.HolderIdentity, "leader")
}

func TestAStandbyKeepsNoKeys(t *testing.T) {
	t.Parallel()
	r := replica(t, c.Namespace(t), "only", 4*time.Second)
	var deposed atomic.Bool
	var stale atomic.Int32
	r.register("bad", func(_ context.Context, _ engine.Setup, key engine.Key) error {
		if deposed.Load() && key.Name == "doomed" {
			stale.Add(1)
		}
		return errors.New("always fails")
	})
	doomed := r.object("ConfigMap", "doomed")
	r.start(failingHandlerSpec)
	r.until("the key is in backoff", func() bool { return r.reconciles("bad", "error") > 0 })
	r.WhileDeposed(r.proxy, func() {
		r.remove(doomed)
		r.WaitObjects("configmaps", 0)
		r.WaitNothingDue(time.Hour) // The standby holds no key and no timer.
		deposed.Store(true)
	})
	r.object("ConfigMap", "later")
	r.first.wait("later")
	equal(t, "reconciles of the deleted key", stale.Load(), 0)
}

func TestReplicasThatDisagreeOnTheShardCountSaySo(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	whole, half := replica(t, ns, "whole", time.Hour), replica(t, ns, "half", time.Hour)
	half.options.Shard = engine.Shard{Index: 0, Count: 2}
	whole.start(configMapsSpec)
	whole.WaitLeading(true)
	half.start(configMapsSpec)
	half.until("the conflict shows", func() bool { return half.Metrics().Sum("watchwright_shard_conflict") == 1 })
	equal(t, "the shard counts", whole.Metrics().Sum("watchwright_shard_count")+half.Metrics().Sum("watchwright_shard_count"), 3)
	whole.Stop()
	half.WaitLeading(true)
	equal(t, "the conflict after the other has stopped", half.Metrics().Sum("watchwright_shard_conflict"), 0)
}
