package watchspecs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

var leaseKind = schema.GroupVersionKind{Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"}

func wantKstatus(t *testing.T, spec *unstructured.Unstructured, want status.Status) {
	t.Helper()
	if got, err := status.Compute(spec); err != nil || got.Status != want {
		t.Errorf("kstatus says %+v, %v; want %s", got, err, want)
	}
}

func TestTheManualsExample(t *testing.T) {
	a := newTeam(t)
	_, example, _ := strings.Cut(ReadFile(t, cluster.Path("docs/watchspecs.md")), "serviceAccountName: automations\n")
	example, _, _ = strings.Cut(strings.ReplaceAll(example, "team-a", "NS"), "```")
	a.original("a", "1")
	a.submit("copier", example)
	wantKstatus(t, a.Await("WatchSpec copier"), status.InProgressStatus)

	c := startController(a, engine.WatchSpecs{})
	a.awaitReady("copier", "Forbidden", "watch originals is Forbidden", "system:serviceaccount:NS:automations")
	ready := a.install("copier", example)
	wantKstatus(t, ready, status.CurrentStatus)
	a.Await("ConfigMap a-copy", Has("1", "data", "k"))
	ready = a.Await("WatchSpec copier", Has("2", "status", "objects"))
	if statusOf(ready).Bytes.Value() == 0 {
		t.Errorf("the status counts no bytes: %v", ready.Object["status"])
	}

	c.Stop()
	c = startController(a, engine.WatchSpecs{})
	c.awaitCaughtUp(a)
	a.Untouched(ready)
	for _, write := range c.proxy.Requests(cluster.Writes) {
		if !strings.HasPrefix(write.Resource, "selfsubject") && write.Name != "marker" {
			t.Errorf("a restart sent %s", write)
		}
	}
}

// awaitCaughtUp waits until the controller has been through a pass of its own over the team's WatchSpecs.
func (c controller) awaitCaughtUp(a team) {
	a.T.Helper()
	cluster.Eventually(a.T, func() error { return Equal("has reconciled", c.Metrics().Sum("watchwright_reconcile_total") > 0, true) })
	c.WaitIdle()
	a.submit("marker", "watches: []")
	a.awaitReady("marker", "Reconciled")
}

func TestABadEditKeepsTheLastGoodVersionAcrossARestart(t *testing.T) {
	a := newTeam(t)
	c := startController(a, engine.WatchSpecs{})
	a.install("copier", copier)

	for i, bad := range [][2]string{
		{strings.Replace(copier, "labelSelector", "labelSelectr", 1), "watches[0].labelSelectr: unknown field"},
		{strings.Replace(copier, "labelSelector: copy", "labelSelector: ", 1), "watches[0].labelSelector: has no value"},
		{strings.Replace(copier, "${object.data}", "${objec.data}", 1), "handlers[0].config.children.copy.object.data"},
	} {
		a.submit("copier", bad[0])
		wantKstatus(t, a.awaitReady("copier", "SpecRefused", bad[1], "Generation 1 is still running"), status.FailedStatus)
		a.original(fmt.Sprint("a", i), "1")
		a.Await(fmt.Sprintf("ConfigMap a%d-copy", i))
	}
	c.Stop()
	a.original("b", "1")
	startController(a, engine.WatchSpecs{})
	a.Await("ConfigMap b-copy")
	a.awaitReady("copier", "SpecRefused", "Generation 1 is still running")
	wantKstatus(t, a.install("copier", copier), status.CurrentStatus)
}

func TestStatusNamesWhatIsWrong(t *testing.T) {
	a := newTeam(t)
	startController(a, engine.WatchSpecs{})
	a.original("a", "1")
	a.grant(gauge)
	a.submit("copier", copier)
	a.awaitReady("copier", "MissingPermissions", "create configmaps")
	a.install("copier", copier)

	a.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: empty, labels: {copy: 'true'}}}")
	a.awaitReady("copier", "ObjectsFailing", "handler copy fails for 1 object", "NS/empty")
	a.Delete("ConfigMap empty")
	a.awaitReady("copier", "Reconciled")

	edited := strings.Replace(copier, "labelSelector: copy", "labelSelector: kopy", 1)
	a.submit("copier", edited)
	held := statusOf(a.awaitReady("copier", "DeletionsHeld", "1 deletion", "confirm: "))
	a.Alive("ConfigMap a-copy")
	var line string
	for _, c := range held.Conditions {
		if _, digest, found := strings.Cut(c.Message, "confirm: "); found {
			line = "\n    confirm: " + digest
		}
	}
	a.submit("copier", strings.Replace(edited, "type: template", "type: template"+line, 1))
	a.Gone("ConfigMap a-copy")
	a.awaitReady("copier", "Reconciled")
}

func TestARevokedPermissionEndsTheWatch(t *testing.T) {
	a := newTeam(t)
	c := startController(a, engine.WatchSpecs{Renewal: time.Second})
	a.original("a", "1")
	a.install("gauge", gauge)
	c.awaitSeries(a, "gauge", 1)

	cluster.Must(t, a.Cluster.Kube.RbacV1().RoleBindings(a.NS).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	a.awaitReady("gauge", "Forbidden")
	a.original("b", "unseen")
	cluster.Eventually(t, func() error { return Equal("open watches", c.proxy.OpenWatches(cluster.On("", "configmaps")), 0) })
	c.awaitSeries(a, "gauge", 0, "value", "unseen")

	a.install("gauge", gauge)
	c.awaitSeries(a, "gauge", 2)
}

func TestAStandbyTakesOver(t *testing.T) {
	a := newTeam(t)
	leader := startReplica(a, "first")
	leader.WaitLeading(true)
	standby := startReplica(a, "second")
	a.original("a", "1")
	a.install("copier", copier)
	standby.WaitObjects(a.NS+":copier:originals", 1)
	if writes := standby.proxy.Requests(cluster.Writes); len(writes) > 0 {
		t.Errorf("the standby sent %v", writes)
	}

	leader.Stop()
	a.original("b", "1")
	a.Await("ConfigMap b-copy")
	a.install("copier", strings.Replace(copier, "type: template", "type: template\n    workers: 2", 1))
}

func TestEachWatchSpecRunsInOneShard(t *testing.T) {
	teams := []team{newTeam(t), newTeam(t), newTeam(t), newTeam(t)}
	var shards []controller
	for index := range 2 {
		shards = append(shards, startController(teams[0], engine.WatchSpecs{}, func(o *engine.Options) { o.Shard = engine.Shard{Index: index, Count: 2} }))
	}
	for _, a := range teams {
		a.original("a", "1")
		a.install("copier", copier)
		a.Await("ConfigMap a-copy")
	}
	cluster.Must(t, Equal("WatchSpecs in both shards", len(shards[0].Status().WatchSpecs)+len(shards[1].Status().WatchSpecs), len(teams)))
}

func TestAFileWithAnAccountRunsAsThat(t *testing.T) {
	a := newTeam(t)
	a.original("a", "1")
	e := testengine.Start(t, a.document("copier", copier), engine.Options{Config: a.Cluster.Config, Registry: registry()})
	e.WaitState("originals", engine.Forbidden)
	a.grant(copier)
	a.Await("ConfigMap a-copy")
}
