package children_test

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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

// kfdefRig has a folder for a repo.
type kfdefRig struct {
	*rig
	repo string
}

func newKfdefRig(t *testing.T) *kfdefRig { return &kfdefRig{newRig(t), t.TempDir()} }

func (r *kfdefRig) specFor(watched, config string) string {
	return "watches: [{name: kfdefs, apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, namespaces: [" + watched + "], handlers: [NS]}]\n" +
		"handlers: [{name: NS, type: kfdef, config: {" + strings.ReplaceAll(config, "REPO", "'file://"+r.repo+"'") + "}}]"
}

const allowed = "allowedRepos: [REPO], allowedNamespaces: [NS]"

func (r *kfdefRig) serve() { r.run(r.specFor("NS", allowed), c.Config) }

// app writes an application of these objects.
func (r *kfdefRig) app(path string, objects ...string) {
	r.t.Helper()
	dir := filepath.Join(r.repo, path)
	cluster.Must(r.t, errors.Join(
		os.MkdirAll(dir, 0o700),
		cluster.ReplaceFile(filepath.Join(dir, "objects.yaml"), []byte(r.fill("---\n"+strings.Join(objects, "\n---\n")))),
		cluster.ReplaceFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [objects.yaml]")),
	))
}

// kfdef applies a KfDef whose applications all have the name of a stack, so their objects keep the namespaces they name.
func (r *kfdefRig) kfdef(metadata string, paths ...string) *unstructured.Unstructured {
	return r.kfdefFrom("file://"+r.repo, metadata, paths...)
}

func (r *kfdefRig) kfdefFrom(uri, metadata string, paths ...string) *unstructured.Unstructured {
	apps := ""
	for _, path := range paths {
		apps += "{name: kubeflow-apps, kustomizeConfig: {repoRef: {name: main, path: '" + path + "'}}}, "
	}
	return r.apply("{apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, metadata: {name: " + metadata +
		"}, spec: {repos: [{name: main, uri: '" + uri + "'}], applications: [" + apps + "]}}")
}

// is checks that this condition alone is true, for the present generation.
func is(state, reason, part string) check {
	return func(obj *unstructured.Unstructured) error {
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		var holding []string
		for _, item := range conditions {
			if c, _ := item.(map[string]any); c["status"] == "True" {
				holding = append(holding, fmt.Sprint(c["type"], " ", c["reason"], ": ", c["message"]))
			}
		}
		if len(holding) != 1 || !strings.HasPrefix(holding[0], state+" "+reason) || !strings.Contains(holding[0], part) {
			return fmt.Errorf("true are %q, want %s %s with %q", holding, state, reason, part)
		}
		return upToDate(obj)
	}
}

var available = is("Available", "Applied", "")

func TestKfDefAppliesAndRemovesInOrder(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("first", widget, configMap("NS-new/a", "1"))
	r.app("second", clusterRole, widgetCRD, namespace("NS-new"))
	r.serve()
	r.kfdef("v1.2", "first", "second", "./first/")
	r.await("KfDef v1.2", is("Available", "Applied", "5 objects"))
	r.settle()
	got := r.writes()
	r.wantWrites("patch kfdefs/status NS/v1.2",
		"patch kfdefs NS/v1.2", "apply namespaces NS-new", "apply customresourcedefinitions widgets.NS.test",
		"patch kfdefs NS/v1.2", "apply configmaps NS-new/a", "apply clusterroles NS",
		"patch kfdefs NS/v1.2", "apply widgets NS/w",
		"patch kfdefs NS/v1.2", "patch kfdefs/status NS/v1.2")
	if first := r.proxy.Requests(cluster.Writes)[0]; !strings.Contains(string(first.Body), `"status":"True","type":"Progressing"`) {
		t.Errorf("%s does not report progress: %s", got[0], first.Body)
	}
	for _, what := range []string{"Widget w", "ConfigMap NS-new/a", "ClusterRole NS", "Namespace NS-new"} {
		r.await(what, has("v1.2."+r.ns, "metadata", "annotations", "kfctl.kubeflow.io/kfdef-instance"))
	}
	r.onDemand("ClusterRole", "ConfigMap", "CustomResourceDefinition", "Namespace", "Widget")

	// The finalizer of one child holds up the later stages, and the parent.
	r.patch("Widget w", "metadata: {finalizers: [children.test/operator]}")
	r.proxy.Reset()
	r.delete("KfDef v1.2")
	r.await("KfDef v1.2", is("Progressing", "Removing", "Widget"))
	r.alive("ConfigMap NS-new/a", "ClusterRole NS", "Namespace NS-new")
	r.patch("Widget w", "metadata: {finalizers: null}")
	r.gone("KfDef v1.2")
	deletes := slices.DeleteFunc(r.writes(), func(w string) bool { return !strings.HasPrefix(w, "delete") })
	cluster.Must(t, equal("deletes", strings.Join(slices.Compact(deletes), ", "), "delete widgets NS/w, delete configmaps NS-new/a, "+
		"delete clusterroles NS, delete namespaces NS-new, delete customresourcedefinitions widgets.NS.test"))
	r.onDemand()
}

func TestKfDefOwnWritesCauseNoReconcile(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("app", configMap("a", "1"), clusterRole, deployment, secret)
	r.serve()
	r.kfdef("k", "app")
	r.await("KfDef k", available)
	r.settle()
	cluster.Must(t, equal("passes", r.passes(), 1))
	r.restsAcrossRestart()

	// A child's status moves all the time. That costs one read, of that child.
	r.proxy.Reset()
	r.patch("Deployment app", "metadata: {annotations: {revision: '1'}}")
	cluster.Eventually(t, func() error {
		return equal("requests", fmt.Sprint(r.proxy.Requests(nil)), r.fill("[get deployments NS/app]"))
	})
	r.settle()
	cluster.Must(t, equal("requests", r.proxy.Count(nil), 1))

	r.delete("KfDef k")
	r.gone("KfDef k")
	r.settle()
	cluster.Must(t, equal("reads of each child on removal", r.proxy.Count(cluster.On("get", "clusterroles")), 2)) // Before and after.
	r.wantWrites("delete configmaps NS/a", "delete secrets NS/s", "delete deployments NS/app", "delete clusterroles NS", "patch kfdefs NS/k")
}

func TestKfDefLeavesAggregatedRulesAlone(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("app", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}, rules: [],
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: NS}}]}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS-part, labels: {part-of: NS}},
  rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)
	r.serve()
	r.kfdef("k", "app")
	r.await("ClusterRole NS", has("[map[apiGroups:[] resources:[pods] verbs:[get]]]", "rules"))
	r.restsAcrossRestart()
}

func TestKfDefFollowsItsRepoAndPrunesOnlyAfterSuccess(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("one", configMap("a", "1"), configMap("both", "one"))
	r.app("two", configMap("b", "1"), configMap("both", "two"), clusterRole)
	r.app("invalid", configMap("Not_Valid", "1"))
	r.serve()
	r.kfdef("k", "one", "two")
	r.await("KfDef k", available)
	r.await("ConfigMap both", has("two", "data", "k"))

	r.kfdef("k", "one", "absent")
	r.await("KfDef k", is("Degraded", "BuildFailed", `path "absent"`))
	r.warned("k", "BuildFailed", `path "absent"`)
	r.kfdef("k", "one", "invalid")
	r.await("KfDef k", is("Degraded", "ApplyFailed", "Not_Valid"))
	r.alive("ConfigMap b", "ClusterRole NS")

	r.kfdef("k", "one")
	r.await("KfDef k", available)
	r.gone("ConfigMap b", "ClusterRole NS")
	r.onDemand("ConfigMap")

	r.app("one", configMap("a", "edited"))
	r.patch("KfDef k", "metadata: {annotations: {poke: '1'}}")
	r.await("ConfigMap a", has("edited", "data", "k"))
}

func TestKfDefFromAnArchive(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("manifests-1.0/app", configMap("a", "1"))
	var downloads atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		zipper := gzip.NewWriter(w)
		archive := tar.NewWriter(zipper)
		if err := errors.Join(archive.AddFS(os.DirFS(r.repo)), archive.Close(), zipper.Close()); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	caFile, err := c.WriteFile("ca", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	cluster.Must(t, err)
	config := "allowedNamespaces: [NS], allowedRepos: ['" + server.URL + "/team'], caFile: " + caFile
	r.run(r.specFor("NS", config), c.Config)

	r.kfdefFrom(server.URL+"/team/1.0.tar.gz", "k", "app")
	a := r.await("ConfigMap a")
	r.delete("ConfigMap a")
	r.await("ConfigMap a", replaces(a))
	r.kfdefFrom(server.URL+"/other/1.0.tar.gz", "other", "app")
	r.await("KfDef other", is("Degraded", "BuildFailed", "not under allowedRepos"), noFinalizer)
	cluster.Must(t, equal("downloads", downloads.Load(), 1))

	r.WriteSpec(r.fill(r.specFor("NS", config+", maxArchiveSize: 1Ki")))
	r.await("KfDef k", is("Degraded", "BuildFailed", "maxArchiveSize"))
	r.alive("ConfigMap a")
	r.delete("KfDef k") // Removal needs no repo.
	r.gone("KfDef k", "ConfigMap a")
}

func TestKfDefOutsideAllowedNamespaces(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("app", configMap("a", "1"))
	r.run(r.specFor("NS", "allowedRepos: [REPO], allowedNamespaces: [other]"), c.Config)
	r.kfdef("k", "app")
	r.await("KfDef k", is("Degraded", "NamespaceNotAllowed", ""))
	r.settle()
	r.wantWrites("patch kfdefs/status NS/k")
}

func TestKfDefActsAsItsServiceAccount(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.apply(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: installer},
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]},
    {apiGroups: [kfdef.apps.kubeflow.org], resources: [kfdefs/finalizers], verbs: [update]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: installer},
  roleRef: {kind: Role, name: installer}, subjects: [{kind: ServiceAccount, name: installer}]}`)
	r.app("modest", configMap("a", "1"))
	r.app("greedy", clusterRole)
	spec := r.specFor("NS", allowed+", serviceAccount: installer")

	// With only its declared RBAC permissions, the controller can itself neither read nor write a child.
	r.run(spec, r.leastRights(spec))
	r.kfdef("k", "modest")
	r.await("KfDef k", available)
	r.delete("KfDef k")
	r.gone("KfDef k", "ConfigMap a")
	r.Stop()

	// And an administrator's permissions are not lent to the KfDef.
	r.run(spec, c.Config)
	r.kfdef("k", "modest", "greedy")
	r.await("KfDef k", is("Degraded", "ApplyFailed", r.fill(`User "system:serviceaccount:NS:installer" cannot`)))
	r.gone("ClusterRole NS")
}

// layered writes an application whose base names another namespace, and binds a ServiceAccount that names none.
func (r *kfdefRig) layered() {
	r.t.Helper()
	r.apply(namespace("NS-base"))
	r.apply(namespace("NS-operators"))
	r.app("app/base", configMap("a", "1"), "{apiVersion: v1, kind: ServiceAccount, metadata: {name: sa}}",
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: NS},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: sa}]}`)
	cluster.Must(r.t, cluster.ReplaceFile(filepath.Join(r.repo, "app/base/kustomization.yaml"), []byte(r.fill("namespace: NS-base\nresources: [objects.yaml]"))))
}

func (r *kfdefRig) layeredKfDef(metadata, parameters string) {
	r.apply("{apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, metadata: {name: " + metadata + "}, spec: {repos: [{name: main, uri: 'file://" + r.repo +
		"'}], applications: [{name: app, kustomizeConfig: {repoRef: {name: main, path: app}, parameters: [" + parameters + "]}}]}}")
}

// dropMetadata does to a KfDef what kubectl replace does.
func (r *kfdefRig) dropMetadata() {
	r.patch("KfDef k", "metadata: {annotations: null, finalizers: null}")
}

func TestKfDefFirstInstallFollowsKfctl(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.layered()
	r.serve()
	r.layeredKfDef("k", "{name: namespace, value: NS-operators}")
	r.await("KfDef k", is("Available", "Applied", "3 objects are applied"))
	r.alive("ConfigMap NS-operators/a")
	binding, err := c.Kube.RbacV1().ClusterRoleBindings().Get(t.Context(), r.ns, metav1.GetOptions{})
	cluster.Must(t, err)
	cluster.Must(t, equal("the subject's namespace", binding.Subjects[0].Namespace, r.fill("NS-operators")))
	r.restsAcrossRestart()

	r.layeredKfDef("k", "")
	r.await("KfDef k", available)
	a := r.await("ConfigMap a")
	r.gone("ConfigMap NS-operators/a")

	r.Stop()
	r.dropMetadata()
	r.start()
	r.await("KfDef k", is("Degraded", "ApplyFailed", "ClusterRoleBinding")) // Nothing shows any more that it is ours.
	r.untouched(a)
	r.gone("ConfigMap NS-base/a")
}

func TestKfDefInstalledUnderLegacyRulesStaysPut(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.layered()
	r.serve()
	r.layeredKfDef("k, annotations: {kfdef.watchwright.dev/build-rules: legacy}", "{name: namespace, value: NS-operators}")
	r.await("KfDef k", available)
	a := r.await("ConfigMap NS-base/a")

	// Without the annotation, the KfDef is as an earlier version left it.
	r.patch("KfDef k", "metadata: {annotations: {kfdef.watchwright.dev/build-rules: null}}")
	r.restsAcrossRestart()
	r.layeredKfDef("k", "")
	r.await("KfDef k", available)
	r.dropMetadata()
	r.restsAcrossRestart()
	r.await("ConfigMap NS-base/a", has(string(a.GetUID()), "metadata", "uid"))
	r.gone("ConfigMap a", "ConfigMap NS-operators/a")

	r.patch("KfDef k", "metadata: {annotations: {kfdef.watchwright.dev/build-rules: new}}")
	r.await("KfDef k", is("Degraded", "BuildFailed", `must be "kfctl" or "legacy"`))
	r.patch("KfDef k", "metadata: {annotations: {kfdef.watchwright.dev/build-rules: kfctl}}")
	r.await("ConfigMap a")
	r.gone("ConfigMap NS-base/a")
	r.patch("KfDef k", "metadata: {annotations: {kfdef.watchwright.dev/build-rules: null}}")
	r.restsAcrossRestart()
	r.alive("ConfigMap a")
}

func TestKfDefWithKfctlFinalizerIsDeleted(t *testing.T) {
	t.Parallel()
	const finalizer = ", finalizers: [kfdef-finalizer.kfdef.apps.kubeflow.org]"
	r := newKfdefRig(t)
	r.apply(namespace("NS-other"))
	r.app("app", clusterRole)
	r.apply(configMap("kfctls, annotations: {kfctl.kubeflow.io/kfdef-instance: old.NS}", "1"))
	r.kfdef("old"+finalizer, "app")
	r.delete("KfDef old")
	r.kfdef("foreign, namespace: NS-other"+finalizer, "app")
	r.delete("KfDef NS-other/foreign")
	r.run(r.specFor("NS, NS-other", allowed), c.Config)
	r.gone("KfDef old")
	r.warned("old", "KfctlFinalizerRemoved", "are not deleted")

	r.kfdef("k"+finalizer, "app")
	r.await("KfDef k", available)
	r.delete("KfDef k")
	r.gone("KfDef k", "ClusterRole NS")
	r.alive("ConfigMap kfctls")
	r.await("KfDef NS-other/foreign", has("[kfdef-finalizer.kfdef.apps.kubeflow.org]", "metadata", "finalizers"))
}

func TestKfDefWithAnAliasBombCostsOnlyItself(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("bomb", "{apiVersion: v1, kind: ConfigMap, metadata: {name: bomb}, data: &a {b: *a}}")
	r.app("app", configMap("a", "1"))
	r.serve()
	r.kfdef("bomb", "bomb")
	r.await("KfDef bomb", is("Degraded", "BuildFailed", "bomb/objects.yaml: its YAML nests deeper"))
	r.kfdef("k", "app")
	r.await("KfDef k", available)
}
