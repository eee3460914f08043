package watchspecs_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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

func TestAWatchSpecDeletedWhileTheControllerIsDownFreesItsParents(t *testing.T) {
	a, other := newTeam(t), newTeam(t)
	c := startController(a, engine.WatchSpecs{})
	other.original("a", "1")
	a.install("copier", "onRemoval: Prune"+strings.Replace(strings.Replace(copier, "[NS]", "["+other.NS+"]", 1), `-copy"}`, `-copy", namespace: NS}`, 1))
	a.Await("ConfigMap a-copy")
	cluster.Must(t, Equal("the finalizers of a parent in another namespace", len(other.Await("ConfigMap a").GetFinalizers()), 1))

	c.Stop()
	a.Delete("WatchSpec copier")
	startController(a, engine.WatchSpecs{})
	a.Gone("WatchSpec copier")
	cluster.Must(t, unmarked(other.Await("ConfigMap a")))
	cluster.Must(t, unmarked(a.Await("ConfigMap a-copy")))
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
