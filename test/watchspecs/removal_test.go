package watchspecs_test

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// withClaim adds a child that holds data, and that depends on the copy.
const withClaim = `
        claim:
          dependsOn: [copy]
          readyWhen: "true"
          object:
            apiVersion: v1
            kind: PersistentVolumeClaim
            metadata: {name: "${object.metadata.name}"}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

func unmarked(obj *unstructured.Unstructured) error {
	marks := fmt.Sprint(obj.GetLabels(), obj.GetAnnotations(), obj.GetFinalizers())
	if len(obj.GetOwnerReferences()) > 0 || strings.Contains(strings.ReplaceAll(marks, "watchwright.dev/template-child", ""), "watchwright.dev") {
		return fmt.Errorf("it still has %s and %v", marks, obj.GetOwnerReferences())
	}
	return nil
}

func TestDeletingAWatchSpec(t *testing.T) {
	for _, c := range []struct {
		name, line string
		cascade    metav1.DeletionPropagation
		prunes     bool
	}{
		{"releases by default", "", metav1.DeletePropagationBackground, false},
		{"prunes if it says so", "onRemoval: Prune", metav1.DeletePropagationBackground, true},
		{"releases with cascade=orphan", "onRemoval: Prune", metav1.DeletePropagationOrphan, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			a := newTeam(t)
			startController(a, engine.WatchSpecs{})
			a.original("a", "1")
			a.install("copier", c.line+copier+withClaim)
			a.Await("PersistentVolumeClaim a")
			if finalizers := a.Await("ConfigMap a").GetFinalizers(); len(finalizers) > 0 {
				t.Errorf("a parent in the spec's own namespace has %v", finalizers)
			}

			specs, name := a.Locate("WatchSpec copier")
			cluster.Must(t, specs.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &c.cascade}))
			a.Gone("WatchSpec copier")
			a.Alive("PersistentVolumeClaim a")
			cluster.Must(t, unmarked(a.Await("ConfigMap a")))
			cluster.Must(t, unmarked(a.Await("PersistentVolumeClaim a")))
			if c.prunes {
				a.Gone("ConfigMap a-copy")
			} else {
				cluster.Must(t, unmarked(a.Await("ConfigMap a-copy")))
			}
		})
	}
}

// importer is a copier for the originals in the given namespaces, whose copies are in its own.
func importer(namespaces ...string) string {
	return strings.NewReplacer("namespaces: [NS]", "namespaceSelector: 'kubernetes.io/metadata.name in ("+strings.Join(namespaces, ",")+")'",
		`-copy"}`, `-copy", namespace: NS}`).Replace(copier)
}

func finalizers(want int) func(*unstructured.Unstructured) error {
	return func(obj *unstructured.Unstructured) error { return Equal("finalizers", len(obj.GetFinalizers()), want) }
}

func TestAWatchSpecDeletedWhileTheControllerIsDown(t *testing.T) {
	for _, cascade := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationOrphan} {
		t.Run(string(cascade), func(t *testing.T) {
			a, other := newTeam(t), newTeam(t)
			c := startController(a, engine.WatchSpecs{})
			other.original("a", "1")
			a.install("copier", "onRemoval: Prune"+importer(other.NS))
			a.Await("ConfigMap a-copy")
			other.Await("ConfigMap a", finalizers(1))

			c.Stop()
			specs, name := a.Locate("WatchSpec copier")
			cluster.Must(t, specs.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &cascade}))
			a.Await("WatchSpec copier", finalizers(1)) // The garbage collector has removed its own.
			startController(a, engine.WatchSpecs{})
			a.Gone("WatchSpec copier")
			cluster.Must(t, unmarked(other.Await("ConfigMap a")))
			if cascade == metav1.DeletePropagationOrphan {
				cluster.Must(t, unmarked(a.Await("ConfigMap a-copy")))
			} else {
				a.Gone("ConfigMap a-copy")
			}
		})
	}
}

func TestAnEditThatDropsANamespaceOrAHandlerFreesItsParents(t *testing.T) {
	a, first, second := newTeam(t), newTeam(t), newTeam(t)
	c := startController(a, engine.WatchSpecs{})
	first.original("a", "1")
	second.original("b", "1")
	second.original("c", "1")
	a.install("copier", importer(first.NS, second.NS))
	second.Await("ConfigMap b", finalizers(1))
	second.Await("ConfigMap c", finalizers(1))
	child := a.Await("ConfigMap b-copy")

	a.submit("copier", copier)
	second.Delete("ConfigMap c")
	second.Gone("ConfigMap c")
	second.Await("ConfigMap b", finalizers(0))
	a.awaitReady("copier", "Reconciled")
	first.Await("ConfigMap a", finalizers(0))

	// The edit can be undone.
	a.submit("copier", importer(first.NS, second.NS))
	second.original("b", "2")
	second.Await("ConfigMap b", finalizers(1))
	first.Await("ConfigMap a", finalizers(1))
	cluster.Must(t, Equal("the child's UID", a.Await("ConfigMap b-copy", Has("2", "data", "k")).GetUID(), child.GetUID()))
	if former := statusOf(a.awaitReady("copier", "Reconciled")).Former; len(former) > 0 {
		t.Errorf("the status still has %v", former)
	}

	// Only the status tells the next process of the handler.
	c.Stop()
	a.submit("copier", "onRemoval: Prune\nwatches: []\nhandlers: []")
	c = startController(a, engine.WatchSpecs{})
	first.Await("ConfigMap a", finalizers(0))
	a.awaitReady("copier", "MissingPermissions", "leases")
	c.Stop()
	startController(a, engine.WatchSpecs{})
	a.Delete("WatchSpec copier")
	a.Gone("WatchSpec copier")
	for _, obj := range []*unstructured.Unstructured{first.Await("ConfigMap a"), second.Await("ConfigMap b"), a.Await("ConfigMap a-copy"), a.Await("ConfigMap b-copy")} {
		cluster.Must(t, unmarked(obj))
	}
}

func TestARefusedEditCanWithdrawPrune(t *testing.T) {
	a := newTeam(t)
	startController(a, engine.WatchSpecs{})
	a.original("a", "1")
	a.install("copier", "onRemoval: Prune"+copier)
	a.submit("copier", "onRemoval: Release"+strings.Replace(copier, "labelSelector", "labelSelectr", 1))
	a.awaitReady("copier", "SpecRefused")
	a.Delete("WatchSpec copier")
	a.Gone("WatchSpec copier")
	cluster.Must(t, unmarked(a.Await("ConfigMap a-copy")))
}

func TestDeletingTheNamespaceNeverHangs(t *testing.T) {
	a, other := newTeam(t), newTeam(t)
	startController(a, engine.WatchSpecs{})
	a.original("a", "1")
	a.install("copier", copier)
	elsewhere := strings.Replace(copier, `-copy"}`, `-copy", namespace: `+other.NS+`}`, 1)
	a.grant(elsewhere)
	a.submit("exporter", elsewhere)
	a.awaitReady("exporter", "ObjectsFailing", "would need a finalizer")

	// The roles may well be the first to go.
	cluster.Must(t, a.Cluster.Kube.RbacV1().RoleBindings(a.NS).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	a.Delete("Namespace NS")
	a.Gone("Namespace NS")
}

func TestAParentInAListedNamespaceGetsNoFinalizer(t *testing.T) {
	a, other := newTeam(t), newTeam(t)
	startController(a, engine.WatchSpecs{})
	other.original("a", "1")
	listing := strings.NewReplacer("[NS]", "["+other.NS+"]", `-copy"}`, `-copy", namespace: NS}`).Replace(copier)
	a.grant(listing)
	a.submit("copier", listing)
	a.awaitReady("copier", "ObjectsFailing", "would need a finalizer")
	cluster.Must(t, finalizers(0)(other.Await("ConfigMap a")))
}

func TestAReleaseThatIsGivenUpLeavesNoFinalizer(t *testing.T) {
	a, other := newTeam(t), newTeam(t)
	startController(a, engine.WatchSpecs{})
	other.original("a", "1")
	spec := strings.NewReplacer("object: {apiVersion: v1, kind: ConfigMap", "object: {apiVersion: v1, kind: ServiceAccount",
		`, data: "${object.data}"`, "").Replace(importer(other.NS))
	a.install("copier", spec)
	other.Await("ConfigMap a", finalizers(1))
	a.grant(importer(other.NS))
	account := rest.CopyConfig(a.Cluster.Config)
	account.Impersonate.UserName = "system:serviceaccount:" + a.NS + ":automations"
	cluster.Eventually(t, func() error {
		_, err := kubernetes.NewForConfigOrDie(account).CoreV1().ServiceAccounts(a.NS).Get(t.Context(), "a-copy", metav1.GetOptions{})
		return Equal("the child is forbidden", apierrors.IsForbidden(err), true)
	})
	a.Delete("WatchSpec copier")
	a.Gone("WatchSpec copier")
	cluster.Must(t, finalizers(0)(other.Await("ConfigMap a")))
	if unmarked(a.Await("ServiceAccount a-copy")) == nil {
		t.Error("the release was not refused")
	}
}

func TestPruneSparesTheChildrenOfAPausedParent(t *testing.T) {
	a := newTeam(t)
	startController(a, engine.WatchSpecs{})
	a.original("a", "1")
	a.original("b", "1")
	a.install("copier", "onRemoval: Prune"+copier)
	a.Patch("ConfigMap a", "metadata: {annotations: {watchwright.dev/paused: 'true'}}")
	a.original("b", "2")
	a.Await("ConfigMap b-copy", Has("2", "data", "k"))
	a.Delete("WatchSpec copier")
	a.Gone("WatchSpec copier", "ConfigMap b-copy")
	cluster.Must(t, unmarked(a.Await("ConfigMap a-copy")))
}

func TestAFilesChildrenMoveToAWatchSpec(t *testing.T) {
	a := newTeam(t)
	a.original("a", "1")
	file := testengine.Start(t, a.Fill(copier), engine.Options{Config: a.Cluster.Config, Registry: registry()})
	child := a.Await("ConfigMap a-copy")
	file.WaitIdle()
	file.Stop()

	startController(a, engine.WatchSpecs{})
	a.grant(copier)
	a.submit("copier", copier)
	a.awaitReady("copier", "ObjectsFailing", "watchwright adopt --rename copy=copy.")
	a.watchwright("adopt", "--rename=copy=copy", "--apply", "--kubeconfig", a.Cluster.Kubeconfig, "--spec", testengine.SpecFile(t, a.document("copier", copier)))
	a.original("a", "2")
	a.awaitReady("copier", "Reconciled")
	cluster.Must(t, Equal("the child's UID", a.Await("ConfigMap a-copy", Has("2", "data", "k")).GetUID(), child.GetUID()))
}
