package crcache_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/test/cluster"
)

const backfillScope = "labelSelector: owner, owner: {apiVersion: example.com/v1, kind: Widget}, backfill: {label: owner}"

var patches = cluster.On("patch", "configmaps")

// owner creates a Widget, and returns a function that makes its children.
func (r *rig) owner() (child func(name string) *corev1.ConfigMap) {
	owner := &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns, Name: "parent"}}
	r.create(owner)
	return func(name string) *corev1.ConfigMap {
		obj := r.configMap(name)
		obj.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, widgetVersion.WithKind("Widget"))}
		return obj
	}
}

func (r *rig) awaitLabel(name string) {
	r.t.Helper()
	waitFor(r.t, "the label on "+name, func() bool {
		obj := r.configMap(name)
		return admin.Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj) == nil && obj.Labels["owner"] == "parent"
	})
}

func (r *rig) noWritesForAWhile() {
	r.t.Helper()
	cluster.Consistently(r.t, 500*time.Millisecond, func() error {
		if writes := r.proxy.Requests(cluster.Writes); len(writes) > 0 {
			return fmt.Errorf("the cache wrote: %v", writes)
		}
		return nil
	})
}

func TestOwnedObjectsCauseEventsWithoutKnowingTheLabel(t *testing.T) {
	r := newRig(t).scope(backfillScope)
	child := r.owner()
	impostor := child("impostor")
	impostor.OwnerReferences[0].UID = "another"
	r.create(child("old"), impostor, r.configMap("stranger"))
	r.start()
	cluster.Must(t, r.List(t.Context(), &WidgetList{}))
	_, err := r.get("old")
	cluster.Must(t, err)
	r.noWritesForAWhile() // A standby reads, for its webhooks, but starts no controller.

	events := r.record()
	events.expect("added old:1")
	r.create(child("new"))
	events.expect("added new:1")
	r.patch("new", `{"data": {"v": "2"}}`)
	r.delete("new")
	events.expect("updated new:1>2", "deleted new:2")

	r.patch("old", `{"metadata": {"labels": null}}`)
	r.awaitLabel("old")
	for _, req := range r.proxy.Requests(cluster.Writes) {
		equal(t, "a write to "+req.Name, req.Name == "old" || req.Name == "new", true)
	}
	equal(t, "reads of the owner, which is cached, and of the impostor's", r.proxy.Count(cluster.On("get", "widgets")) <= 2, true)
}

func TestBackfillWaitsForElected(t *testing.T) {
	r := newRig(t).scope(backfillScope)
	elected := make(chan struct{})
	r.ours.Elected = func() <-chan struct{} { return elected }
	r.create(r.owner()("a"))
	events := r.start().record()
	r.noWritesForAWhile()
	close(elected)
	events.expect("added a:1")
}

func TestAnObjectDeletedBeforeItsLabelIsReported(t *testing.T) {
	r := newRig(t).scope(backfillScope)
	child := r.owner()
	r.create(child("first"))
	events := r.start().record()
	events.expect("added first:1")

	r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "configmaps"), Status: http.StatusForbidden})
	awaitPatch, release := r.block(patches)
	r.create(child("brief"))
	awaitPatch()
	r.delete("brief")
	release()
	equal(t, "the owner", events.expect("missing brief:").OwnerReferences[0].Name, "parent")
}

func TestBackfillOutlastsFailures(t *testing.T) {
	r := newRig(t).scope(backfillScope)
	child := r.owner()
	r.create(child("a"))
	r.proxy.Inject(cluster.Fault{Match: patches, Times: 2, Status: http.StatusForbidden})
	r.proxy.Inject(cluster.Fault{Match: cluster.On("list", "configmaps"), Times: 1, Status: http.StatusInternalServerError})
	events := r.start().record()
	events.expect("added a:1")

	unlabelled := func(req cluster.Request) bool { return watches(req) && req.MetadataOnly }
	waitFor(t, "the watch on unlabelled objects", func() bool { return r.proxy.OpenWatches(unlabelled) == 1 })
	release := r.proxy.HoldEvents(unlabelled)
	r.create(child("in-the-gap"))
	r.proxy.ExpireWatches(unlabelled)
	release()
	events.expect("added in-the-gap:1")
}

func TestBackfillBacksOffFromAControllerThatRemovesTheLabel(t *testing.T) {
	r := newRig(t).scope(backfillScope)
	r.create(r.owner()("a"))
	r.start().record()
	for range 4 {
		r.awaitLabel("a")
		r.patch("a", `{"metadata": {"labels": null}}`)
	}
	r.awaitLabel("a")
	// The delays are lower bounds, so a slow machine cannot fail this.
	all := r.proxy.Requests(patches)
	if took := all[len(all)-1].Time.Sub(all[0].Time); took < 700*time.Millisecond {
		t.Errorf("five labels took only %s", took)
	}
}

func TestBackfillStaysWithinTheManagersOptions(t *testing.T) {
	elsewhere := newSerialRig(t)
	r := newRig(t).scope(backfillScope)
	elsewhere.create(elsewhere.owner()("a"))
	r.create(r.owner()("a"))
	r.start().record().expect("added a:1")
	for _, req := range r.proxy.Requests(cluster.On("", "configmaps")) {
		equal(t, "the namespace of "+req.String(), req.Namespace, r.ns)
	}
}

func TestBackfillFollowsANamespaceSelector(t *testing.T) {
	r := newRig(t)
	r.options.DefaultNamespaces = nil
	child := r.owner()
	r.create(child("old"))
	events := r.scope(backfillScope + ", namespaceSelector: cached=" + r.ns).start().record()
	r.noWritesForAWhile()
	r.labelNamespace(`"` + r.ns + `"`)
	events.expect("added old:1")
	r.create(child("new"))
	events.expect("added new:1")
}

func TestALateDeleteDoesNotFollowASuccessor(t *testing.T) {
	r := newRig(t).scope(backfillScope)
	child := r.owner()
	awaitPatch, release := r.block(patches)
	r.create(child("a"))
	events := r.start().record()
	awaitPatch()
	r.delete("a")
	r.create(child("a"))
	events.expect("added a:1")
	r.proxy.Reset()
	release()
	waitFor(t, "the check that the first is gone", func() bool { return r.liveReads() > 0 })
	events.noEventsForAWhile()
}

func TestBackfillExaminesAChangedObjectAgain(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ change, label string }{
		"orphaned": {`{"metadata": {"ownerReferences": null}}`, ""},
		"labelled": {`{"metadata": {"labels": {"owner": "another"}}}`, "another"},
		"edited":   {`{"data": {"v": "2"}}`, "parent"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).scope(backfillScope)
			// Only reading again can tell the labeller of the change.
			r.proxy.HoldEvents(func(req cluster.Request) bool { return watches(req) && req.MetadataOnly })
			awaitPatch, release := r.block(patches)
			obj := r.owner()("a")
			r.create(obj)
			r.start().record()
			awaitPatch()
			r.patch("a", test.change)
			release()
			waitFor(t, "the conflict", func() bool { return r.proxy.Requests(patches)[0].Code == http.StatusConflict })
			if test.label == "parent" {
				r.awaitLabel("a")
			}
			r.proxy.Reset()
			r.noWritesForAWhile()
			cluster.Must(t, admin.Get(t.Context(), client.ObjectKeyFromObject(obj), obj))
			equal(t, "the label", obj.Labels["owner"], test.label)
		})
	}
}
