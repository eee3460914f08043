package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// replica returns an engine that stands for election in the namespace.
func replica(t *testing.T, namespace, identity string, lease time.Duration) *recordedEngine {
	t.Helper()
	r := newRecordedEngineIn(t, namespace, c.Config)
	r.options.LeaderElection = testengine.Election(namespace, identity, lease)
	return r
}

func TestWarmStandbyTakesOverAtOnce(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	// The Lease outlasts the test, so only a handover can move it.
	leader, standby := replica(t, ns, "leader", time.Hour), replica(t, ns, "standby", time.Hour)
	parent := leader.object("Parent", "top")
	leader.start(backfillSpec("first"))
	leader.waitBackfill("configmaps", "jobs")
	leader.first.wait("top")

	child := leader.object("ConfigMap", "unlabelled", ownedBy(parent))
	standby.start(backfillSpec("first"))
	for _, watch := range []string{"parents", "configmaps", "jobs"} {
		standby.WaitState(watch, engine.Synced)
	}
	cluster.Must(t, standby.Ready())
	equal(t, "the standby's leader metric", standby.Metrics().Sum("watchwright_leader"), 0)
	if err := standby.first.client().Create(t.Context(), standby.configMap("refused", ""), engine.WriteOptions{}); err == nil {
		t.Error("a standby could write")
	}
	standby.noRequests(func(q cluster.Request) bool { return cluster.Writes(q) && q.Resource != "leases" })
	equal(t, "runs on the standby", standby.first.count("top"), 0)

	standby.proxy.Reset()
	leader.Stop()
	standby.first.wait("top")
	standby.onlyLabelled(child, "top")
	equal(t, "the new leader's metric", standby.Metrics().Sum("watchwright_leader"), 1)
	standby.noRequests(listsOf("parents"))
}

func TestHandoverSurvivesFailedRequests(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"get", "update"} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			ns := c.Namespace(t)
			leader, standby := replica(t, ns, "leader", time.Hour), replica(t, ns, "standby", time.Hour)
			leader.options.LeaderElection.RetryPeriod = 10 * time.Minute // No renewal uses up the faults.
			for _, r := range []*recordedEngine{leader, standby} {
				r.start(`
watches:
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [first]}`)
				leader.WaitLeading(true)
			}
			leader.proxy.Inject(cluster.Fault{Match: cluster.On(verb, "leases"), Times: 2, Status: http.StatusInternalServerError})
			leader.Stop()
			standby.WaitLeading(true)
		})
	}
}

// A candidate can have its name in the Lease without leading. That must not keep the others out.
func TestHalfTakenLeaseIsGivenBack(t *testing.T) {
	t.Parallel()
	// The Lease and the pause between attempts both outlast the test.
	candidate := func(t *testing.T) *recordedEngine {
		r := replica(t, c.Namespace(t), "candidate", time.Hour)
		r.options.LeaderElection.RetryPeriod = 10 * time.Minute
		return r
	}
	waitTaken := func(r *recordedEngine) {
		r.until("the Lease is taken", func() bool {
			_, err := c.Kube.CoordinationV1().Leases(r.ns).Get(r.t.Context(), "lease", metav1.GetOptions{})
			return err == nil
		})
	}
	nextLeads := func(t *testing.T, namespace string) {
		next := replica(t, namespace, "next", time.Hour)
		next.start(configMapsSpec)
		next.WaitLeading(true)
	}

	t.Run("the reply is lost", func(t *testing.T) {
		t.Parallel()
		r := candidate(t)
		r.proxy.Inject(cluster.Fault{Match: cluster.On("create", "leases"), DropReply: true})
		r.start(configMapsSpec)
		waitTaken(r)
		r.Stop()
		nextLeads(t, r.ns)
	})
	t.Run("the check for other shard counts fails", func(t *testing.T) {
		t.Parallel()
		r := candidate(t)
		lists := 0 // used only under the proxy's lock
		r.proxy.Inject(cluster.Fault{Status: http.StatusInternalServerError, Match: func(q cluster.Request) bool {
			if !cluster.On("list", "leases")(q) {
				return false
			}
			lists++
			return lists == 2
		}})
		r.proxy.Inject(cluster.Fault{Match: cluster.On("update", "leases"), Times: 2, Status: http.StatusInternalServerError})
		r.start(configMapsSpec)
		waitTaken(r)
		nextLeads(t, r.ns)
	})
}

func TestLeaderThatLosesItsLeaseStopsWriting(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	old, next := replica(t, ns, "old", 6*time.Second), replica(t, ns, "next", 6*time.Second)
	old.object("ConfigMap", "a")
	// This handler pays no heed to its context, so the client has to stop it.
	for _, r := range []*recordedEngine{old, next} {
		r.register("writer", func(ctx context.Context, s engine.Setup, key engine.Key) error {
			for t.Context().Err() == nil {
				_ = s.Client.Patch(context.WithoutCancel(ctx), s.Ref(key), types.MergePatchType, []byte(`{}`), engine.WriteOptions{})
				time.Sleep(50 * time.Millisecond)
			}
			return nil
		})
		r.start(`
watches:
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [writer, first]}`)
		old.first.wait("a")
	}
	patches := cluster.On("patch", "configmaps")
	old.until("the leader writes", func() bool { return old.proxy.Count(patches) > 0 })

	heal := old.proxy.Inject(cluster.Fault{Match: cluster.On("", "leases"), Delay: cluster.Patience, Status: http.StatusServiceUnavailable})
	next.until("the next leader writes", func() bool { return next.proxy.Count(patches) > 5 })
	equal(t, "the old leader leads", old.Status().Leading, false)
	before := old.proxy.Requests(patches)
	if last, first := before[len(before)-1].Time, next.proxy.Requests(patches)[0].Time; last.After(first) {
		t.Errorf("the old leader wrote %s after the next had begun", last.Sub(first))
	}

	// It stays a candidate, and catches up on what it missed.
	heal()
	next.proxy.Inject(cluster.Fault{Match: cluster.On("", "leases"), Status: http.StatusServiceUnavailable})
	old.object("ConfigMap", "missed")
	old.first.wait("missed")
}

func TestShardsSplitNamespaces(t *testing.T) {
	t.Parallel()
	const shards, teams = 4, 100
	ns := c.Namespace(t)
	var objects string
	for i := range teams {
		objects += fmt.Sprintf(`
---
{apiVersion: v1, kind: Namespace, metadata: {name: team-%02[1]d, labels: {sharded: %[2]s}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: team-%02[1]d, labels: {sharded: %[2]s}}}`, i, ns)
	}
	c.MustApply(t, "", objects)

	var rigs []*recordedEngine
	for i := range shards {
		r := replica(t, ns, "only", time.Hour)
		r.options.Shard = engine.Shard{Index: i, Count: shards}
		r.start(`
watches:
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, labelSelector: sharded=$NS, handlers: [first]}
  - {name: namespaces, apiVersion: v1, kind: Namespace, labelSelector: sharded=$NS, handlers: [second]}`)
		rigs = append(rigs, r)
	}
	var handled []string
	for i, r := range rigs {
		r.WaitLeading(true)
		r.WaitIdle()
		cached := r.Watch("configmaps").Objects
		if cached < 15 || cached > 35 {
			t.Errorf("shard %d has %d of %d namespaces", i, cached, teams)
		}
		r.until("its part is handled", func() bool { return r.first.count("a") >= cached })
		_, keys := r.first.all()
		for _, key := range keys {
			handled = append(handled, key.Namespace)
		}
		equal(t, "cluster-scoped objects cached", r.Watch("namespaces").Objects, teams)
		if i == 0 {
			r.second.wait("team-00", "team-99")
		} else if runs, _ := r.second.all(); len(runs) > 0 {
			t.Errorf("shard %d handled cluster-scoped objects: %v", i, runs)
		}
	}
	equal(t, "runs", len(handled), teams)
	slices.Sort(handled)
	equal(t, "namespaces handled", len(slices.Compact(handled)), teams)

	// What another shard holds is read from the server, never taken for absent.
	equal(t, "objects in a shard's list", len(strings.Fields(rigs[1].names(engine.Query{Kind: configMaps, LabelSelector: "sharded=" + ns}))), teams)
	_, keys := rigs[0].first.all()
	_, err := rigs[1].first.client().GetMetadata(t.Context(), engine.Ref{Kind: configMaps, Namespace: keys[0].Namespace, Name: "a"})
	cluster.Must(t, err)
}

func TestShardWaitsForLeasesOfAnotherCount(t *testing.T) {
	t.Parallel()
	for name, shard := range map[string]engine.Shard{"unsharded": {}, "two shards": {Index: 1, Count: 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := c.Namespace(t)
			old, next := replica(t, ns, "old", time.Hour), replica(t, ns, "next", time.Hour)
			old.options.Shard, next.options.Shard = shard, engine.Shard{Index: 0, Count: 3}
			old.start(configMapsSpec)
			old.WaitLeading(true)
			next.start(configMapsSpec)
			next.until("it has tried a few times", func() bool { return next.proxy.Count(cluster.On("list", "leases")) >= 3 })
			equal(t, "leading beside the other count", next.Status().Leading, false)
			old.Stop()
			next.WaitLeading(true)
		})
	}
}
