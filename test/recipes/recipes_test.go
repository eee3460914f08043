// Package recipes_test runs recipes as they are in the repository, with just their printed roles, beside the workload controllers.
// Each recipe watches every namespace, so the tests take turns. Those of restart-on-change and export-conditions are with their handlers.
package recipes_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestMain(m *testing.M) { Main(m) }

// startControllers adds these to the garbage collector, for as long as the control plane runs.
var startControllers sync.Once

func start(t *testing.T, name string) *Scenario {
	t.Helper()
	r, file := NewScenario(t), cluster.Path("examples", "recipes", name+".yaml")
	startControllers.Do(func() {
		_, err := r.Cluster.StartControllerManager(context.Background(), "deployment", "replicaset", "job", "resourcequota", "serviceaccount")
		cluster.Must(t, err)
	})
	r.Run(ReadFile(t, file), r.PrintedRoles(file))
	return r
}

func TestEveryRecipeHasCasesAndASectionInTheManual(t *testing.T) {
	files, err := filepath.Glob(cluster.Path("examples", "recipes", "*.yaml"))
	cluster.Must(t, err)
	page := ReadFile(t, cluster.Path("docs", "recipes.md"))
	for _, file := range files {
		if name := strings.TrimSuffix(file, ".yaml"); !strings.HasSuffix(name, "_test") {
			WantText(t, ReadFile(t, name+"_test.yaml"), "expect:")
			WantText(t, page, "(../examples/recipes/"+filepath.Base(file)+")")
		}
	}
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

func TestAMemcachedGetsItsKindAndItsPods(t *testing.T) {
	r := start(t, "memcached")
	t.Parallel() // The server allows owner references to a new kind only after 30 seconds, which the other tests fill.
	cluster.Must(t, r.Cluster.ApplyFiles(t.Context(), r.NS, cluster.Path("examples/recipes/objects/memcached.yaml")))
	pod := awaitPods(r, 1)[0]
	WantText(t, fmt.Sprint(r.Await(pod).Object["spec"]), "--memory-limit=128", "memory:160Mi")
	r.Await("Service sessions", Has("None", "spec", "clusterIP"))
	r.SetStatus(pod, `{phase: Running, conditions: [{type: Ready, status: "True"}]}`)
	memcacheds := r.Cluster.Client(t, "example.watchwright.dev/v1", "Memcached", r.NS)
	cluster.Eventually(t, func() error {
		obj, err := memcacheds.Get(t.Context(), "sessions", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return errors.Join(Has("sessions."+r.NS+".svc:11211", "status", "endpoint")(obj),
			Equal("ready in "+cluster.Conditions(obj), strings.HasPrefix(cluster.Conditions(obj), "Ready=True"), true))
	})
	r.Await("Deployment sessions", Has("1", "status", "availableReplicas"))
	r.RestsAcrossRestart()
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
	// The only other mirror that the namespace should have cannot be made.
	secret("taken", "mirrored-a", "", "b3du")
	secret("taken", r.NS, allowed+"mirrored-a", "bmV3")
	r.Settle()
	secret("tls", r.NS, "", "bmV4")
	r.Gone("Secret mirrored-a/tls")
	r.Await("Secret mirrored-a/taken", Has("b3du", "data", "k"))
}

func TestObjectsGoAfterTheirTTL(t *testing.T) {
	r := start(t, "delete-after-ttl")
	r.Apply(Namespace("preview, annotations: {janitor/ttl: 1s}"))
	for name, ttl := range map[string]string{"short": "1s", "long": "7d", "forever": "forever"} {
		r.Apply(ConfigMap(name+", annotations: {janitor/ttl: "+ttl+"}", "1"))
	}
	// The Deployment loses its TTL, and its ReplicaSet keeps the copy.
	r.Apply(strings.Replace(Deployment, "name: app,", "name: app, annotations: {janitor/ttl: 1s},", 1))
	pods := awaitPods(r, 2)
	r.Patch("Deployment app", "metadata: {annotations: {janitor/ttl: null}}")
	r.Apply("{apiVersion: batch/v1, kind: Job, metadata: {name: short, annotations: {janitor/ttl: 1s}}, spec: {suspend: true, template: {spec: " + pod + "}}}")
	r.Holds(3)
	r.Confirm()
	r.Gone("ConfigMap short", "Namespace preview", "Job short")
	r.Settle()
	r.Alive(pods...)
	r.Alive("ConfigMap long", "ConfigMap forever")
}

const pod = "{restartPolicy: Never, containers: [{name: a, image: a}]}"

func TestAFinishedJobStaysWhileItsPodIsKept(t *testing.T) {
	r := start(t, "delete-finished")
	r.Confirm()
	r.Apply("{apiVersion: batch/v1, kind: Job, metadata: {name: own-ttl}, spec: {ttlSecondsAfterFinished: 2592000, template: {spec: " + pod + "}}}")
	finish := func(job, pod string) {
		r.SetStatus(pod, "{phase: Succeeded}")
		r.Await(job, Has("1", "status", "succeeded"), func(obj *unstructured.Unstructured) error {
			return Equal("complete", strings.Contains(cluster.Conditions(obj), "Complete=True"), true)
		})
		r.SetStatus(job, `{conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True", lastTransitionTime: "2020-01-01T00:00:00Z"}]}`)
	}
	finish("Job own-ttl", awaitPods(r, 1)[0])
	r.Apply(`{apiVersion: batch/v1, kind: Job, metadata: {name: kept}, spec: {template: {metadata: {annotations: {watchwright.dev/keep: "true"}}, spec: ` + pod + "}}}")
	kept := awaitPods(r, 2)[0]
	finish("Job kept", kept)
	r.Settle()
	r.Alive("Job kept")
	r.Patch(kept, "metadata: {annotations: null}")
	r.Gone("Job kept", kept)
	r.Alive("Job own-ttl")
}

func TestManyFinishedJobsAskOnlyForThePodsOfJobs(t *testing.T) {
	r := start(t, "delete-finished")
	const jobs = 55
	var last *unstructured.Unstructured
	finish := func(name string, at time.Time) {
		r.SetStatus("Job "+name, strings.ReplaceAll(`{startTime: "2020-01-01T00:00:00Z", conditions: [
  {type: FailureTarget, status: "True"}, {type: Failed, status: "True", lastTransitionTime: AT}]}`, "AT", `"`+at.UTC().Format(time.RFC3339)+`"`))
	}
	for i := range jobs {
		// The Job controller leaves these alone, so that they cost no Pods.
		last = r.Apply(fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: j%d}, spec: {managedBy: example.com/test, template: {spec: %s}}}", i, pod))
		if i == jobs-1 {
			r.Settle() // The last Job finds every exact watch taken.
		}
		finish(last.GetName(), time.Now())
	}
	r.Await("ServiceAccount default")
	r.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: kept, annotations: {watchwright.dev/keep: "true"},
  labels: {batch.kubernetes.io/controller-uid: ` + string(last.GetUID()) + "}}, spec: " + pod + "}")
	r.Settle()
	cluster.Must(t, Equal("watches", len(r.Status().Watches), 2+50+1))
	for _, req := range r.Proxy.Requests(cluster.On("", "pods")) {
		if req.Query.Get("labelSelector")+req.Query.Get("fieldSelector") == "" {
			t.Errorf("%v asks for every Pod", req)
		}
	}
	finish(last.GetName(), time.Now().Add(-48*time.Hour))
	r.Settle()
	r.Holds(0)
	r.Patch("Pod kept", "metadata: {annotations: null}")
	r.Holds(1)
}
