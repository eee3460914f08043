package kueue_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

func TestSelectorsComeBack(t *testing.T) {
	t.Parallel()
	SelectorsComeBack(t, c, fakeKueue{})
}

func podSets(w Workload) (text string) {
	for _, ps := range w.Spec.PodSets {
		text += fmt.Sprintf("%s:%dx%s ", ps.Name, ps.Count, ps.Template.Spec.Containers[0].Resources.Requests.Cpu())
	}
	return strings.TrimSpace(text)
}

func TestWorkloadFollowsAWaitingJob(t *testing.T) {
	w := newWorld(t)
	j := w.Create(strings.Replace(JobText(strings.Repeat("n", 63), Own), "suspend: true", "suspend: true\n  parallelism: 2\n  completions: 5", 1))
	wl := j.WaitWorkload()
	want(t, "the queue", wl.Spec.QueueName, "main")
	want(t, "the pod sets", podSets(wl), "main:2x1")
	want(t, "the job-uid label", wl.Labels["kueue.x-k8s.io/job-uid"], string(j.Created.GetUID()))
	want(t, "the name's length", len(wl.Name), 63)

	j.Edit(`spec: {parallelism: 9}`)
	wl = j.WaitWorkload(Replaces(wl))
	want(t, "the pod sets, capped by completions", podSets(wl), "main:5x1")
	err := j.TryEdit(`spec: {template: {spec: {containers: [{name: c, image: none, resources: {requests: {cpu: 2500m}}}]}}}`)
	if apierrors.IsInvalid(err) && strings.Contains(err.Error(), "field is immutable") {
		t.Log("a change of requests is not checked: this server, like Kubernetes 1.34, does not allow one")
	} else {
		w.Must(err)
		wl = j.WaitWorkload(Replaces(wl))
		want(t, "the pod sets", podSets(wl), "main:5x2500m")
	}
	j.Edit(`metadata: {labels: {` + QueueLabel + `: other}}`)
	wl = j.WaitWorkload(Replaces(wl))
	want(t, "the queue", wl.Spec.QueueName, "other")

	j.Edit(`{metadata: {labels: {team: a}}, spec: {backoffLimit: 1}}`)
	waitCaughtUp(w)
	want(t, "the Workload after a change that does not affect it", j.WaitWorkload().UID, wl.UID)

	// Replacing a deactivated Workload would put the job back in the queue.
	w.Must(w.Patch(w.WorkloadClient(), wl.Name, `spec: {active: false}`))
	j.Edit(`spec: {parallelism: 1}`)
	waitCaughtUp(w)
	want(t, "the deactivated Workload", j.WaitWorkload().UID, wl.UID)
	w.Must(w.Patch(w.WorkloadClient(), wl.Name, `spec: {active: true}`))
	j.WaitWorkload(Replaces(wl))

	j.Edit(`metadata: {labels: {` + QueueLabel + `: null}}`)
	w.Eventually(j.NoWorkload)
}

// It is not parallel, because a default PriorityClass is the whole cluster's.
func TestPriority(t *testing.T) {
	w := NewWorld(t, c, fakeKueue{}, "kueue")
	priority := func(j *Job) string {
		wl := j.WaitWorkload()
		return fmt.Sprint(wl.Spec.PriorityClassRef, wl.Spec.Priority)
	}
	want(t, "with no class", priority(w.Create(JobText("none", ""))), "{ } 0")

	c.MustApply(t, "", `
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: pods}, value: 7}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 3, globalDefault: true}`)
	defer func() {
		w.Must(c.Kube.SchedulingV1().PriorityClasses().Delete(t.Context(), "usual", metav1.DeleteOptions{}))
	}()
	want(t, "with a default class", priority(w.Create(JobText("default", ""))), "{PriorityClass usual} 3")
	mpi := w.Create(strings.Replace(MPIJobText, "suspend: true", "suspend: true, schedulingPolicy: {priorityClass: pods}", 1))
	want(t, "with an MPIJob's class", priority(mpi), "{PriorityClass pods} 7")
	j := w.Create(JobText("pod", "priorityClassName: pods"))
	want(t, "with the pod's class", priority(j), "{PriorityClass pods} 7")

	j.Edit(`metadata: {labels: {kueue.x-k8s.io/priority-class: late}}`)
	w.WaitEvent("CreateWorkloadFailed", `"late" not found`)
	c.MustApply(t, "", `{apiVersion: `+Kueue+`, kind: WorkloadPriorityClass, metadata: {name: late}, value: 50}`)
	want(t, "with the label", priority(j), "{WorkloadPriorityClass late} 50")
}

func TestStartIsOneWriteAndStopUndoesAllOfIt(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	// The job already has one of the flavor's labels and its toleration, which must outlive the stop.
	j := w.Create(JobText("j", `nodeSelector: {pool: a}, tolerations: [{key: pool-a, operator: Exists}]`))
	wl := j.WaitWorkload()
	setStatus(w, wl, `admissionChecks: [{name: provision, state: Ready, message: "", lastTransitionTime: "2026-01-01T00:00:00Z", podSetUpdates: [
		{name: main, nodeSelector: {ticket: t1}, tolerations: [{key: ticket, operator: Exists}], labels: {l: "1"}, annotations: {a: "2"}}]}]`)
	setStatus(w, wl, `admission: {clusterQueue: cq, podSetAssignments: [{name: main}]}, conditions: [`+condition("QuotaReserved", "True", "QuotaReserved")+`]`)
	waitCaughtUp(w)
	w.Must(j.Is(true, "pool=a ~pool-a")) // A quota reservation alone must not start the job.

	w.Proxy.Reset()
	admit(w, wl, "pool-a")
	j.WaitRunning("only-a=true pool=a ticket=t1 ~pool-a ~ticket")
	want(t, "the added label", Field(j.Get(), "spec.template.metadata.labels.l"), "1")
	want(t, "the added annotation", Field(j.Get(), "spec.template.metadata.annotations.a"), "2")
	j.WantAnnotation(Originals, `[{"name":"main","nodeSelector":{"pool":"a"}}]`)
	j.WantAnnotation(Added, `[{"name":"main","nodeSelector":{"only-a":"true","ticket":"t1"},`+
		`"tolerations":[{"key":"ticket","operator":"Exists"}],"labels":{"l":"1"},"annotations":{"a":"2"}}]`)
	w.WaitEvent("Started", "cq")
	w.Engine.WaitIdle()
	want(t, "the number of writes to the job", w.Proxy.Count(cluster.On("patch", "jobs")), 1)

	w.Scheduler.Evict(j)
	j.WaitRestored()
	j.WantAnnotation(Added, "[]")
	w.WaitEvent("Stopped", "Preempted")
}

func TestContradictionFinishesTheWorkload(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", `nodeSelector: {pool: mine}`))
	w.Scheduler.Admit(j, "pool-a")
	w.WaitEvent("StartFailed", `pod set "main" cannot take ResourceFlavor pool-a: node selector pool=a contradicts pool=mine`)
	failed := j.WaitWorkload(Has("Finished"))
	want(t, "Finished", failed.Condition("Finished"), "True/FailedToStart")
	waitCaughtUp(w)
	want(t, "the Workload while nothing changes", j.WaitWorkload().UID, failed.UID)
	w.Must(j.Is(true, "pool=mine"))
	j.WantAnnotation(Originals, "")

	// Deleting the Workload queues it again. Unsuspending it by hand does not get it past the flavor.
	j.WaitWorkload(Replaces(j.DeleteWorkload()))
	w.Engine.Stop()
	w.Scheduler.Admit(j, "pool-a")
	j.Edit(`spec: {suspend: false}`)
	w.Start()
	w.WaitEvent("Stopped", "without the node selector of ResourceFlavor pool-a")
	j.WaitRestored()
	j.WaitWorkload(Has("Finished"))

	j.Edit(`spec: {template: {spec: {nodeSelector: null}}}`)
	j.Run("only-a=true pool=a ~pool-a", "pool-a")

	incomplete := w.Create(MPIJobText)
	setStatus(w, incomplete.WaitWorkload(), `admission: {clusterQueue: cq, podSetAssignments: [{name: launcher}, {name: other}]}, conditions: [`+admitted()+`]`)
	want(t, "Finished", incomplete.WaitWorkload(Has("Finished")).Condition("Finished"), "True/FailedToStart")
}

func TestQuotaIsReleasedOnceThePodsAreGone(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	j.Run(OnA, "pool-a")
	j.SetPods(2)
	w.Scheduler.Evict(j)
	j.WaitSuspended()
	waitCaughtUp(w)
	j.WaitWorkload(Has("QuotaReserved"))

	j.Edit(`status: {active: 0, terminating: 2}`, "status")
	j.WaitRestored()
	want(t, "the start time", Field(j.Get(), "status.startTime"), nil)
	waitCaughtUp(w)
	j.WaitWorkload(Has("QuotaReserved"))

	j.Edit(`status: {terminating: 0}`, "status")
	wl := j.WaitWorkload(Pending)
	want(t, "Requeued", wl.Condition("Requeued"), "True/Preempted")
	want(t, "the number of failed reconciles", w.Engine.Metrics().Sum("watchwright_reconcile_total", "result", "error"), 0)
}

func TestPodsReady(t *testing.T) {
	w := newWorld(t)
	waitReady := func(j *Job, condition string) {
		t.Helper()
		j.WaitWorkload(func(wl Workload) bool { return wl.Condition("PodsReady") == condition })
	}
	j := w.Create(strings.Replace(JobText("j", Own), "suspend: true", "suspend: true\n  parallelism: 5\n  completions: 3", 1))
	j.Run(OnA, "pool-a")
	j.SetPods(3)
	j.Edit(`status: {ready: 2}`, "status")
	waitCaughtUp(w)
	waitReady(j, "")
	j.Edit(`status: {ready: 3}`, "status")
	waitReady(j, "True/Started")
	j.Edit(`status: {ready: 1}`, "status")
	waitReady(j, "False/WaitForRecovery")
	j.Edit(`status: {succeeded: 1, uncountedTerminatedPods: {succeeded: [a]}}`, "status")
	waitReady(j, "True/Recovered")

	mpi := w.Create(MPIJobText)
	w.Scheduler.Admit(mpi, "pool-a")
	mpi.Edit(`status: {conditions: [{type: Running, status: "True"}]}`, "status")
	waitReady(mpi, "True/Started")
	setStatus(w, mpi.WaitWorkload(), `conditions: [`+admitted()+`, `+condition("PodsReady", "True", "Started")+`, `+condition("Evicted", "True", "Preempted")+`]`)
	waitReady(mpi, "False/WaitForStart")
}

func TestShapeChangesWhileRunning(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	j := w.Create(MPIJobText)
	j.Run("only-a=true pool=a role=launcher ~pool-a | only-a=true pool=a ~pool-a", "pool-a")
	old := j.WaitWorkload()
	want(t, "the pod sets", podSets(old), "launcher:1x1 worker:3x1")
	j.Edit(`status: {replicaStatuses: {Worker: {active: 3}}}`, "status")

	j.Edit(`spec: {mpiReplicaSpecs: {Worker: {replicas: 30}}}`)
	j.WaitRestored()
	waitCaughtUp(w)
	want(t, "the Workload while pods remain", j.WaitWorkload().UID, old.UID)
	j.Edit(`status: {replicaStatuses: {Worker: {active: 0}}}`, "status")
	want(t, "the pod sets", podSets(j.WaitWorkload(Replaces(old), Pending)), "launcher:1x1 worker:30x1")
}

func TestRunningWithoutAdmissionIsStopped(t *testing.T) {
	w := newWorld(t)
	running := func(name string) string {
		return strings.Replace(JobText(name, Own), "suspend: true", "suspend: false", 1)
	}
	w.Engine.Stop()
	j := w.Create(running("queued"))
	j.SetPods(1)
	unqueued := w.Create(strings.Replace(running("unqueued"), QueueLabel, "other", 1))
	w.Start()

	w.WaitEvent("Stopped", "it has no Workload")
	j.WaitRestored()
	j.SetPods(0)
	j.Run(OnA, "pool-a")
	w.Must(unqueued.Is(false, "disk=ssd ~own"))
	w.Must(unqueued.NoWorkload())
	want(t, "the number of cached Jobs", w.Engine.Watch("jobs").Objects, 1)
}

func TestFinishedOrDeletedJobReleasesQuota(t *testing.T) {
	w := newWorld(t)
	const now = `"2026-01-01T00:00:00Z"`
	for name, status := range map[string]string{
		"Succeeded": `completionTime: ` + now + `, conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]`,
		"Failed":    `conditions: [{type: FailureTarget, status: "True"}, {type: Failed, status: "True"}]`,
	} {
		j := w.Create(JobText(strings.ToLower(name), Own))
		j.Run(OnA, "pool-a")
		j.Edit(`status: {startTime: `+now+`, `+status+`}`, "status")
		want(t, "Finished", j.WaitWorkload(Has("Finished")).Condition("Finished"), "True/"+name)
		j.DeleteWorkload()
		waitCaughtUp(w)
		w.Must(j.NoWorkload())
		w.Must(j.Is(false, OnA))
	}
	mpi := w.Create(MPIJobText)
	mpi.WaitWorkload()
	mpi.Edit(`status: {conditions: [{type: Succeeded, status: "True"}]}`, "status")
	mpi.WaitWorkload(Has("Finished"))

	// No garbage collector runs here.
	j := w.Create(JobText("deleted", Own))
	j.Run(OnA, "pool-a")
	background := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	w.Engine.Stop()
	w.Must(j.Client.Delete(t.Context(), "deleted", background))
	again := w.Create(JobText("deleted", Own))
	w.Start()
	w.Eventually(j.NoWorkload)
	again.WaitWorkload(Pending)
	w.Must(again.Is(true, "disk=ssd ~own"))
	w.Must(j.Client.Delete(t.Context(), "deleted", background))
	w.Eventually(again.NoWorkload)
}

func TestRestartSendsNothingForJobsAtRest(t *testing.T) {
	w := newWorld(t)
	w.Create(JobText("running", Own)).Run(OnA, "pool-a")
	w.Create(JobText("waiting", Own)).WaitWorkload()
	w.WaitEvent("Started", "")
	w.Engine.WaitIdle() // A request cut short by the stop could reach the proxy after its reset.
	w.Engine.Stop()
	w.Proxy.Reset()
	w.Start()
	w.Eventually(func() error {
		if n := w.Engine.Metrics().Sum("watchwright_reconcile_total"); n < 2 {
			return fmt.Errorf("%v reconciles so far", n)
		}
		return nil
	})
	// The search for jobs that run without a Workload costs one list of each kind, however many jobs are at rest.
	waitRequest(w, cluster.On("list", "mpijobs"))
	sent := w.Proxy.Requests(func(r cluster.Request) bool { return r.Verb != "watch" && r.Verb != "discovery" })
	searched := map[string]bool{}
	sent = slices.DeleteFunc(sent, func(r cluster.Request) bool {
		first := r.Verb == "list" && strings.HasSuffix(r.Resource, "jobs") && !searched[r.Resource]
		searched[r.Resource] = searched[r.Resource] || first
		return first
	})
	// Where the server does not stream, each watch follows one list.
	for _, watch := range w.Proxy.Requests(func(r cluster.Request) bool { return r.Verb == "watch" && !cluster.Lists(r) }) {
		if i := slices.IndexFunc(sent, cluster.On("list", watch.Resource)); i >= 0 {
			sent = slices.Delete(sent, i, i+1)
		}
	}
	if len(sent) > 0 {
		t.Errorf("sent %v", sent)
	}
}
