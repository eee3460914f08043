//go:build interop

package kueue_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/kueuetest"
)

// underKueue runs f with Kueue's own integration in the handler's place, and then hands over to the handler. It
// restarts Kueue, so the test must not be parallel. Kueue's job webhooks are not registered: create jobs suspended.
func underKueue(w *kueuetest.World, f func()) {
	w.Helper()
	w.Engine.Stop()
	w.Must(startKueue(w.Context(), "batch/job, kubeflow.org/mpijob"))
	defer func() {
		w.Must(startKueue(w.Context(), otherIntegration))
		w.Start()
	}()
	f()
}

// suspendedRender creates the example's Job, suspended, with replacements given as old, new, old, new.
func suspendedRender(w *kueuetest.World, name string, replacements ...string) *kueuetest.Job {
	w.Helper()
	text := example(w, "kueue/job.yaml", "name: render\n  labels", "name: "+name+"\n  labels", "parallelism:", "suspend: true\n  parallelism:")
	return w.Create(strings.NewReplacer(replacements...).Replace(text))
}

// rackQueue adds the queue "racks", whose one flavor places pods by rack, and a node in rack r1.
func rackQueue(w *kueuetest.World) {
	w.Helper()
	c.MustApply(w.T, w.Namespace, fmt.Sprintf(`
apiVersion: v1
kind: Node
metadata: {name: racked, labels: {example.com/capacity: racked, example.com/rack: r1, kubernetes.io/os: linux}}
---
{apiVersion: %[1]s, kind: Topology, metadata: {name: racks}, spec: {levels: [{nodeLabel: example.com/rack}]}}
---
{apiVersion: %[1]s, kind: ResourceFlavor, metadata: {name: racks}, spec: {topologyName: racks, nodeLabels: {example.com/capacity: racked}}}
---
apiVersion: %[1]s
kind: ClusterQueue
metadata: {name: racks}
spec: {namespaceSelector: {}, resourceGroups: [{coveredResources: [cpu], flavors: [{name: racks, resources: [{name: cpu, nominalQuota: 100}]}]}]}
---
{apiVersion: %[1]s, kind: LocalQueue, metadata: {name: racks}, spec: {clusterQueue: racks}}`, kueuetest.Kueue))
	nodes := c.Client(w.T, "v1", "Node", "")
	w.Must(w.Patch(nodes, "racked", `spec: {taints: null}`))
	w.Must(w.Patch(nodes, "racked", `status: {allocatable: {cpu: "100", pods: "100"}, conditions: [{type: Ready, status: "True"}]}`, "status"))
}

// waitUngated waits for Kueue to have put the job's three pods in the rack and removed their gates.
func waitUngated(j *kueuetest.Job) {
	j.Helper()
	j.Eventually(func() error {
		pods, err := c.Kube.CoreV1().Pods(j.Namespace).List(j.Context(), metav1.ListOptions{LabelSelector: "job-name=" + j.Created.GetName()})
		if err != nil {
			return err
		}
		var ungated int
		for _, pod := range pods.Items {
			if pod.DeletionTimestamp == nil && len(pod.Spec.SchedulingGates) == 0 && pod.Spec.NodeSelector["example.com/rack"] == "r1" {
				ungated++
			}
		}
		if ungated != 3 {
			return fmt.Errorf("%d of the %d pods of %s are ungated in the rack, want 3", ungated, len(pods.Items), j.Created.GetName())
		}
		return nil
	})
}

func TestTakeoverOfPartialAndTopologyAdmissions(t *testing.T) {
	w := exampleWorld(t, "kueue")
	rackQueue(w)
	var partial, gated *kueuetest.Job
	underKueue(w, func() {
		partial = suspendedRender(w, "partial", ": 3\n", ": 10\n", "  labels:", "  annotations: {kueue.x-k8s.io/job-min-parallelism: '2'}\n  labels:")
		gated = suspendedRender(w, "gated", "queue-name: main", "queue-name: racks")
		waitPods(partial, 4)
		waitUngated(gated)
	})
	w.RegisterWebhooks()
	for _, j := range []*kueuetest.Job{partial, gated} {
		j.WaitWorkload(adopted)
	}
	w.Engine.WaitIdle()
	if writes := w.Proxy.Requests(cluster.On("patch", "jobs")); len(writes) > 0 {
		t.Errorf("the takeover wrote to jobs: %v", writes)
	}

	// The first stop restores from Kueue's Workload, and the second from the handler's own record.
	for range 2 {
		for j, waitRunning := range map[*kueuetest.Job]func(){partial: func() { waitPods(partial, 4) }, gated: func() { waitUngated(gated) }} {
			name := j.WaitWorkload().Name
			w.Must(w.Patch(w.WorkloadClient(), name, `spec: {active: false}`))
			j.WaitWorkload(kueuetest.Pending)
			j.WaitRestored()
			if got, want := kueuetest.Field(j.Get(), "spec.parallelism"), kueuetest.Field(j.Created, "spec.parallelism"); got != want {
				t.Errorf("%s was restored to a parallelism of %v, want %v", j.Created.GetName(), got, want)
			}
			w.Must(w.Patch(w.WorkloadClient(), name, `spec: {active: true}`))
			waitRunning()
		}
	}
	waitUngated(suspendedRender(w, "new", "queue-name: main", "queue-name: racks",
		"  template:\n", "  template:\n    metadata: {annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}}\n"))
}

func adopted(wl kueuetest.Workload) bool { return wl.Labels["watchwright.dev/kueue-job"] != "" }
