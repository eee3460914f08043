//go:build interop

package dropin

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/test/cluster"
)

// keepAlive renews a Node's status as a kubelet would, until stop is called. The Node is deleted after the test.
func keepAlive(t *testing.T, name string) (stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	beat := func(ctx context.Context) {
		const status = `{"status": {"allocatable": {"cpu": 1, "pods": 10}, "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`
		_, _ = c.Kube.CoreV1().Nodes().PatchStatus(ctx, name, fmt.Appendf(nil, status, time.Now().Format(time.RFC3339))) // The next one makes up for it.
	}
	beat(ctx)
	go wait.UntilWithContext(ctx, beat, time.Second)
	t.Cleanup(func() {
		cluster.Must(t, c.Kube.CoreV1().Nodes().Delete(context.WithoutCancel(ctx), name, metav1.DeleteOptions{}))
	})
	return stop
}

// runOn waits for the scheduler to bind the job's one Pod, and then reports it ready.
func (j job) runOn(node string) (pod corev1.Pod) {
	j.t.Helper()
	cluster.Eventually(j.t, func() error {
		pod = j.waitPods("node", 1)[0]
		return differ("the Pod's node", node, pod.Spec.NodeName)
	})
	setPhase(j.t, pod, corev1.PodRunning)
	j.waitReady()
	return pod
}

// waitReady waits until the TrainJob's status says that its one Job is ready.
func (j job) waitReady() {
	j.t.Helper()
	await(j, j.trainJobs(), func(got struct {
		Status struct {
			Jobs []struct {
				Ready int `json:"ready"`
			} `json:"jobsStatus"`
		} `json:"status"`
	}) error {
		return differ("ready Jobs", "[{1}]", fmt.Sprint(got.Status.Jobs))
	})
}

// The scheduler and the controllers are real. The test stands in for the kubelets.
func TestAJobSaysWhyItStopped(t *testing.T) {
	startWatchwright(t)
	for program, args := range map[string][]string{
		"kube-scheduler":          nil,
		"kube-controller-manager": {"--controllers=nodelifecycle", "--node-monitor-period=1s", "--node-monitor-grace-period=8s"},
	} {
		p, err := c.StartComponent(t.Context(), program, args...)
		cluster.Must(t, err)
		p.EndWith(t)
	}
	ns := c.Namespace(t)
	// Each job gets a node of its own, whose taint keeps other tests' Pods away.
	placement := func(node string) string {
		return fmt.Sprintf("nodeSelector: {test: %s}, tolerations: [{key: test, operator: Exists}]", node)
	}
	jobs, stops := map[string]job{}, map[string]func(){}
	for _, name := range []string{"lost", "drained", "preempted", "restarted"} {
		node := name + "-node"
		c.MustApply(t, "", fmt.Sprintf("---\n{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {test: %[1]s}}, spec: {taints: [{key: test, effect: NoSchedule}]}}", node))
		stops[name] = keepAlive(t, node)
		c.MustApply(t, ns, fmt.Sprintf(`---
{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainingRuntime, metadata: {name: %s}, spec: {template: {spec: {failurePolicy: {maxRestarts: 2},
  replicatedJobs: [{name: node, template: {spec: {podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [3]}}]},
    template: {spec: {restartPolicy: Never, %s, containers: [{name: node, image: i, resources: {requests: {cpu: 1}}}]}}}}}]}}}}`, name, placement(node)))
		jobs[name] = submit(t, ns, name, "runtimeRef: {kind: TrainingRuntime, name: "+name+"}")
	}
	pods := map[string]string{}
	for name, j := range jobs {
		pods[name] = j.runOn(name + "-node").Name
	}

	stops["lost"]()
	cluster.Must(t, c.Kube.CoreV1().Pods(ns).EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pods["drained"]}}))
	c.MustApply(t, "", "---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 100}")
	cluster.Eventually(t, func() error {
		_, err := c.Apply(t.Context(), ns, "---\n{apiVersion: v1, kind: Pod, metadata: {name: urgent}, spec: {priorityClassName: urgent, "+placement("preempted-node")+
			", containers: [{name: c, image: i, resources: {requests: {cpu: 1}}}]}}")
		return err
	})
	_, err := c.Kube.CoreV1().Pods(ns).Patch(t.Context(), pods["restarted"], types.MergePatchType, []byte(`{"status": {"phase": "Failed",
		"containerStatuses": [{"name": "node", "state": {"terminated": {"exitCode": 3, "reason": "Error"}}}]}}`), metav1.PatchOptions{}, "status")
	cluster.Must(t, err)

	jobs["drained"].waitEvent("EvictionByEvictionAPI", "Pod "+pods["drained"]+": it was stopped on node drained-node")
	jobs["preempted"].waitEvent("PreemptionByScheduler", "Pod "+pods["preempted"]+": it was stopped on node preempted-node")
	jobs["restarted"].waitEvent("Restarted", "it was restarted once. ")
	lost := "Pod " + pods["lost"] + ": its node lost-node is not ready"
	jobs["lost"].waitEvent("NodeNotReady", lost)
	if out := jobs["lost"].explain(&cluster.User{Kubeconfig: c.Kubeconfig}); !strings.Contains(out, "Waiting for: "+lost) {
		t.Errorf("explain prints:\n%s", out)
	}
}
