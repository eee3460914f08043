package children_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

// It is not parallel: it takes the control plane away.
func TestChildrenAcrossScopesSurviveAControlPlaneRestart(t *testing.T) {
	r := NewKfDefScenario(t)
	r.Apply(Namespace("NS-other"))
	r.App("app", Widget, WidgetCRD, ClusterRole, ConfigMap("NS-other/far", "1"), ConfigMap("near", "1"))
	r.Serve()
	kfdef := r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
	role, far, w := r.Await("ClusterRole NS", NoOwner), r.Await("ConfigMap NS-other/far", NoOwner), r.Await("Widget w")
	cluster.Must(t, Equal("a neighbour has an owner reference", metav1.IsControlledBy(r.Await("ConfigMap near"), kfdef), true))

	r.RestartControlPlane()
	// The garbage collector has caught up once it has deleted this object, whose owner is in another namespace.
	r.Apply(ConfigMap("NS-other/bait, ownerReferences: [{apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, name: k, uid: "+string(kfdef.GetUID())+"}]", "1"))
	r.Gone("ConfigMap NS-other/bait")
	r.Untouched(role, far, w)

	r.Delete("ClusterRole NS")
	r.Await("ClusterRole NS", Replaces(role))
	r.Patch("ConfigMap NS-other/far", "data: {k: drifted}")
	r.Await("ConfigMap NS-other/far", Has("1", "data", "k"))
	r.Patch("Widget w", "spec: {size: 9}")
	r.Await("Widget w", Has("1", "spec", "size"))

	r.Delete("KfDef k")
	r.Gone("KfDef k", "ClusterRole NS", "ConfigMap NS-other/far", "ConfigMap near", "CustomResourceDefinition widgets.NS.test")
}

// scattered returns a KfDef's scenario with three children that only the finalizer can clean up.
func scattered(t *testing.T) (*KfDefScenario, []string) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("app", ClusterRole, ConfigMap("default/NS", "1"), ConfigMap("kube-public/NS", "1"))
	r.Serve()
	return r, []string{"ClusterRole NS", "ConfigMap default/NS", "ConfigMap kube-public/NS"}
}

func TestParentDeletedWhileDown(t *testing.T) {
	r, children := scattered(t)
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
	r.Stop()
	r.Delete("KfDef k")
	r.Alive(children...)
	r.Start()
	r.Gone(append(children, "KfDef k")...)
}

// Creating and deleting the parent takes eleven writes. Each in turn is the last that reaches the server, and its answer is lost.
func TestKillAtEveryWrite(t *testing.T) {
	t.Parallel()
	const creation, deletion = 7, 4
	for last := int32(1); last <= creation+deletion; last++ {
		t.Run(fmt.Sprint(last), func(t *testing.T) {
			r, children := scattered(t)
			var writes atomic.Int32
			isWrite := func(req cluster.Request) bool { return cluster.Writes(req) && req.Resource != "events" }
			removeFault := r.Proxy.Inject(cluster.Fault{Drop: true, Match: func(req cluster.Request) bool { return isWrite(req) && writes.Load() >= last }})
			r.Proxy.Inject(cluster.Fault{DropReply: true, Match: func(req cluster.Request) bool { return isWrite(req) && writes.Add(1) == last }})
			r.ApplyKfDef("k", "app")
			if last > creation {
				r.Await("KfDef k", Available)
				r.Delete("KfDef k")
			}
			cluster.Eventually(t, func() error { return Equal("writes", writes.Load(), last) })
			cluster.Eventually(t, func() error {
				return Equal("the reconcile has failed", r.Metrics().Sum("watchwright_reconcile_total", "result", "error") > 0, true)
			})
			r.Stop()
			removeFault()
			if last <= creation {
				r.Delete("KfDef k")
			}
			r.Start()
			r.Gone(append(children, "KfDef k")...)
		})
	}
}

func TestFinalizerOutlastsAFailedDelete(t *testing.T) {
	r, children := scattered(t)
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
	retry := make(chan struct{})
	r.Proxy.Inject(cluster.Fault{Match: cluster.On("delete", "clusterroles"), Times: 1, Status: http.StatusInternalServerError})
	r.Proxy.Inject(cluster.Fault{Match: cluster.On("delete", "clusterroles"), Before: func(cluster.Request) {
		select {
		case <-retry:
		case <-t.Context().Done():
		}
	}})
	r.Delete("KfDef k")
	r.Await("KfDef k", Is("Degraded", "RemoveFailed", "ClusterRole"))
	r.Gone(children[1:]...)
	r.Alive("ClusterRole NS")
	close(retry)
	r.Gone("KfDef k", "ClusterRole NS")
}

func TestParentInATerminatingNamespace(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.Apply(Namespace("NS-doomed"))
	r.App("doomed", ClusterRole, ConfigMap("a", "1"), ConfigMap("NS/from-doomed", "1"))
	r.App("healthy", ConfigMap("healthy", "1"))
	r.Run(r.SpecFor("NS, NS-doomed", "allowedRepos: [REPO], allowedNamespaces: [NS, NS-doomed]"), r.Cluster.Config)
	r.ApplyKfDef("k, namespace: NS-doomed", "doomed")
	r.Await("KfDef NS-doomed/k", Available)

	// The namespace refuses new objects at once, and deletes the KfDef only seconds later.
	r.Patch("ClusterRole NS", "metadata: {finalizers: [children.test/slow]}")
	r.Delete("Namespace NS-doomed")
	r.Delete("ConfigMap NS-doomed/a")
	r.ApplyKfDef("k", "healthy")
	healthy := r.Await("ConfigMap healthy")
	r.Await("KfDef NS-doomed/k", Is("Progressing", "Removing", "ClusterRole"))
	r.Delete("ConfigMap healthy")
	r.Await("ConfigMap healthy", Replaces(healthy))
	r.Await("KfDef k", Available)

	r.Patch("ClusterRole NS", "metadata: {finalizers: null}")
	r.Gone("KfDef NS-doomed/k", "ConfigMap from-doomed", "Namespace NS-doomed")
	r.Alive("ConfigMap healthy")
}

func TestChildDeletedBeforeItsWatchHasListed(t *testing.T) {
	r, _ := scattered(t)
	removeFault := r.Proxy.Inject(cluster.Fault{Status: http.StatusServiceUnavailable, Match: func(req cluster.Request) bool {
		return req.Resource == "clusterroles" && (req.Verb == "list" || req.Verb == "watch")
	}})
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
	role := r.Await("ClusterRole NS")
	r.Delete("ClusterRole NS")
	removeFault()
	r.Await("ClusterRole NS", Replaces(role))
}

func TestWhatIsNeverDeleted(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	const keep = ", annotations: {watchwright.dev/keep: 'true'}"
	existing := r.Apply(Namespace("NS-existing"))
	profiles := strings.NewReplacer("NS.test", "kubeflow.org", "widgets", "profiles", "Widget", "Profile").Replace(WidgetCRD)
	r.App("a", profiles, WidgetCRD, Namespace("NS-existing"), Namespace("NS-used"), Namespace("NS-holds-kept"), ClusterRole,
		ConfigMap("kept"+keep, "1"), ConfigMap("kept-later", "1"), ConfigMap("NS-holds-kept/kept"+keep, "1"), ConfigMap("NS-existing/goes", "1"))
	r.App("b", WidgetCRD, ConfigMap("NS-used/of-b", "1"))
	r.App("rival", ClusterRole)
	r.Serve()
	r.ApplyKfDef("a", "a")
	r.Await("KfDef a", Available)
	r.Await("ConfigMap kept", NoOwner)
	r.Patch("ConfigMap kept-later", "metadata: {annotations: {watchwright.dev/keep: 'true'}}")
	r.Await("ConfigMap kept-later", NoOwner)
	r.ApplyKfDef("b", "b")
	r.Await("KfDef b", Available)
	r.RestsAcrossRestart()

	role := r.Await("ClusterRole NS")
	r.ApplyKfDef("rival", "rival")
	r.Await("KfDef rival", Is("Degraded", "ApplyFailed", "not made for this parent"))
	r.Delete("KfDef rival")
	r.Gone("KfDef rival")
	r.Untouched(role)

	r.Delete("KfDef a")
	r.Gone("KfDef a", "ClusterRole NS", "ConfigMap NS-existing/goes")
	r.Untouched(existing)
	stay := []string{"CustomResourceDefinition profiles.kubeflow.org", "CustomResourceDefinition widgets.NS.test", "Namespace NS-used",
		"Namespace NS-holds-kept", "ConfigMap kept", "ConfigMap kept-later", "ConfigMap NS-holds-kept/kept"}
	r.Alive(append(stay, "ConfigMap NS-used/of-b")...)
	for _, what := range stay {
		r.Await(what, NoOwner, Has("<nil>", "metadata", "labels", "watchwright.dev/handler"))
	}

	// What was kept does not stand in the way of installing again.
	r.App("a", profiles, ConfigMap("kept"+keep, "1"))
	r.ApplyKfDef("a", "a")
	r.Await("KfDef a", Available)
}

func TestOrphanedChildrenStay(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("app", ConfigMap("a", "1"))
	r.Serve()
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
	// The garbage collector orphans only what it has seen, and it sees ConfigMaps in order.
	r.Apply(ConfigMap("bait, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: absent, uid: absent}]", "1"))
	r.Gone("ConfigMap bait")

	// The handler hears that the child has lost its reference before it hears why.
	release := r.Proxy.HoldEvents(cluster.On("watch", "kfdefs"))
	r.Proxy.Reset()
	client, name := r.Locate("KfDef k")
	cluster.Must(t, client.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	cluster.Eventually(t, func() error { return Equal("it has looked", r.Proxy.Count(cluster.On("get", "configmaps")) > 0, true) })
	r.Settle()
	r.Await("ConfigMap a", NoOwner)
	release()
	r.Gone("KfDef k")
	r.Alive("ConfigMap a")
}

func TestForgedMarksAuthoriseNothing(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("app", ConfigMap("default/NS-real", "1"), ConfigMap("default/NS-replaced", "1"), Namespace("NS-existing"), Namespace("NS-used"))
	r.App("other", ConfigMap("default/NS-of-other", "1"), ConfigMap("NS-used/a", "1"))
	existing := r.Apply(Namespace("NS-existing"))
	r.Serve()
	r.ApplyKfDef("k", "app")
	r.ApplyKfDef("other", "other")
	kfdef, _ := r.Await("KfDef k", Available), r.Await("KfDef other", Available)
	r.Stop()

	// Whoever can write other objects gives them every mark of a real child.
	genuine := r.Await("ConfigMap default/NS-real")
	disguise := func(text string) *unstructured.Unstructured {
		objects, err := cluster.Decode("---\n" + r.Fill(text))
		cluster.Must(t, err)
		objects[0].SetLabels(genuine.GetLabels())
		objects[0].SetAnnotations(genuine.GetAnnotations())
		cluster.Must(t, r.Cluster.ApplyObjects(t.Context(), "", objects[0]))
		return objects[0]
	}
	r.Delete("ConfigMap default/NS-replaced")
	copied, replaced := disguise(ConfigMap("default/NS-copy", "1")), disguise(ConfigMap("default/NS-replaced", "theirs"))

	// Whoever can write the parent enters other objects in its inventory, with their true UIDs.
	listed, guessed := r.Apply(ConfigMap("default/NS-listed", "1")), r.Apply(ConfigMap("default/NS-guessed", "1"))
	ofOther := r.Await("ConfigMap default/NS-of-other")
	forged := strings.Replace(kfdef.GetAnnotations()[r.InventoryKey()], `"children":{`, r.Fill(fmt.Sprintf(
		`"children":{"default/NS-listed":%q,"default/NS-guessed":"pending","default/NS-of-other":%q,`, listed.GetUID(), ofOther.GetUID())), 1)
	forged = strings.Replace(forged, `"shared"`, fmt.Sprintf("%q", existing.GetUID()), 1)
	// They also enter a child that must stay under other names that lead to it.
	used := r.Await("Namespace NS-used").GetUID()
	forged = strings.Replace(forged, `"kinds":[`, r.Fill(fmt.Sprintf(`"kinds":[`+
		`{"apiVersion":"v1","kind":"Namespace","resource":"namespaces","children":{"alias/NS-used":%q}},`+
		`{"apiVersion":"v1","kind":"namespaces","resource":"namespaces","children":{"NS-used":%q}},`, used, used)), 1)
	forge := fmt.Sprintf("metadata: {annotations: {%s: '%s'}}", r.InventoryKey(), forged)
	r.Patch("KfDef k", forge)
	r.Start()
	r.Await("KfDef k", Is("Degraded", "ApplyFailed", "-replaced: it exists and was not made for this parent"))
	r.Stop()

	r.Patch("KfDef k", forge)
	r.Delete("KfDef k")
	r.Start()
	r.Gone("KfDef k", "ConfigMap default/NS-real")
	r.Untouched(copied, replaced, listed, guessed, ofOther, existing)
	r.Alive("Namespace NS-used")
}

func TestLostAndUnreadableInventories(t *testing.T) {
	r, children := scattered(t)
	r.ApplyKfDef("k", "app")
	stored := r.Await("KfDef k", Available).GetAnnotations()[r.InventoryKey()]
	r.Patch("KfDef k", "metadata: {annotations: null, finalizers: null}") // As kubectl replace does.
	r.Await("KfDef k", Has(stored, "metadata", "annotations", r.InventoryKey()), Has("[children.watchwright.dev/"+r.NS+"]", "metadata", "finalizers"))

	r.Patch("KfDef k", `metadata: {annotations: {`+r.InventoryKey()+`: '{"version":2}'}}`)
	r.Warned("k", "InventoryUnreadable", "version 2")
	r.Proxy.Reset()
	r.Delete("KfDef k")
	for range 2 { // The first may have begun before the deletion.
		r.AfterReconcile(r.NS, func() { r.Patch("KfDef k", fmt.Sprintf("metadata: {labels: {poke: p%d}}", r.Passes())) })
	}
	r.WantWrites()
	r.Patch("KfDef k", "metadata: {annotations: null}")
	r.Gone(append(children, "KfDef k")...)
}

func TestAChildOfAnUnservedKindIsNotTakenForGone(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.Apply(WidgetCRD)
	r.App("app", strings.Replace(Widget, "name: w", "name: w, namespace: default", 1))
	r.Serve()
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
	r.Apply(strings.Replace(WidgetCRD, "served: true", "served: false", 1))
	cluster.Eventually(t, func() error {
		_, err := r.Cluster.Discover(schema.GroupVersionKind{Group: r.NS + ".test", Version: "v1", Kind: "Widget"})
		return Equal("unserved", apierrors.IsNotFound(err), true)
	})
	r.Delete("KfDef k")
	r.Await("KfDef k", Is("Degraded", "RemoveFailed", "not served"))

	// Any served version will do.
	r.Apply(strings.NewReplacer("served: true", "served: false", "versions: [",
		"versions: [{name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}, ").Replace(WidgetCRD))
	r.Gone("KfDef k")
	left, err := r.Cluster.Client(t, r.NS+".test/v2", "Widget", "default").List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	cluster.Must(t, Equal("Widgets left", len(left.Items), 0))
}
