//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

// Each test runs one of the released examples under the released program, and then under the current one.

func TestUpgradeTrainer(t *testing.T) {
	in := newInstallation(t)
	in.useWebhooks()
	in.install(released.read(t, "examples/trainer/spec.yaml"))
	in.registerWebhooks(cluster.TrainerWebhooks.Objects(t.Context()))
	const jobSets = "jobset.x-k8s.io/v1alpha2"
	mpi := released.read(t, "examples/trainer/trainjob.yaml")
	torch := func(name string, suspend bool) string {
		return fmt.Sprintf(`{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: %s},
			spec: {suspend: %t, runtimeRef: {name: torch-distributed}, trainer: {numNodes: 2, resourcesPerNode: {limits: {cpu: 500m}}}}}`, name, suspend)
	}
	in.apply(mpi)
	in.apply(torch("running", false))
	in.apply(torch("suspended", true))
	for _, text := range []string{`"name":"hello-mpi"`, `"name":"running"`, `"suspend":true`} {
		in.waitFor(jobSets, "JobSet", in.namespace, text, true)
	}
	in.waitFor("v1", "Secret", in.namespace, "hello-mpi", true)
	in.waitFor("v1", "ConfigMap", in.namespace, "hostfile", true)

	in.upgrade("trainjobs", func() {
		// These writes pass through the new webhooks, with the old certificate. Resuming reads the old snapshot.
		in.apply(torch("suspended", false))
		in.waitFor(jobSets, "JobSet", in.namespace, `"suspend":true`, false)
		in.apply(strings.Replace(mpi, "hello-mpi", "later", 1))
		in.waitFor(jobSets, "JobSet", in.namespace, `"name":"later"`, true)
	})
}

// siteHook gives a Site a ConfigMap for each page, and asks to see the ConfigMap "theme".
func siteHook(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/customize" {
		fmt.Fprint(w, `{"relatedResources": [{"apiVersion": "v1", "resource": "configmaps", "names": ["theme"]}]}`)
		return
	}
	var request struct {
		Parent struct {
			Spec struct{ Pages map[string]string }
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var children []string
	for page, text := range request.Parent.Spec.Pages {
		children = append(children, fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"text": %q}}`, page, text))
	}
	fmt.Fprintf(w, `{"status": {"published": %d}, "children": [%s]}`, len(children), strings.Join(children, ", "))
}

func TestUpgradeHook(t *testing.T) {
	in := newInstallation(t)
	in.useShard()
	hook := httptest.NewServer(http.HandlerFunc(siteHook))
	defer hook.Close()
	in.apply(released.read(t, "examples/hook/crd.yaml"))
	in.install(strings.Replace(released.read(t, "examples/hook/spec.yaml"), "http://127.0.0.1:8000/sync",
		hook.URL+"/sync\n      customizeURL: "+hook.URL+"/customize", 1), cluster.Rule("", "configmaps", "list", "watch"))
	site := func(pages string) string {
		return `{apiVersion: example.watchwright.dev/v1, kind: Site, metadata: {name: blog}, spec: {pages: {` + pages + `}}}`
	}
	in.apply(site("home: first, about: pruned"))
	in.waitFor("example.watchwright.dev/v1", "Site", in.namespace, `"published":2`, true)

	in.upgrade("sites", func() {
		in.apply(site("home: second"))
		in.waitFor("v1", "ConfigMap", in.namespace, "second", true)
		in.waitFor("v1", "ConfigMap", in.namespace, "pruned", false)
	})
}

func TestUpgradeKfDef(t *testing.T) {
	in := newInstallation(t)
	example := func(file string) string {
		return strings.NewReplacer("/srv/manifests", filepath.Join(released.dir, "examples/kfdef/repo"), "default", in.namespace).
			Replace(released.read(t, "examples/kfdef/"+file))
	}
	in.apply(released.read(t, "examples/kfdef/crd.yaml"))
	verbs := []string{"get", "list", "watch", "create", "patch", "delete"}
	in.install(example("spec.yaml"), cluster.Rule("", "namespaces", verbs...), cluster.Rule("", "configmaps", verbs...),
		cluster.Rule("apps", "deployments", verbs...), cluster.Rule("rbac.authorization.k8s.io", "clusterroles", verbs...))
	in.apply(example("kfdef.yaml"))
	in.waitFor("kfdef.apps.kubeflow.org/v1", "KfDef", in.namespace, "4 objects are applied", true)

	in.upgrade("kfdefs", func() {
		// The example's base names a namespace other than the KfDef's. Without a parameter for that, its objects would move.
		if !strings.Contains(example("kfdef.yaml"), "name: namespace") {
			in.waitFor("kfdef.apps.kubeflow.org/v1", "KfDef", in.namespace, "greeter/greeter to "+in.namespace, true)
		}
		in.apply(strings.NewReplacer("Good morning", "Good evening", "default", in.namespace).Replace(
			strings.Replace(current.read(t, "examples/kfdef/kfdef.yaml"), "/srv/manifests", filepath.Join(released.dir, "examples/kfdef/repo"), 1)))
		in.waitFor("kfdef.apps.kubeflow.org/v1", "KfDef", in.namespace, "LegacyBuildRules", false)
		in.waitFor("v1", "ConfigMap", "greeter", "Good evening", true)
	})
	cluster.Must(t, c.Client(t, "kfdef.apps.kubeflow.org/v1", "KfDef", in.namespace).Delete(t.Context(), "demo.v1", metav1.DeleteOptions{}))
	in.waitFor("rbac.authorization.k8s.io/v1", "ClusterRole", "", "greeter-reader", false)
}

func TestUpgradeKueue(t *testing.T) {
	in := newInstallation(t)
	in.useWebhooks()
	in.install(released.read(t, "examples/kueue/spec.yaml"))
	in.registerWebhooks(cluster.Decode(released.read(t, "examples/kueue/webhooks.yaml")))
	in.apply(released.read(t, "examples/kueue/queue.yaml"))
	const workloads = "kueue.x-k8s.io/v1beta2"
	// The released version ignores this label and this annotation. Its Workloads must stay even so.
	create := func(name string) unstructured.Unstructured {
		in.apply(strings.NewReplacer("name: render\n  labels:", "name: "+name+
			"\n  annotations: {kueue.x-k8s.io/job-min-parallelism: '1'}\n  labels:\n    kueue.x-k8s.io/max-exec-time-seconds: '600'",
		).Replace(released.read(t, "examples/kueue/job.yaml")))
		return in.waitFor(workloads, "Workload", in.namespace, "job-"+name, true)[0]
	}
	admitted := create("admitted")
	create("waiting")
	// The test plays Kueue's part.
	setConditions := func(types ...string) {
		var conditions []string
		for _, name := range types {
			conditions = append(conditions, `{"type": "`+name+`", "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}`)
		}
		_, err := c.Client(t, workloads, "Workload", in.namespace).Patch(t.Context(), admitted.GetName(), "application/merge-patch+json",
			[]byte(`{"status": {"admission": {"clusterQueue": "example", "podSetAssignments": [{"name": "main", "count": 3, "flavors": {"cpu": "spot"}}]},
				"conditions": [`+strings.Join(conditions, ", ")+`]}}`), metav1.PatchOptions{}, "status")
		cluster.Must(t, err)
	}
	setConditions("QuotaReserved", "Admitted")
	in.waitFor("batch/v1", "Job", in.namespace, `"example.com/capacity":"spot"`, true)

	in.upgrade("", func() {
		setConditions("QuotaReserved", "Admitted", "Evicted")
		in.waitFor("batch/v1", "Job", in.namespace, "example.com/", false)
		in.waitFor(workloads, "Workload", in.namespace, "podSetAssignments", false)
		create("later")
	})
}
