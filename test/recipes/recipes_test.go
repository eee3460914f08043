// Package recipes_test runs recipes as they are in the repository, with just their own roles, beside the workload controllers.
package recipes_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestMain(m *testing.M) { Main(m) }

func start(t *testing.T, name string) *Scenario {
	t.Helper()
	r, spec := NewScenario(t), ReadFile(t, cluster.Path("examples", "recipes", name+".yaml"))
	r.Run(spec, r.LeastRights(spec))
	return r
}

func startControllers(r *Scenario, names ...string) {
	r.T.Helper()
	manager, err := r.Cluster.StartControllerManager(r.T.Context(), append(names, "serviceaccount")...)
	cluster.Must(r.T, err)
	r.T.Cleanup(manager.Kill)
}

func awaitPods(r *Scenario, want int) (pods []string) {
	r.T.Helper()
	cluster.Eventually(r.T, func() error {
		list, err := r.Cluster.Kube.CoreV1().Pods(r.NS).List(r.T.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		pods = nil
		for _, pod := range list.Items {
			pods = append(pods, "Pod "+pod.Name)
		}
		return Equal("the number of Pods", len(pods), want)
	})
	return pods
}

func TestCopiesAreReplacedOnlyForAnotherType(t *testing.T) {
	cluster.Must(t, NewScenario(t).Cluster.ApplyFiles(t.Context(), "", cluster.Path("examples/recipes/objects/team.yaml")))
	r := start(t, "copy-secret")
	first := r.Await("Secret search/registry")
	r.Patch("Secret infra/registry", "data: {token: YQ==}")
	r.Await("Secret search/registry", Has("YQ==", "data", "token"), Has(string(first.GetUID()), "metadata", "uid"))
	r.Delete("Secret infra/registry")
	r.Apply("{apiVersion: v1, kind: Secret, metadata: {name: registry, namespace: infra}, type: kubernetes.io/basic-auth, data: {password: Yg==}}")
	r.Await("Secret search/registry", Replaces(first), Has("kubernetes.io/basic-auth", "type"), Has("map[password:Yg==]", "data"))
	r.RestsAcrossRestart()
}

func TestAWebAppRunsUnderATeamsQuotaAndKeepsItsReplicas(t *testing.T) {
	teams, r := start(t, "team-namespace"), start(t, "webapp")
	startControllers(r, "deployment", "replicaset", "resourcequota")
	r.Patch("Namespace "+r.NS, "metadata: {labels: {team: shop}}")
	r.Await("ResourceQuota team", Has("0", "status", "used", "pods"))
	teams.Settle()
	r.Apply("{apiVersion: example.watchwright.dev/v1, kind: WebApp, metadata: {name: shop}, spec: {image: a, replicas: 3, host: ''}}")
	pods := awaitPods(r, 3)

	r.Patch("WebApp shop", "spec: {replicas: null}")
	r.Await("WebApp shop", UpToDate)
	r.Settle()
	deployment := r.Await("Deployment shop", Has("3", "spec", "replicas"))
	if owners := fmt.Sprint(deployment.Object["metadata"]); strings.Count(owners, "f:replicas:") != 1 {
		t.Errorf("only the replicas in the status should have an owner: %s", owners)
	}
	r.Alive(pods...)
	r.Patch("WebApp shop", "spec: {replicas: 0}")
	r.Await("Deployment shop", Has("0", "spec", "replicas"))
	r.Patch("WebApp shop", "spec: {replicas: null}")
	r.Await("Deployment shop", Has("1", "spec", "replicas"))
}

func TestMirrorsCacheOnlyTheirSources(t *testing.T) {
	r := start(t, "mirror")
	secret := func(name, namespace, annotations, value string) {
		r.Apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s, annotations: {%s}}, data: {k: %s}}",
			name, namespace, strings.ReplaceAll(annotations, "@", "reflector.v1.k8s.emberstack.com/"), value))
	}
	for i := range 20 {
		secret(fmt.Sprint("large-", i), r.NS, "", strings.Repeat("A", 900<<10))
	}
	r.Apply(Namespace("mirrored-a"))
	r.Apply(Namespace("mirrored-b"))
	secret("tls", "mirrored-a", `@reflects: NS/tls, @auto-reflects: "True"`, "b2xk")
	old := r.Await("Secret mirrored-a/tls")
	const allowed = `@reflection-allowed: "true", @reflection-auto-enabled: "true", @reflection-allowed-namespaces: `
	secret("tls", r.NS, allowed+"mirrored-.*", "bmV3")
	r.Await("Secret mirrored-a/tls", Has("bmV3", "data", "k"), Has(string(old.GetUID()), "metadata", "uid"))
	r.Await("Secret mirrored-b/tls", Has("bmV3", "data", "k"))
	r.RestsAcrossRestart()
	for _, w := range r.Status().Watches {
		if w.Kind == "Secret" && w.Objects > 2 {
			t.Errorf("watch %s caches %d objects", w.Name, w.Objects)
		}
	}

	r.Proxy.Reset()
	secret("tls", r.NS, allowed+"mirrored-.*", "bmV4")
	r.Await("Secret mirrored-b/tls", Has("bmV4", "data", "k"))
	r.Settle()
	if lists := r.Proxy.Requests(cluster.On("list", "secrets")); len(lists) > 0 {
		t.Errorf("a change of the source sent %v", lists)
	}
	secret("tls", r.NS, allowed+"mirrored-a", "bmV4")
	r.Gone("Secret mirrored-b/tls")
	r.Alive("Secret mirrored-a/tls")
	secret("tls", r.NS, "", "bmV4")
	r.Gone("Secret mirrored-a/tls")
}

func TestObjectsGoAfterTheirTTL(t *testing.T) {
	r := start(t, "delete-after-ttl")
	r.Apply(Namespace("preview, annotations: {janitor/ttl: 1s}"))
	for name, ttl := range map[string]string{"short": "1s", "long": "7d", "forever": "forever"} {
		r.Apply(ConfigMap(name+", annotations: {janitor/ttl: "+ttl+"}", "1"))
	}
	r.Holds(2)
	r.Confirm()
	r.Gone("ConfigMap short", "Namespace preview")
	r.Alive("ConfigMap long", "ConfigMap forever")
}

func TestAFinishedJobStaysWhileItsPodIsKept(t *testing.T) {
	r := start(t, "delete-finished")
	r.Confirm()
	const pod = "{restartPolicy: Never, containers: [{name: a, image: a}]}"
	r.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	job := r.Apply("{apiVersion: batch/v1, kind: Job, metadata: {name: kept}, spec: {template: {spec: " + pod + "}}}")
	r.Apply("{apiVersion: batch/v1, kind: Job, metadata: {name: own-ttl}, spec: {ttlSecondsAfterFinished: 2592000, template: {spec: " + pod + "}}}")
	r.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: kept, annotations: {watchwright.dev/keep: "true"},
  labels: {batch.kubernetes.io/controller-uid: ` + string(job.GetUID()) + "}}, spec: " + pod + "}")
	for _, name := range []string{"kept", "own-ttl"} {
		r.SetStatus("Job "+name, strings.ReplaceAll(`{startTime: AT, completionTime: AT, conditions: [
  {type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True", lastTransitionTime: AT}]}`, "AT", `"2020-01-01T00:00:00Z"`))
	}
	r.Settle()
	r.Alive("Job kept")
	r.Patch("Pod kept", "metadata: {annotations: null}")
	r.Gone("Job kept")
	r.Alive("Job own-ttl")
}
