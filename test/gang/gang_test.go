//go:build gang

// Package gang gives TrainJobs with spec.scheduling to the real kube-scheduler, on Nodes that have no kubelet.
// It needs Kubernetes 1.37 or later.
package gang

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/handlers/trainjob"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	options := cluster.Options{Install: cluster.Trainer, APIServerFlags: cluster.WorkloadFlags}
	cluster.Main(m, &c, options, func(ctx context.Context, c *cluster.Cluster) error {
		for program, args := range map[string][]string{"kube-scheduler": nil, "kube-controller-manager": {"--controllers=job,podgroup-protection-controller"}} {
			if _, err := c.StartComponent(ctx, program, append(args, cluster.WorkloadGates)...); err != nil {
				return err
			}
		}
		_, err := c.StartJobSet(ctx)
		return err
	})
}

// scenario is an MPI job whose launcher waits for its workers and shares their gang. Each Pod fills a node.
type scenario struct {
	*testing.T

	ns string
}

func start(t *testing.T, nodes, workers int) scenario {
	s := scenario{t, c.Namespace(t)}
	for i := range nodes {
		s.addNode(i)
	}
	job := func(name, more string) string {
		return fmt.Sprintf(`{name: %s, template: {spec: {template: {spec: {nodeSelector: {pool: %s}, tolerations: [{operator: Exists}],
			containers: [{name: node, image: i, resources: {requests: {cpu: 1}}}]}}}}, %s}`, name, s.ns, more)
	}
	c.MustApply(t, s.ns, fmt.Sprintf(`---
{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainingRuntime, metadata: {name: mpi}, spec: {mlPolicy: {mpi: {}},
  scheduling: {replicatedJobs: [{targetReplicatedJobs: [node, launcher]}]}, template: {spec: {replicatedJobs: [%s, %s]}}}}`,
		job("node", ""), job("launcher", "dependsOn: [{name: node, status: Ready}]")))
	c.MustApply(t, s.ns, fmt.Sprintf(`---
{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: j}, spec: {runtimeRef: {kind: TrainingRuntime, name: mpi}, trainer: {numNodes: %d}}}`, workers))
	return s
}

func (s scenario) addNode(i int) {
	name := fmt.Sprint(s.ns, "-", i)
	c.MustApply(s.T, "", fmt.Sprintf("---\n{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {pool: %s}}}", name, s.ns))
	_, err := c.Kube.CoreV1().Nodes().PatchStatus(s.Context(), name, []byte(`{"status": {"allocatable": {"cpu": 1, "pods": 10}}}`))
	cluster.Must(s.T, err)
}

func (s scenario) bound() []corev1.Pod {
	pods, err := c.Kube.CoreV1().Pods(s.ns).List(s.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName!="})
	cluster.Must(s.T, err)
	return pods.Items
}

func (s scenario) waitBound(want int) {
	s.Helper()
	s.waitPods("bound", want, func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" })
}

func (s scenario) waitPods(state string, want int, match func(corev1.Pod) bool) {
	s.Helper()
	cluster.Eventually(s.T, func() error {
		pods, err := c.Kube.CoreV1().Pods(s.ns).List(s.Context(), metav1.ListOptions{})
		cluster.Must(s.T, err)
		return count("Pods are "+state, pods.Items, want, match)
	})
}

func (s scenario) waitGroups(state string, want int, match func(unstructured.Unstructured) bool) {
	s.Helper()
	cluster.Eventually(s.T, func() error {
		groups, err := c.Client(s.T, "scheduling.k8s.io/v1beta1", "PodGroup", s.ns).List(s.Context(), metav1.ListOptions{})
		cluster.Must(s.T, err)
		return count("PodGroups are "+state, groups.Items, want, match)
	})
}

func count[T any](what string, items []T, want int, match func(T) bool) error {
	if got := len(slices.DeleteFunc(items, func(item T) bool { return !match(item) })); got != want {
		return fmt.Errorf("%d %s, want %d", got, what, want)
	}
	return nil
}

func (s scenario) suspend(suspend bool) {
	_, err := c.Client(s.T, "trainer.kubeflow.org/v1alpha1", "TrainJob", s.ns).Patch(s.Context(), "j", types.MergePatchType,
		fmt.Appendf(nil, `{"spec": {"suspend": %t}}`, suspend), metav1.PatchOptions{})
	cluster.Must(s.T, err)
}

// remove ends the deletion of Pods, as their kubelets would.
func (s scenario) remove(pods []corev1.Pod) {
	for _, pod := range pods {
		cluster.Must(s.T, c.Kube.CoreV1().Pods(s.ns).Delete(s.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	}
}

func TestGangs(t *testing.T) {
	spec, err := os.ReadFile(cluster.Path("deploy", "overlays", "trainer-workloads", "spec.yaml"))
	cluster.Must(t, err)
	testengine.Start(t, string(spec)+"      diagnoseAfterSeconds: 1\n", engine.Options{
		Config: c.Config, Registry: testengine.Registry(map[string]engine.Factory{"trainjob": trainjob.New, "mpi": mpi.New}),
	}).WaitSynced()

	t.Run("a job that fits is bound whole, and then its launcher", func(t *testing.T) {
		s := start(t, 4, 3)
		s.waitBound(3)
		for _, pod := range s.bound() {
			_, err := c.Kube.CoreV1().Pods(s.ns).Patch(t.Context(), pod.Name, types.MergePatchType,
				[]byte(`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`), metav1.PatchOptions{}, "status")
			cluster.Must(t, err)
		}
		s.waitBound(4)
	})
	// The PodGroup is deleted at the suspension, and stays for as long as any Pod names it, old or new.
	t.Run("a job that is resumed before its old Pods have gone is bound whole again", func(t *testing.T) {
		s := start(t, 3, 3)
		s.waitBound(3)
		old := s.bound()
		s.suspend(true)
		s.waitGroups("being deleted", 1, func(group unstructured.Unstructured) bool { return group.GetDeletionTimestamp() != nil })
		s.waitPods("terminating", 3, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		s.suspend(false)
		s.waitPods("new", 3, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil })
		s.remove(old)
		s.waitPods("bound anew", 3, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && pod.Spec.NodeName != "" })

		// This time the PodGroup goes, and the job gets another.
		s.suspend(true)
		s.waitPods("running", 0, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil })
		s.remove(s.bound())
		s.waitBound(0)
		s.waitGroups("left", 0, func(unstructured.Unstructured) bool { return true })
		s.suspend(false)
		s.waitBound(3)
	})
	t.Run("a job that does not fit gets no Pod bound, and an Event", func(t *testing.T) {
		s := start(t, 2, 3)
		cluster.Eventually(t, func() error {
			events, err := c.Kube.CoreV1().Events(s.ns).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=TrainJob,reason=Unschedulable"})
			cluster.Must(t, err)
			if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.HasPrefix(e.Message, "Pod j-node-0-") }) {
				return fmt.Errorf("the job's Events are %v", events.Items)
			}
			return nil
		})
		if bound := len(s.bound()); bound > 0 {
			t.Errorf("%d Pods of the gang are bound", bound)
		}
		s.addNode(2)
		s.waitBound(3)
	})
}
