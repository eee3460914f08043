//go:build interop

package kueue_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/kueuetest"
)

const onSpot = "example.com/capacity=spot kubernetes.io/os=linux ~example.com/spot"

func TestSelectorsComeBack(t *testing.T) {
	t.Parallel()
	kueuetest.SelectorsComeBack(t, c, byQueue{})
}

// example reads a file of examples/, with replacements given as old, new, old, new.
func example(w *kueuetest.World, path string, replacements ...string) string {
	w.Helper()
	text, err := os.ReadFile(cluster.Path("examples", path))
	w.Must(err)
	return strings.NewReplacer(replacements...).Replace(string(text))
}

// exampleWorld returns a World with its own copy of the example's queue of four CPUs.
func exampleWorld(t *testing.T, folder string) *kueuetest.World {
	t.Helper()
	w := kueuetest.NewWorld(t, c, nil, folder)
	c.MustApply(t, w.Namespace, example(w, "kueue/queue.yaml", ": example\n", ": "+w.Namespace+"\n"))
	return w
}

// render is the example's Job of three CPUs, under another name and with more labels.
func render(w *kueuetest.World, name string, labels ...string) *kueuetest.Job {
	w.Helper()
	return w.Create(example(w, "kueue/job.yaml", "name: render\n  labels:", "name: "+name+"\n  labels:\n    "+strings.Join(labels, "\n    ")))
}

// waitPods waits for the job to have n pods that have not ended, all of them on spot nodes.
func waitPods(j *kueuetest.Job, n int) []corev1.Pod {
	j.Helper()
	var pods *corev1.PodList
	j.Eventually(func() (err error) {
		pods, err = c.Kube.CoreV1().Pods(j.Namespace).List(j.Context(), metav1.ListOptions{
			LabelSelector: "job-name=" + j.Created.GetName(), FieldSelector: "status.phase=Pending",
		})
		if err == nil && len(pods.Items) != n {
			err = fmt.Errorf("%s has %d pods, want %d", j.Created.GetName(), len(pods.Items), n)
		}
		return err
	})
	for _, pod := range pods.Items {
		if pod.Spec.NodeSelector["example.com/capacity"] != "spot" {
			j.Errorf("pod %s has the selector %v", pod.Name, pod.Spec.NodeSelector)
		}
	}
	return pods.Items
}

// succeed marks the job's pods as succeeded, in the kubelet's place.
func succeed(j *kueuetest.Job) {
	j.Helper()
	for _, pod := range waitPods(j, 3) {
		j.Must(j.Patch(c.Client(j.T, "v1", "Pod", j.Namespace), pod.Name, `status: {phase: Succeeded}`, "status"))
	}
}

// waitHeldBack waits for Kueue to say that the job does not fit.
func waitHeldBack(j *kueuetest.Job) {
	j.Helper()
	j.WaitWorkload(func(wl kueuetest.Workload) bool { return wl.Condition("QuotaReserved") == "False/Pending" })
	j.WaitRestored()
	waitPods(j, 0)
}

func TestQuotaHoldsAJobBack(t *testing.T) {
	t.Parallel()
	w := exampleWorld(t, "kueue")
	w.RegisterWebhooks()
	first := render(w, "first")
	first.WaitRunning(onSpot)
	second := render(w, "second")
	waitHeldBack(second)

	succeed(first)
	second.WaitRunning(onSpot)
	third := render(w, "third")
	waitHeldBack(third)

	w.Must(second.Client.Delete(t.Context(), "second", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	third.WaitRunning(onSpot)
}

func TestHigherPriorityPreempts(t *testing.T) {
	t.Parallel()
	w := exampleWorld(t, "kueue")
	w.RegisterWebhooks()
	low := render(w, "low")
	waitPods(low, 3)

	high := render(w, "high", "kueue.x-k8s.io/priority-class: urgent")
	high.WaitRunning(onSpot)
	w.Must(low.Is(true, "kubernetes.io/os=linux"))
	low.WaitWorkload(kueuetest.Has("Preempted"))
	waitHeldBack(low)

	succeed(high)
	low.WaitRunning(onSpot)
	waitPods(low, 3)
}

func TestDeactivationPausesAJob(t *testing.T) {
	t.Parallel()
	w := exampleWorld(t, "kueue-custom")
	w.RegisterWebhooks()
	j := w.Create(example(w, "kueue-custom/simulation.yaml"))
	const placed = "example.com/capacity=spot ~example.com/spot | example.com/capacity=spot kubernetes.io/arch=amd64 ~example.com/spot"
	j.WaitRunning(placed)
	name := j.WaitWorkload().Name
	w.Must(w.Patch(w.WorkloadClient(), name, `spec: {active: false}`))
	j.WaitWorkload(kueuetest.Pending)
	j.WaitRestored()
	w.Must(w.Patch(w.WorkloadClient(), name, `spec: {active: true}`))
	j.WaitRunning(placed)
}

// It is not parallel, because it restarts Kueue.
func TestTakeoverFromKueuesOwnIntegration(t *testing.T) {
	w := exampleWorld(t, "kueue")
	var running, waiting *kueuetest.Job
	var theirs []kueuetest.Workload
	underKueue(w, func() {
		running = suspendedRender(w, "running")
		running.WaitRunning(onSpot)
		waitPods(running, 3)
		waiting = suspendedRender(w, "waiting")
		waitHeldBack(waiting)
		theirs = []kueuetest.Workload{running.WaitWorkload(), waiting.WaitWorkload()}
	})
	w.RegisterWebhooks()
	for i, j := range []*kueuetest.Job{running, waiting} {
		j.WaitWorkload(func(wl kueuetest.Workload) bool {
			return wl.UID == theirs[i].UID && wl.Labels["watchwright.dev/kueue-job"] != ""
		})
	}
	w.Engine.WaitIdle()
	if writes := w.Proxy.Requests(cluster.On("patch", "jobs")); len(writes) > 0 {
		t.Errorf("the takeover wrote to jobs: %v", writes)
	}

	w.Must(w.Patch(w.WorkloadClient(), theirs[0].Name, `spec: {active: false}`))
	running.WaitRestored()
	waiting.WaitRunning(onSpot)
	// Kueue's finalizer is now ours to remove, both on a deletion and when the job ends.
	running.WaitWorkload(kueuetest.Replaces(running.DeleteWorkload()))
	succeed(waiting)
	waiting.WaitWorkload(kueuetest.Has("Finished"), func(wl kueuetest.Workload) bool { return len(wl.Finalizers) == 0 })
	running.WaitRunning(onSpot)
}

func TestJobThatCannotStartGivesUpItsQuota(t *testing.T) {
	t.Parallel()
	w := kueuetest.NewWorld(t, c, nil, "kueue")
	// Kueue picks a flavor whose labels fit the job, but cannot know what an edit of the flavor will add.
	flavor := func(labels string) {
		c.MustApply(t, "", `{apiVersion: `+kueuetest.Kueue+`, kind: ResourceFlavor, metadata: {name: contrary}, spec: {nodeLabels: {`+labels+`}}}`)
	}
	flavor("disk: ssd")
	large := func(name, fields string) *kueuetest.Job {
		return w.Create(strings.Replace(kueuetest.JobText(name, fields), `cpu: "1"`, `cpu: "60"`, 1))
	}
	stuck := large("stuck", kueuetest.Own)
	stuck.WaitWorkload()
	w.Engine.Stop()
	byQueue{}.Admit(stuck, "contrary")
	flavor("disk: tape")
	w.Must(w.Patch(c.Client(t, kueuetest.Kueue, "ClusterQueue", ""), w.Namespace, `spec: {stopPolicy: None}`))
	w.Start()

	large("next", "").WaitRunning("disk=tape")
	stuck.WaitWorkload(func(wl kueuetest.Workload) bool { return wl.Condition("Finished") == "True/FailedToStart" })
	stuck.WaitRestored()
}

// No JobSet controller runs, so the test makes the Job.
func TestJobOfAJobSetThatKueueQueues(t *testing.T) {
	t.Parallel()
	w := exampleWorld(t, "kueue")
	w.RegisterWebhooks()
	set := w.Create(kueuetest.JobSetText("set", "labels: {"+kueuetest.QueueLabel+": main}"))
	set.WaitWorkload(kueuetest.Has("Admitted"))
	child := w.Create(kueuetest.ChildText("child", set.Created))

	// The example's queue has four CPUs, and this job needs the three that the JobSet leaves.
	render(w, "next").WaitRunning(onSpot)
	w.Engine.WaitIdle()
	w.Must(child.Is(false, "disk=ssd ~own"))
	w.Must(child.NoWorkload())
}
