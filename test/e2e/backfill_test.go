package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

const parentLabel = "e2e.test/parent"

// backfillSpec is for a Parent that owns ConfigMaps, which own Jobs.
func backfillSpec(handler string) string {
	return fmt.Sprintf(`
watches:
  - {name: parents, apiVersion: e2e.test/v1, kind: Parent, namespaces: [$NS], handlers: [%[1]s]}
  - name: configmaps
    apiVersion: v1
    kind: ConfigMap
    namespaces: [$NS]
    labelSelector: %[2]s
    owner: {apiVersion: e2e.test/v1, kind: Parent}
    backfill: {label: %[2]s}
    handlers: [%[1]s]
  - name: jobs
    apiVersion: batch/v1
    kind: Job
    namespaces: [$NS]
    labelSelector: %[2]s
    owner: {apiVersion: e2e.test/v1, kind: Parent, through: [{apiVersion: v1, kind: ConfigMap}]}
    backfill: {label: %[2]s}
    handlers: [%[1]s]`, handler, parentLabel)
}

func (r *recordedEngine) waitBackfill(watches ...string) {
	r.t.Helper()
	for _, name := range watches {
		r.until("backfill of "+name+" is done", func() bool { return r.Watch(name).Backfill == "Done" })
	}
}

func waitBackfillOf(t *testing.T, w *cluster.Watchwright) (m cluster.Metrics) {
	t.Helper()
	cluster.Must(t, w.WaitUntil(t.Context(), func() (err error) {
		if m, err = w.Metrics(t.Context()); err == nil && m.Sum("watchwright_backfill_complete") != 2 {
			err = fmt.Errorf("backfill is not complete: %v", m.Select("watchwright_backfill_objects_total"))
		}
		return err
	}))
	return m
}

// onlyLabelled waits for an object to get the label, and fails if anything else about it has changed.
func (r *recordedEngine) onlyLabelled(before *unstructured.Unstructured, value string) {
	r.t.Helper()
	r.until(before.GetName()+" is labelled "+value, func() bool { return r.get(before).GetLabels()[parentLabel] == value })
	want, got := before.DeepCopy(), r.get(before)
	cluster.Must(r.t, unstructured.SetNestedField(want.Object, value, "metadata", "labels", parentLabel))
	for _, obj := range []*unstructured.Unstructured{want, got} {
		obj.SetManagedFields(nil)
		obj.SetResourceVersion("")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("%s changed beyond its label (-want +got):\n%s", before.GetName(), diff)
	}
}

func (r *recordedEngine) untouched(objects ...*unstructured.Unstructured) {
	r.t.Helper()
	for _, obj := range objects {
		equal(r.t, "version of "+obj.GetName(), r.get(obj).GetResourceVersion(), obj.GetResourceVersion())
	}
}

func TestBackfillOfTwoHopsSurvivesAKill(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	parent := r.object("Parent", "top")
	var owned []*unstructured.Unstructured
	for i := range 5 {
		middle := r.object("ConfigMap", fmt.Sprint("middle-", i), ownedBy(parent),
			"labels: {users: own}", "annotations: {kubectl.kubernetes.io/last-applied-configuration: '{}'}")
		owned = append(owned, middle, r.object("Job", fmt.Sprint("job-", i), ownedBy(middle)))
	}
	stale := func(owner *unstructured.Unstructured) string {
		owner = owner.DeepCopy()
		owner.SetUID("an-earlier-one")
		return ownedBy(owner)
	}
	stranger, staleMiddle := r.object("ConfigMap", "stranger"), r.object("ConfigMap", "stale", stale(parent))
	others := []*unstructured.Unstructured{
		parent, stranger, staleMiddle,
		r.object("Job", "of-the-stranger", ownedBy(stranger)),
		r.object("Job", "stale-at-the-top", ownedBy(staleMiddle)),
		r.object("Job", "stale-in-the-middle", stale(owned[0])),
	}

	// Three patches pass, and the rest hang until the process is dead.
	r.proxy.Inject(cluster.Fault{Match: cluster.Writes, Times: 3})
	heal := r.proxy.Inject(cluster.Fault{Match: cluster.Writes, Delay: cluster.Patience})
	w := r.startBinary(backfillSpec("log"))
	r.until("three patches are done and a fourth is sent", func() bool {
		return r.proxy.Count(cluster.Writes) > 3 && r.proxy.Count(func(q cluster.Request) bool { return cluster.Writes(q) && q.Code != 0 }) == 3
	})
	w.Kill()
	heal()

	w = r.startBinary(backfillSpec("log"))
	metrics := waitBackfillOf(t, w)
	equal(t, "objects labelled after the kill", int(metrics.Sum("watchwright_backfill_objects_total", "result", "labelled")), len(owned)-3)
	contains(t, "the log", strings.ToLower(w.Log()), "backfill")
	for _, obj := range owned {
		r.onlyLabelled(obj, "top")
	}
	r.untouched(others...)
	r.noRequests(func(q cluster.Request) bool {
		return strings.Contains(q.Query.Get("labelSelector"), "!") && (q.Verb != "list" || !q.MetadataOnly || !q.Query.Has("limit"))
	})
}

func TestBackfillOfOneKindIsForbidden(t *testing.T) {
	t.Parallel()
	user, err := c.NewUser(t.Context(),
		cluster.Rule("e2e.test", "parents", "get", "list", "watch"),
		cluster.Rule("", "configmaps", "get", "list", "watch"),
		cluster.Rule("batch", "jobs", "get", "list", "watch", "patch"))
	cluster.Must(t, err)
	r := newRecordedEngineIn(t, c.Namespace(t), user.Config)
	middle := r.object("ConfigMap", "middle", ownedBy(r.object("Parent", "top")))
	job := r.object("Job", "job", ownedBy(middle))
	r.start(backfillSpec("first"))

	r.waitBackfill("jobs")
	r.onlyLabelled(job, "top")
	var status engine.WatchStatus
	r.until("the refusal is reported", func() bool { status = r.Watch("configmaps"); return status.Backfill == "Retrying" })
	contains(t, "the report", status.BackfillError, "patch", "configmaps")
	equal(t, "backfill_complete", r.Metrics().Sum("watchwright_backfill_complete", "watch", "configmaps"), 0)
	r.first.wait("top")

	cluster.Must(t, user.Grant(t.Context(), r.ns, cluster.Rule("", "configmaps", "patch")))
	r.waitBackfill("configmaps")
	r.onlyLabelled(middle, "top")
}

func TestChildGetsItsLabelBack(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	// The name does not fit a label.
	parent := r.object("Parent", strings.Repeat("long-", 20)+"name")
	value := engine.LabelValue(parent.GetName())
	middle := r.object("ConfigMap", "middle", ownedBy(parent))
	children := []*unstructured.Unstructured{middle, r.object("Job", "job", ownedBy(middle))}
	strip := func() {
		for _, child := range children {
			r.patch(child, `{"metadata":{"labels":{"`+parentLabel+`":null}}}`)
		}
	}
	check := func() {
		t.Helper()
		for _, child := range children {
			r.onlyLabelled(child, value)
		}
		r.waitBackfill("configmaps", "jobs")
		r.WaitObjects("configmaps", 1)
		r.WaitObjects("jobs", 1)
	}
	r.start(backfillSpec("first"))
	check()

	strip()
	check()

	r.Stop()
	strip()
	r.start(backfillSpec("first"))
	check()
}

func TestBackfillLeavesAReplacedObjectAlone(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	child := r.object("ConfigMap", "child", ownedBy(r.object("Parent", "top")))
	proceed := make(chan struct{})
	r.proxy.Inject(cluster.Fault{Match: cluster.Writes, Times: 1, Before: func(cluster.Request) { <-proceed }})
	r.start(backfillSpec("first"))
	r.until("the patch is on its way", func() bool { return r.proxy.Count(cluster.Writes) == 1 })

	r.remove(child)
	replacement := r.object("ConfigMap", "child")
	close(proceed)
	r.waitBackfill("configmaps")
	r.until("the replacement has been examined", func() bool {
		return r.proxy.Count(func(q cluster.Request) bool { return q.Verb == "get" && q.Name == "child" }) == 1
	})
	r.untouched(replacement)
}

func TestBackfillShortensPagesOfHeavyObjects(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.fill("heavy", 7, 0, 150<<10)
	// A first page of two shows their size as well as a whole one, which a busy machine takes long to make and send.
	r.proxy.Inject(cluster.Fault{
		Match:     func(q cluster.Request) bool { return q.Query.Get("limit") == "32" && !q.Query.Has("continue") },
		EditQuery: func(q url.Values) { q.Set("limit", "2") },
	})
	child := r.object("ConfigMap", "last", ownedBy(r.object("Parent", "top")))
	r.start(backfillSpec("first"))
	r.onlyLabelled(child, "top")
	pages := r.proxy.Requests(func(q cluster.Request) bool { return q.Query.Has("continue") })
	if len(pages) < 2 {
		t.Fatalf("later pages: %v", pages)
	}
	equal(t, "objects asked for after a page of 200 KiB each", pages[0].Query.Get("limit"), "5")
}

func TestBackfillRunsWhenAReloadTurnsItOn(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	child := r.object("ConfigMap", "child", ownedBy(r.object("Parent", "top")))
	r.run(strings.ReplaceAll(backfillSpec("first"), "backfill:", "#"))
	r.untouched(child)
	r.load(backfillSpec("first"))
	r.onlyLabelled(child, "top")
}
