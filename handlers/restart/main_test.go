package restart_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

var controlPlane *cluster.Cluster

// With no kubelet no Pod becomes ready. So a rolling update of a Deployment stops halfway, and one with Recreate completes.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The tests mostly wait.
	cluster.Main(m, &controlPlane, cluster.Options{}, func(ctx context.Context, c *cluster.Cluster) error {
		if _, err := c.Apply(ctx, "", "{apiVersion: v1, kind: Node, metadata: {name: node}}"); err != nil {
			return err
		}
		_, err := c.StartControllerManager(ctx, "deployment", "replicaset", "statefulset", "daemonset", "garbagecollector", "serviceaccount")
		return err
	})
}

const (
	delay = time.Second
	stamp = "watchwright.dev/restarted-at"
	auto  = `annotations: {reloader.stakater.com/auto: "true"}`
	// bothSources is part of a container.
	bothSources = "envFrom: [{configMapRef: {name: settings}}], env: [{name: A, valueFrom: {secretKeyRef: {name: shared, key: mine}}}]"
)

type scenario struct{ *Scenario }

func newScenario(t *testing.T) scenario {
	t.Helper()
	s := scenario{&Scenario{T: t, Cluster: controlPlane, NS: controlPlane.Namespace(t)}}
	s.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: info}}")
	s.Apply("{apiVersion: v1, kind: Secret, metadata: {name: shared}, stringData: {mine: hunter2, theirs: a}}")
	return s
}

// run starts the recipe in the scenario's namespace, with just the permissions that it declares.
func (s scenario) run(settings ...string) {
	s.T.Helper()
	spec := strings.NewReplacer(
		"handlers: [", "namespaces: [NS], handlers: [",
		"type: restart", fmt.Sprintf("type: restart, config: {%s}", strings.Join(append(settings, fmt.Sprint("delay: ", delay)), ", ")),
	).Replace(ReadFile(s.T, cluster.Path("examples/recipes/restart-on-change.yaml")))
	s.Run(spec, s.LeastRights(spec))
}

// start runs the recipe on the Deployment app.
func start(t *testing.T, strategy string) scenario {
	t.Helper()
	t.Parallel()
	s := newScenario(t)
	s.Apply(app(strategy, "one"))
	s.run()
	s.records(1)
	s.pod("app")
	return s
}

func app(strategy, image string) string {
	return manifest("Deployment", "app", auto, "strategy: {type: "+strategy+"}", "containers: [{name: a, image: "+image+", "+bothSources+"}]")
}

func manifest(kind, name, metadata, spec, pod string) string {
	if spec != "" {
		spec += ","
	}
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s, %s}, spec: {%s selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {tolerations: [{operator: Exists}], %[5]s}}}}`, kind, name, metadata, spec, pod)
}

func (s scenario) records(want int) (records []corev1.Secret) {
	s.T.Helper()
	cluster.Eventually(s.T, func() error {
		list, err := s.Cluster.Kube.CoreV1().Secrets(s.NS).List(s.T.Context(), metav1.ListOptions{LabelSelector: "watchwright.dev/restart-record"})
		if err != nil {
			return err
		}
		records = list.Items
		return Equal("records", len(records), want)
	})
	return records
}

// pod waits until a workload has one Pod, and that is none of these.
func (s scenario) pod(name string, not ...corev1.Pod) (pod corev1.Pod) {
	s.T.Helper()
	cluster.Eventually(s.T, func() error {
		list, err := s.Cluster.Kube.CoreV1().Pods(s.NS).List(s.T.Context(), metav1.ListOptions{LabelSelector: "app=" + name})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("%s has %d Pods (%v)\n%s", name, len(list.Items), err, s.Events()) //nolint:errorlint // err may be nil.
		}
		pod = list.Items[0]
		return Equal(name+" has its old Pod", slices.ContainsFunc(not, func(old corev1.Pod) bool { return old.UID == pod.UID }), false)
	})
	return pod
}

// begun does the kubelet's part for a Pod that has read its data. It returns in a later second.
func (s scenario) begun(pod corev1.Pod) corev1.Pod {
	s.T.Helper()
	now := time.Now()
	s.SetStatus("Pod "+pod.Name, fmt.Sprintf("{startTime: %q}", now.UTC().Format(time.RFC3339)))
	time.Sleep(time.Until(now.Truncate(time.Second).Add(time.Second)))
	return pod
}

// quiet returns once every restart that the changes so far call for has been made.
func (s scenario) quiet() {
	s.T.Helper()
	s.Settle()
	time.Sleep(delay)
	s.Settle()
}

// wantRollouts checks how many templates the namespace's Deployments have had after their first.
func (s scenario) wantRollouts(want int) {
	s.T.Helper()
	check := func() error {
		list, err := s.Cluster.Kube.AppsV1().ReplicaSets(s.NS).List(s.T.Context(), metav1.ListOptions{})
		cluster.Must(s.T, err)
		return Equal("rollouts", len(list.Items)-1, want)
	}
	cluster.Eventually(s.T, check)
	s.quiet()
	cluster.Must(s.T, check())
}

func stampOf(obj *unstructured.Unstructured) string {
	value, _, _ := unstructured.NestedString(obj.Object, "spec", "template", "metadata", "annotations", stamp)
	return value
}

func stamped(obj *unstructured.Unstructured) error {
	return Equal("restarted", stampOf(obj) != "", true)
}

// replace does what kubectl replace does.
func (s scenario) replace(text string) {
	s.T.Helper()
	objects, err := cluster.Decode("---\n" + text)
	cluster.Must(s.T, err)
	client, _ := s.Locate(objects[0].GetKind() + " " + objects[0].GetName())
	_, err = client.Update(s.T.Context(), objects[0], metav1.UpdateOptions{})
	cluster.Must(s.T, err)
}
