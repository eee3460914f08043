package reconcile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
)

// These tests write the Jobs and Pods themselves. test/interop/dropin and test/node use the real controllers.

var diagnoseSoon = withConfig("{diagnoseAfterSeconds: 1}")

const oomKilled = "containerStatuses: [{name: node, image: i, imageID: i, ready: true, restartCount: 1, lastState: {terminated: {reason: OOMKilled, exitCode: 137}}}]"

// startPod creates the Job and the Pod of a TrainJob with one node.
func (r *trainerEngine) startPod(name, status string) {
	r.Helper()
	const spec = "{restartPolicy: Never, containers: [{name: node, image: i}]}"
	metadata := func(ownerVersion, ownerKind string, owner metav1.Object) string {
		return fmt.Sprintf("{name: %s-node-0, labels: {%s: %[1]s, %[3]s: node}, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: true}]}",
			name, api.JobSetNameLabel, api.ReplicatedJobLabel, ownerVersion, ownerKind, owner.GetName(), owner.GetUID())
	}
	job := c.MustApply(r.T, r.ns, "---\n{apiVersion: batch/v1, kind: Job, metadata: "+metadata("jobset.x-k8s.io/v1alpha2", "JobSet", r.jobSet(name))+", spec: {template: {spec: "+spec+"}}}")
	c.MustApply(r.T, r.ns, "---\n{apiVersion: v1, kind: Pod, metadata: "+metadata("batch/v1", "Job", job)+", spec: "+spec+"}")
	r.patch(api.PodKind, name+"-node-0", "{status: {"+status+"}}", "status")
}

// event waits for a Warning Event about a job, in the form that the SDK lists.
func (r *trainerEngine) event(name, reason, text string) {
	r.Helper()
	cluster.Eventually(r.T, func() error {
		events, err := c.Kube.CoreV1().Events(r.ns).List(r.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.kind=TrainJob,involvedObject.name=" + name + ",reason=" + reason})
		if err != nil || len(events.Items) != 1 || !strings.Contains(events.Items[0].Message, text) || events.Items[0].FirstTimestamp.IsZero() {
			return fmt.Errorf("events: %v (error: %w)", events, err)
		}
		return nil
	})
}

func (r *trainerEngine) waitForDiagnoses(n int) {
	r.Helper()
	want := r.proxy.Count(cluster.On("list", "jobs")) + n
	cluster.Eventually(r.T, func() error {
		if got := r.proxy.Count(cluster.On("list", "jobs")); got < want {
			return fmt.Errorf("%d lists of Jobs, want %d", got, want)
		}
		return nil
	})
}

func TestALateJobGetsAnEventForEachNewCause(t *testing.T) {
	r := newTrainerEngine(t, diagnoseSoon)
	r.submit("j", onTorch)
	r.startPod("j", "phase: Pending")
	r.writes()
	r.waitForDiagnoses(2)
	r.wantWrites() // A job that is only starting gets no Event.
	r.counted(1, "state", "Pending")

	r.patch(api.PodKind, "j-node-0", "{status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable, message: no GPUs}]}}", "status")
	r.event("j", "Unschedulable", "Pod j-node-0: no GPUs")
	r.waitForDiagnoses(2)
	r.wantWrites("create events")
	r.conditions("j")

	r.report("j", 1, "")
	r.counted(1, "state", "Running")
	r.writes()
	time.Sleep(2 * time.Second) // Time must pass to show that no timer brings another diagnosis.
	r.equal("requests once it is ready", r.proxy.Requests(diagnosisReads), "[]")
}

func TestAJobThatStartsInTimeIsNotDiagnosed(t *testing.T) {
	r := newTrainerEngine(t, withConfig("{diagnoseAfterSeconds: 3600}"))
	r.submit("j", onTorch)
	r.jobSet("j")
	r.report("j", 1, "")
	r.active("j", 1)
	r.report("j", 0, "Completed")
	r.conditions("j", "Complete=True/Done")
	r.engine.WaitIdle()
	r.equal("reads of Jobs, Pods and Events", r.proxy.Requests(diagnosisReads), "[]")
}

// diagnosisReads leaves out the lists that start when another test installs a scheduler's CRD.
func diagnosisReads(q cluster.Request) bool {
	return q.Resource == "jobs" || q.Resource == "pods" || q.Resource == "events"
}

func TestAContainerKilledForMemoryIsReportedEvenIfItRecovers(t *testing.T) {
	r := newTrainerEngine(t, withConfig("{diagnoseAfterSeconds: 3}"))
	r.submit("j", onTorch)
	r.jobSet("j")
	r.report("j", 1, "")
	r.counted(1, "state", "Running")
	r.startPod("j", "phase: Running, conditions: [{type: Ready, status: 'True'}], "+oomKilled)
	r.report("j", 0, "")
	r.active("j", 0)
	r.report("j", 1, "")
	r.event("j", "OOMKilled", `container "node" was killed for using too much memory`)
}

func TestAJobThatStopsIsDiagnosedBeforeItsPodIsGone(t *testing.T) {
	r := newTrainerEngine(t, withConfig("{diagnoseAfterSeconds: 3600}"))
	r.submit("j", onTorch)
	r.jobSet("j")
	r.report("j", 1, "")
	r.counted(1, "state", "Running")
	r.startPod("j", "phase: Running, "+oomKilled)
	r.writes()
	r.report("j", 0, "")
	r.event("j", "OOMKilled", "Pod j-node-0")
	r.event("j", "Restarted", "a container was restarted once. The last cause: Pod j-node-0")
	r.wantWrites("create events", "create events", "patch trainjobs/status")
}

func TestAFailedJobIsDiagnosedAtOnce(t *testing.T) {
	r := newTrainerEngine(t, withConfig("{diagnoseAfterSeconds: 3600}"))
	r.submit("j", onTorch)
	r.startPod("j", "phase: Failed, "+oomKilled)
	r.report("j", 0, "Failed")
	r.event("j", "OOMKilled", "Pod j-node-0")
}

func TestWithoutPermissionToListOnlyTheEventsAreLost(t *testing.T) {
	r := newTrainerEngine(t, diagnoseSoon)
	r.proxy.Inject(cluster.Fault{Match: cluster.On("list", "jobs"), Status: 403})
	r.submit("j", onTorch)
	r.saw("list", "jobs")
	time.Sleep(2 * time.Second) // Time must pass to show that no timer repeats the list.
	r.equal("refused lists", r.proxy.Count(cluster.On("list", "jobs")), 1)
	r.conditions("j")
	r.report("j", 0, "Failed")
	r.conditions("j", "Failed=True/Done")
	r.equal("failed reconciles", r.engine.Metrics().Sum("watchwright_reconcile_total", "result", "error"), 0)
}

func TestAnInvalidPodTemplateStallsTheJobUntilItsJobsExist(t *testing.T) {
	r := newTrainerEngine(t)
	spec := onTorch + ", trainer: {resourcesPerNode: {requests: {nvidia.com/gpu: 1}}}"
	const field = "replicatedJobs[node].containers[node].resources.limits[nvidia.com/gpu]"
	r.verdict(r.request(r.toJSON(jobYAML("j", spec)), nil), "will refuse its pod template: "+field)
	r.submit("j", spec)
	if message := r.conditions("j", "Stalled=True/InvalidPodTemplate").Status.Conditions[0].Message; !strings.Contains(message, field) {
		t.Errorf("the message does not name the field: %s", message)
	}
	r.counted(1, "state", "Stalled")
	r.writes()
	r.engine.Stop()
	r.start()
	r.wantWrites()

	// A mutating webhook has added the limit.
	r.report("j", 1, "")
	r.conditions("j")
}
