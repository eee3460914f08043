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
	r.T.Cleanup(func() { manager.Stop() })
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
