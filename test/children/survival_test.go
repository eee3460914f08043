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

	"github.com/watchwright/watchwright/test/cluster"
)

// It is not parallel: it takes the control plane away.
func TestChildrenAcrossScopesSurviveAControlPlaneRestart(t *testing.T) {
	r := newKfdefRig(t)
	r.apply(namespace("NS-other"))
	r.app("app", widget, widgetCRD, clusterRole, configMap("NS-other/far", "1"), configMap("near", "1"))
	r.serve()
	kfdef := r.kfdef("k", "app")
	r.await("KfDef k", available)
	role, far, w := r.await("ClusterRole NS", noOwner), r.await("ConfigMap NS-other/far", noOwner), r.await("Widget w")
	cluster.Must(t, equal("a neighbour has an owner reference", metav1.IsControlledBy(r.await("ConfigMap near"), kfdef), true))

	controllerManager.Kill()
	cluster.Must(t, c.RestartAPIServer(t.Context()))
	cluster.Must(t, startControllerManager(t.Context()))
	// The garbage collector has caught up once it has deleted this object, whose owner is in another namespace.
	r.apply(configMap("NS-other/bait, ownerReferences: [{apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, name: k, uid: "+string(kfdef.GetUID())+"}]", "1"))
	r.gone("ConfigMap NS-other/bait")
	r.untouched(role, far, w)

	r.delete("ClusterRole NS")
	r.await("ClusterRole NS", replaces(role))
	r.patch("ConfigMap NS-other/far", "data: {k: drifted}")
	r.await("ConfigMap NS-other/far", has("1", "data", "k"))
	r.patch("Widget w", "spec: {size: 9}")
	r.await("Widget w", has("1", "spec", "size"))

	r.delete("KfDef k")
	r.gone("KfDef k", "ClusterRole NS", "ConfigMap NS-other/far", "ConfigMap near", "CustomResourceDefinition widgets.NS.test")
}

// scattered returns a KfDef's rig with three children that only the finalizer can clean up.
func scattered(t *testing.T) (*kfdefRig, []string) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("app", clusterRole, configMap("default/NS", "1"), configMap("kube-public/NS", "1"))
	r.serve()
	return r, []string{"ClusterRole NS", "ConfigMap default/NS", "ConfigMap kube-public/NS"}
}

func TestParentDeletedWhileDown(t *testing.T) {
	r, children := scattered(t)
	r.kfdef("k", "app")
	r.await("KfDef k", available)
	r.Stop()
	r.delete("KfDef k")
	r.alive(children...)
	r.start()
	r.gone(append(children, "KfDef k")...)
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
			removeFault := r.proxy.Inject(cluster.Fault{Drop: true, Match: func(req cluster.Request) bool { return isWrite(req) && writes.Load() >= last }})
			r.proxy.Inject(cluster.Fault{DropReply: true, Match: func(req cluster.Request) bool { return isWrite(req) && writes.Add(1) == last }})
			r.kfdef("k", "app")
			if last > creation {
				r.await("KfDef k", available)
				r.delete("KfDef k")
			}
			cluster.Eventually(t, func() error { return equal("writes", writes.Load(), last) })
			cluster.Eventually(t, func() error {
				return equal("the reconcile has failed", r.Metrics().Sum("watchwright_reconcile_total", "result", "error") > 0, true)
			})
			r.Stop()
			removeFault()
			if last <= creation {
				r.delete("KfDef k")
			}
			r.start()
			r.gone(append(children, "KfDef k")...)
		})
	}
}

func TestFinalizerOutlastsAFailedDelete(t *testing.T) {
	r, children := scattered(t)
	r.kfdef("k", "app")
	r.await("KfDef k", available)
	retry := make(chan struct{})
	r.proxy.Inject(cluster.Fault{Match: cluster.On("delete", "clusterroles"), Times: 1, Status: http.StatusInternalServerError})
	r.proxy.Inject(cluster.Fault{Match: cluster.On("delete", "clusterroles"), Before: func(cluster.Request) {
		select {
		case <-retry:
		case <-t.Context().Done():
		}
	}})
	r.delete("KfDef k")
	r.await("KfDef k", is("Degraded", "RemoveFailed", "ClusterRole"))
	r.gone(children[1:]...)
	r.alive("ClusterRole NS")
	close(retry)
	r.gone("KfDef k", "ClusterRole NS")
}

func TestParentInATerminatingNamespace(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.apply(namespace("NS-doomed"))
	r.app("doomed", clusterRole, configMap("a", "1"), configMap("NS/from-doomed", "1"))
	r.app("healthy", configMap("healthy", "1"))
	r.run(r.specFor("NS, NS-doomed", "allowedRepos: [REPO], allowedNamespaces: [NS, NS-doomed]"), c.Config)
	r.kfdef("k, namespace: NS-doomed", "doomed")
	r.await("KfDef NS-doomed/k", available)

	// The namespace refuses new objects at once, and deletes the KfDef only seconds later.
	r.patch("ClusterRole NS", "metadata: {finalizers: [children.test/slow]}")
	r.delete("Namespace NS-doomed")
	r.delete("ConfigMap NS-doomed/a")
	r.kfdef("k", "healthy")
	healthy := r.await("ConfigMap healthy")
	r.await("KfDef NS-doomed/k", is("Progressing", "Removing", "ClusterRole"))
	r.delete("ConfigMap healthy")
	r.await("ConfigMap healthy", replaces(healthy))
	r.await("KfDef k", available)

	r.patch("ClusterRole NS", "metadata: {finalizers: null}")
	r.gone("KfDef NS-doomed/k", "ConfigMap from-doomed", "Namespace NS-doomed")
	r.alive("ConfigMap healthy")
}

func TestChildDeletedBeforeItsWatchHasListed(t *testing.T) {
	r, _ := scattered(t)
	removeFault := r.proxy.Inject(cluster.Fault{Status: http.StatusServiceUnavailable, Match: func(req cluster.Request) bool {
		return req.Resource == "clusterroles" && (req.Verb == "list" || req.Verb == "watch")
	}})
	r.kfdef("k", "app")
	r.await("KfDef k", available)
	role := r.await("ClusterRole NS")
	r.delete("ClusterRole NS")
	removeFault()
	r.await("ClusterRole NS", replaces(role))
}

func TestWhatIsNeverDeleted(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	const keep = ", annotations: {watchwright.dev/keep: 'true'}"
	existing := r.apply(namespace("NS-existing"))
	profiles := strings.NewReplacer("NS.test", "kubeflow.org", "widgets", "profiles", "Widget", "Profile").Replace(widgetCRD)
	r.app("a", profiles, widgetCRD, namespace("NS-existing"), namespace("NS-used"), namespace("NS-holds-kept"), clusterRole,
		configMap("kept"+keep, "1"), configMap("kept-later", "1"), configMap("NS-holds-kept/kept"+keep, "1"), configMap("NS-existing/goes", "1"))
	r.app("b", widgetCRD, configMap("NS-used/of-b", "1"))
	r.app("rival", clusterRole)
	r.serve()
	r.kfdef("a", "a")
	r.await("KfDef a", available)
	r.await("ConfigMap kept", noOwner)
	r.patch("ConfigMap kept-later", "metadata: {annotations: {watchwright.dev/keep: 'true'}}")
	r.await("ConfigMap kept-later", noOwner)
	r.kfdef("b", "b")
	r.await("KfDef b", available)
	r.restsAcrossRestart()

	role := r.await("ClusterRole NS")
	r.kfdef("rival", "rival")
	r.await("KfDef rival", is("Degraded", "ApplyFailed", "not made for this parent"))
	r.delete("KfDef rival")
	r.gone("KfDef rival")
	r.untouched(role)

	r.delete("KfDef a")
	r.gone("KfDef a", "ClusterRole NS", "ConfigMap NS-existing/goes")
	r.untouched(existing)
	stay := []string{"CustomResourceDefinition profiles.kubeflow.org", "CustomResourceDefinition widgets.NS.test", "Namespace NS-used",
		"Namespace NS-holds-kept", "ConfigMap kept", "ConfigMap kept-later", "ConfigMap NS-holds-kept/kept"}
	r.alive(append(stay, "ConfigMap NS-used/of-b")...)
	for _, what := range stay {
		r.await(what, noOwner, has("<nil>", "metadata", "labels", "watchwright.dev/handler"))
	}

	// What was kept does not stand in the way of installing again.
	r.app("a", profiles, configMap("kept"+keep, "1"))
	r.kfdef("a", "a")
	r.await("KfDef a", available)
}

func TestOrphanedChildrenStay(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("app", configMap("a", "1"))
	r.serve()
	r.kfdef("k", "app")
	r.await("KfDef k", available)
	// The garbage collector orphans only what it has seen, and it sees ConfigMaps in order.
	r.apply(configMap("bait, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: absent, uid: absent}]", "1"))
	r.gone("ConfigMap bait")

	// The handler hears that the child has lost its reference before it hears why.
	release := r.proxy.HoldEvents(cluster.On("watch", "kfdefs"))
	r.proxy.Reset()
	client, name := r.locate("KfDef k")
	cluster.Must(t, client.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	cluster.Eventually(t, func() error { return equal("it has looked", r.proxy.Count(cluster.On("get", "configmaps")) > 0, true) })
	r.settle()
	r.await("ConfigMap a", noOwner)
	release()
	r.gone("KfDef k")
	r.alive("ConfigMap a")
}

func (r *rig) inventoryKey() string { return "inventory.watchwright.dev/" + r.ns }

func TestForgedMarksAuthoriseNothing(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("app", configMap("default/NS-real", "1"), configMap("default/NS-replaced", "1"), namespace("NS-existing"), namespace("NS-used"))
	r.app("other", configMap("default/NS-of-other", "1"), configMap("NS-used/a", "1"))
	existing := r.apply(namespace("NS-existing"))
	r.serve()
	r.kfdef("k", "app")
	r.kfdef("other", "other")
	kfdef, _ := r.await("KfDef k", available), r.await("KfDef other", available)
	r.Stop()

	// Whoever can write other objects gives them every mark of a real child.
	genuine := r.await("ConfigMap default/NS-real")
	disguise := func(text string) *unstructured.Unstructured {
		objects, err := cluster.Decode("---\n" + r.fill(text))
		cluster.Must(t, err)
		objects[0].SetLabels(genuine.GetLabels())
		objects[0].SetAnnotations(genuine.GetAnnotations())
		cluster.Must(t, c.ApplyObjects(t.Context(), "", objects[0]))
		return objects[0]
	}
	r.delete("ConfigMap default/NS-replaced")
	copied, replaced := disguise(configMap("default/NS-copy", "1")), disguise(configMap("default/NS-replaced", "theirs"))

	// Whoever can write the parent enters other objects in its inventory, with their true UIDs.
	listed, guessed := r.apply(configMap("default/NS-listed", "1")), r.apply(configMap("default/NS-guessed", "1"))
	ofOther := r.await("ConfigMap default/NS-of-other")
	forged := strings.Replace(kfdef.GetAnnotations()[r.inventoryKey()], `"children":{`, r.fill(fmt.Sprintf(
		`"children":{"default/NS-listed":%q,"default/NS-guessed":"pending","default/NS-of-other":%q,`, listed.GetUID(), ofOther.GetUID())), 1)
	forged = strings.Replace(forged, `"shared"`, fmt.Sprintf("%q", existing.GetUID()), 1)
	// They also enter a child that must stay under other names that lead to it.
	used := r.await("Namespace NS-used").GetUID()
	forged = strings.Replace(forged, `"kinds":[`, r.fill(fmt.Sprintf(`"kinds":[`+
		`{"apiVersion":"v1","kind":"Namespace","resource":"namespaces","children":{"alias/NS-used":%q}},`+
		`{"apiVersion":"v1","kind":"namespaces","resource":"namespaces","children":{"NS-used":%q}},`, used, used)), 1)
	forge := fmt.Sprintf("metadata: {annotations: {%s: '%s'}}", r.inventoryKey(), forged)
	r.patch("KfDef k", forge)
	r.start()
	r.await("KfDef k", is("Degraded", "ApplyFailed", "-replaced: it exists and was not made for this parent"))
	r.Stop()

	r.patch("KfDef k", forge)
	r.delete("KfDef k")
	r.start()
	r.gone("KfDef k", "ConfigMap default/NS-real")
	r.untouched(copied, replaced, listed, guessed, ofOther, existing)
	r.alive("Namespace NS-used")
}

func TestLostAndUnreadableInventories(t *testing.T) {
	r, children := scattered(t)
	r.kfdef("k", "app")
	stored := r.await("KfDef k", available).GetAnnotations()[r.inventoryKey()]
	r.patch("KfDef k", "metadata: {annotations: null, finalizers: null}") // As kubectl replace does.
	r.await("KfDef k", has(stored, "metadata", "annotations", r.inventoryKey()), has("[children.watchwright.dev/"+r.ns+"]", "metadata", "finalizers"))

	r.patch("KfDef k", `metadata: {annotations: {`+r.inventoryKey()+`: '{"version":2}'}}`)
	r.warned("k", "InventoryUnreadable", "version 2")
	r.proxy.Reset()
	r.delete("KfDef k")
	cluster.Consistently(t, quiet, func() error { return equal("writes", len(r.writes()), 0) })
	r.patch("KfDef k", "metadata: {annotations: null}")
	r.gone(append(children, "KfDef k")...)
}

func TestAChildOfAnUnservedKindIsNotTakenForGone(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.apply(widgetCRD)
	r.app("app", strings.Replace(widget, "name: w", "name: w, namespace: default", 1))
	r.serve()
	r.kfdef("k", "app")
	r.await("KfDef k", available)
	r.apply(strings.Replace(widgetCRD, "served: true", "served: false", 1))
	cluster.Eventually(t, func() error {
		_, err := c.Discover(schema.GroupVersionKind{Group: r.ns + ".test", Version: "v1", Kind: "Widget"})
		return equal("unserved", apierrors.IsNotFound(err), true)
	})
	r.delete("KfDef k")
	r.await("KfDef k", is("Degraded", "RemoveFailed", "not served"))

	// Any served version will do.
	r.apply(strings.NewReplacer("served: true", "served: false", "versions: [",
		"versions: [{name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}, ").Replace(widgetCRD))
	r.gone("KfDef k")
	left, err := c.Client(t, r.ns+".test/v2", "Widget", "default").List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	cluster.Must(t, equal("Widgets left", len(left.Items), 0))
}
