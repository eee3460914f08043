package kfdef_test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestKfDefAppliesAndRemovesInOrder(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("first", Widget, ConfigMap("NS-new/a", "1"))
	r.App("second", ClusterRole, WidgetCRD, Namespace("NS-new"))
	r.Serve()
	r.ApplyKfDef("v1.2", "first", "second", "./first/")
	r.Await("KfDef v1.2", Is("Available", "Applied", "5 objects"))
	r.Settle()
	got := r.Writes()
	r.WantWrites("patch kfdefs/status NS/v1.2",
		"patch kfdefs NS/v1.2", "apply namespaces NS-new", "apply customresourcedefinitions widgets.NS.test",
		"patch kfdefs NS/v1.2", "apply configmaps NS-new/a", "apply clusterroles NS",
		"patch kfdefs NS/v1.2", "apply widgets NS/w",
		"patch kfdefs NS/v1.2", "patch kfdefs/status NS/v1.2")
	if first := r.Proxy.Requests(cluster.Writes)[0]; !strings.Contains(string(first.Body), `"status":"True","type":"Progressing"`) {
		t.Errorf("%s does not report progress: %s", got[0], first.Body)
	}
	for _, what := range []string{"Widget w", "ConfigMap NS-new/a", "ClusterRole NS", "Namespace NS-new"} {
		r.Await(what, Has("v1.2."+r.NS, "metadata", "annotations", "kfctl.kubeflow.io/kfdef-instance"))
	}
	r.OnDemand("ClusterRole", "ConfigMap", "CustomResourceDefinition", "Namespace", "Widget")

	// The finalizer of one child holds up the later stages, and the parent.
	r.Patch("Widget w", "metadata: {finalizers: [children.test/operator]}")
	r.Proxy.Reset()
	r.Delete("KfDef v1.2")
	r.Await("KfDef v1.2", Is("Progressing", "Removing", "Widget"))
	r.Alive("ConfigMap NS-new/a", "ClusterRole NS", "Namespace NS-new")
	r.Patch("Widget w", "metadata: {finalizers: null}")
	r.Gone("KfDef v1.2")
	deletes := slices.DeleteFunc(r.Writes(), func(w string) bool { return !strings.HasPrefix(w, "delete") })
	cluster.Must(t, Equal("deletes", strings.Join(slices.Compact(deletes), ", "), "delete widgets NS/w, delete configmaps NS-new/a, "+
		"delete clusterroles NS, delete namespaces NS-new, delete customresourcedefinitions widgets.NS.test"))
	r.OnDemand()
}

func TestKfDefOwnWritesCauseNoReconcile(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("app", ConfigMap("a", "1"), ClusterRole, Deployment, Secret)
	r.Serve()
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
	r.Settle()
	cluster.Must(t, Equal("passes", r.Passes(), 1))
	r.RestsAcrossRestart()

	// A child's status moves all the time. That costs one read, of that child.
	r.Proxy.Reset()
	r.Patch("Deployment app", "metadata: {annotations: {revision: '1'}}")
	cluster.Eventually(t, func() error {
		return Equal("requests", fmt.Sprint(r.Proxy.Requests(nil)), r.Fill("[get deployments NS/app]"))
	})
	r.Settle()
	cluster.Must(t, Equal("requests", r.Proxy.Count(nil), 1))

	r.Delete("KfDef k")
	r.Gone("KfDef k")
	r.Settle()
	cluster.Must(t, Equal("reads of each child on removal", r.Proxy.Count(cluster.On("get", "clusterroles")), 2)) // Before and after.
	r.WantWrites("delete configmaps NS/a", "delete secrets NS/s", "delete deployments NS/app", "delete clusterroles NS", "patch kfdefs NS/k")
}

func TestKfDefLeavesAggregatedRulesAlone(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("app", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}, rules: [],
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: NS}}]}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS-part, labels: {part-of: NS}},
  rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)
	r.Serve()
	r.ApplyKfDef("k", "app")
	r.Await("ClusterRole NS", Has("[map[apiGroups:[] resources:[pods] verbs:[get]]]", "rules"))
	r.RestsAcrossRestart()
}

func TestKfDefFollowsItsRepoAndPrunesOnlyAfterSuccess(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("one", ConfigMap("a", "1"), ConfigMap("both", "one"))
	r.App("two", ConfigMap("b", "1"), ConfigMap("both", "two"), ClusterRole)
	r.App("invalid", ConfigMap("Not_Valid", "1"))
	r.Serve()
	r.ApplyKfDef("k", "one", "two")
	r.Await("KfDef k", Available)
	r.Await("ConfigMap both", Has("two", "data", "k"))

	r.ApplyKfDef("k", "one", "absent")
	r.Await("KfDef k", Is("Degraded", "BuildFailed", `path "absent"`))
	r.Warned("k", "BuildFailed", `path "absent"`)
	r.ApplyKfDef("k", "one", "invalid")
	r.Await("KfDef k", Is("Degraded", "ApplyFailed", "Not_Valid"))
	r.Alive("ConfigMap b", "ClusterRole NS")

	r.ApplyKfDef("k", "one")
	r.Await("KfDef k", Available)
	r.Gone("ConfigMap b", "ClusterRole NS")
	r.OnDemand("ConfigMap")

	r.App("one", ConfigMap("a", "edited"))
	r.Patch("KfDef k", "metadata: {annotations: {poke: '1'}}")
	r.Await("ConfigMap a", Has("edited", "data", "k"))
}

func TestKfDefFromAnArchive(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("manifests-1.0/app", ConfigMap("a", "1"))
	var downloads atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		zipper := gzip.NewWriter(w)
		archive := tar.NewWriter(zipper)
		if err := errors.Join(archive.AddFS(os.DirFS(r.Repo)), archive.Close(), zipper.Close()); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	caFile, err := r.Cluster.WriteFile("ca", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	cluster.Must(t, err)
	config := "allowedNamespaces: [NS], allowedRepos: ['" + server.URL + "/team'], caFile: " + caFile
	r.Run(r.SpecFor("NS", config), r.Cluster.Config)

	r.ApplyKfDefFrom(server.URL+"/team/1.0.tar.gz", "k", "app")
	a := r.Await("ConfigMap a")
	r.Delete("ConfigMap a")
	r.Await("ConfigMap a", Replaces(a))
	r.ApplyKfDefFrom(server.URL+"/other/1.0.tar.gz", "other", "app")
	r.Await("KfDef other", Is("Degraded", "BuildFailed", "not under allowedRepos"), NoFinalizer)
	cluster.Must(t, Equal("downloads", downloads.Load(), 1))

	r.WriteSpec(r.Fill(r.SpecFor("NS", config+", maxArchiveSize: 1Ki")))
	r.Await("KfDef k", Is("Degraded", "BuildFailed", "maxArchiveSize"))
	r.Alive("ConfigMap a")
	r.Delete("KfDef k") // Removal needs no repo.
	r.Gone("KfDef k", "ConfigMap a")
}

func TestKfDefOutsideAllowedNamespaces(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("app", ConfigMap("a", "1"))
	r.Run(r.SpecFor("NS", "allowedRepos: [REPO], allowedNamespaces: [other]"), r.Cluster.Config)
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Is("Degraded", "NamespaceNotAllowed", ""))
	r.Settle()
	r.WantWrites("patch kfdefs/status NS/k")
}

func TestKfDefActsAsItsServiceAccount(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.Apply(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: installer},
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]},
    {apiGroups: [kfdef.apps.kubeflow.org], resources: [kfdefs/finalizers], verbs: [update]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: installer},
  roleRef: {kind: Role, name: installer}, subjects: [{kind: ServiceAccount, name: installer}]}`)
	r.App("modest", ConfigMap("a", "1"))
	r.App("greedy", ClusterRole)
	spec := r.SpecFor("NS", Allowed+", serviceAccount: installer")

	// With only its declared RBAC permissions, the controller can itself neither read nor write a child.
	r.Run(spec, r.LeastRights(spec))
	r.ApplyKfDef("k", "modest")
	r.Await("KfDef k", Available)
	r.Delete("KfDef k")
	r.Gone("KfDef k", "ConfigMap a")
	r.Stop()

	// And an administrator's permissions are not lent to the KfDef.
	r.Run(spec, r.Cluster.Config)
	r.ApplyKfDef("k", "modest", "greedy")
	r.Await("KfDef k", Is("Degraded", "ApplyFailed", r.Fill(`User "system:serviceaccount:NS:installer" cannot`)))
	r.Gone("ClusterRole NS")
}

// layered writes an application whose base names another namespace, and binds a ServiceAccount that names none.
func layered(r *KfDefScenario) {
	r.T.Helper()
	r.Apply(Namespace("NS-base"))
	r.Apply(Namespace("NS-operators"))
	r.App("app/base", ConfigMap("a", "1"), "{apiVersion: v1, kind: ServiceAccount, metadata: {name: sa}}",
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: NS},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: sa}]}`)
	cluster.Must(r.T, cluster.ReplaceFile(filepath.Join(r.Repo, "app/base/kustomization.yaml"), []byte(r.Fill("namespace: NS-base\nresources: [objects.yaml]"))))
}

func layeredKfDef(r *KfDefScenario, metadata, parameters string) {
	r.Apply("{apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, metadata: {name: " + metadata + "}, spec: {repos: [{name: main, uri: 'file://" + r.Repo +
		"'}], applications: [{name: app, kustomizeConfig: {repoRef: {name: main, path: app}, parameters: [" + parameters + "]}}]}}")
}

// dropMetadata does to a KfDef what kubectl replace does.
func dropMetadata(r *KfDefScenario) {
	r.Patch("KfDef k", "metadata: {annotations: null, finalizers: null}")
}

func TestKfDefFollowsKfctlsNamespaces(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	layered(r)
	r.Serve()
	layeredKfDef(r, "k", "{name: namespace, value: NS-operators}")
	r.Await("KfDef k", Is("Available", "Applied", "3 objects are applied"))
	r.Alive("ConfigMap NS-operators/a")
	binding, err := r.Cluster.Kube.RbacV1().ClusterRoleBindings().Get(t.Context(), r.NS, metav1.GetOptions{})
	cluster.Must(t, err)
	cluster.Must(t, Equal("the subject's namespace", binding.Subjects[0].Namespace, r.Fill("NS-operators")))
	r.RestsAcrossRestart()

	layeredKfDef(r, "k", "")
	r.Await("KfDef k", Available)
	a := r.Await("ConfigMap a")
	r.Gone("ConfigMap NS-operators/a")

	r.Stop()
	dropMetadata(r)
	r.Start()
	r.Await("KfDef k", Is("Degraded", "ApplyFailed", "ClusterRoleBinding")) // Nothing shows any more that it is ours.
	r.Untouched(a)
	r.Gone("ConfigMap NS-base/a")
}

func TestKfDefWhoseObjectsWouldMoveWaitsForConfirm(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	layered(r)
	r.Serve()
	layeredKfDef(r, "k", "{name: namespace, value: NS-base}")
	r.Await("KfDef k", Available)
	a, binding := r.Await("ConfigMap NS-base/a"), r.Await("ClusterRoleBinding NS")

	// The handler that starts has never wanted the objects where they are, as after an upgrade.
	r.Stop()
	layeredKfDef(r, "k", "")
	r.Run(r.SpecFor("NS", Allowed+", maxArchiveSize: 1Mi"), r.Cluster.Config)
	r.Await("KfDef k", Is("Degraded", "MoveHeld", r.Fill("2 objects would move: ConfigMap NS-base/a to NS, ServiceAccount NS-base/sa to NS")))
	r.Warned("k", "DeletionHeld", "confirm: ")
	r.RestsAcrossRestart()
	r.Untouched(a, binding)
	r.Gone("ConfigMap a")

	r.Confirm()
	r.Await("KfDef k", Available)
	r.Alive("ConfigMap a")
	r.Gone("ConfigMap NS-base/a")
}

func TestKfDefWithKfctlFinalizerIsDeleted(t *testing.T) {
	t.Parallel()
	const finalizer = ", finalizers: [kfdef-finalizer.kfdef.apps.kubeflow.org]"
	r := NewKfDefScenario(t)
	r.Apply(Namespace("NS-other"))
	r.App("app", ClusterRole)
	r.Apply(ConfigMap("kfctls, annotations: {kfctl.kubeflow.io/kfdef-instance: old.NS}", "1"))
	r.ApplyKfDef("old"+finalizer, "app")
	r.Delete("KfDef old")
	r.ApplyKfDef("foreign, namespace: NS-other"+finalizer, "app")
	r.Delete("KfDef NS-other/foreign")
	r.Run(r.SpecFor("NS, NS-other", Allowed), r.Cluster.Config)
	r.Gone("KfDef old")
	r.Warned("old", "KfctlFinalizerRemoved", "are not deleted")

	r.ApplyKfDef("k"+finalizer, "app")
	r.Await("KfDef k", Available)
	r.Delete("KfDef k")
	r.Gone("KfDef k", "ClusterRole NS")
	r.Alive("ConfigMap kfctls")
	r.Await("KfDef NS-other/foreign", Has("[kfdef-finalizer.kfdef.apps.kubeflow.org]", "metadata", "finalizers"))
}

func TestKfDefWithAnAliasBombCostsOnlyItself(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("bomb", "{apiVersion: v1, kind: ConfigMap, metadata: {name: bomb}, data: &a {b: *a}}")
	r.App("app", ConfigMap("a", "1"))
	r.Serve()
	r.ApplyKfDef("bomb", "bomb")
	r.Await("KfDef bomb", Is("Degraded", "BuildFailed", "bomb/objects.yaml: its YAML nests deeper"))
	r.ApplyKfDef("k", "app")
	r.Await("KfDef k", Available)
}
