package reconcile_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestSuspendPatchAndResume(t *testing.T) {
	bothWays(t, func(r *trainerEngine) {
		pod := func(s *api.JobSet) *api.PodTemplate { return s.Spec.Job("node").Pod() }
		r.submit("j", onMPI+", "+podPatch("metadata: {labels: {queue: a}}, spec: {nodeSelector: {zone: a}, tolerations: [{key: a, operator: Exists}]}"))
		r.jobSet("j", suspended(false))
		r.edit("j", "suspend: true")
		r.jobSet("j", suspended(true))
		r.conditions("j", "Suspended=True/Suspended")

		// This removes the template's last label.
		r.edit("j", "runtimePatches: null")
		r.jobSet("j", func(s *api.JobSet) bool {
			return len(pod(s).Metadata.Labels)+len(pod(s).Spec.NodeSelector)+len(pod(s).Spec.Tolerations) == 0
		})
		r.writes()
		r.edit("j", "suspend: false, "+podPatch("spec: {nodeSelector: {rack: b}}"))
		r.equal("node selector", pod(r.jobSet("j", suspended(false))).Spec.NodeSelector, "map[rack:b]")
		r.conditions("j")
		r.wantWrites("apply jobsets", "patch trainjobs/status")
	})
}

func TestAnOvertakenResumeIsNotActedOn(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch+", suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	r.writes()

	// The handler has read the first admission when the job is evicted and admitted elsewhere.
	reached, proceed := make(chan struct{}), make(chan struct{})
	r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "trainjobs"), Times: 1, Before: func(cluster.Request) { close(reached); <-proceed }})
	letGo := sync.OnceFunc(func() { close(proceed) })
	defer letGo()
	r.edit("j", "suspend: false, "+podPatch("spec: {nodeSelector: {zone: first}}"))
	select {
	case <-reached:
	case <-time.After(cluster.Patience):
		t.Fatal("the TrainJob was not confirmed before resuming")
	}
	r.edit("j", "suspend: true")
	r.edit("j", "suspend: false, "+podPatch("spec: {nodeSelector: {zone: second}}"))
	letGo()
	r.equal("node selector", r.jobSet("j", suspended(false)).Spec.Job("node").Pod().Spec.NodeSelector, "map[zone:second]")
}

func TestAJobIsResumedOnlyOnceItsJobSetIs(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch+", suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	allow := r.proxy.Inject(cluster.Fault{Match: cluster.On("apply", "jobsets"), Status: 500})
	r.edit("j", "suspend: false")
	r.conditions("j", "Suspended=True/Suspended", "Stalled=True/RequestFailed")
	allow()
	r.conditions("j")
}

func TestAnOutcomeIsFinal(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onMPI)
	r.jobSet("j")
	r.patch(api.TrainJobKind, "j", "{status: {trainerStatus: {lastUpdatedTime: '2026-01-01T00:00:00Z', progressPercentage: 40}}}", "status")
	r.report("j", 1, "")
	r.active("j", 1)
	r.report("j", 0, "Failed")
	job := r.conditions("j", "Failed=True/Done")
	r.equal("message", job.Status.Conditions[0].Message, "over")
	if !strings.Contains(string(job.Status.TrainerStatus), "40") {
		t.Errorf("trainerStatus = %s", job.Status.TrainerStatus)
	}
	r.writes()
	r.report("j", 0, "Completed")
	r.remove(api.JobSetKind, "j")
	r.remove(api.ConfigMapKind, "j-mpi-hostfile")
	r.wantWrites()
	r.edit("j", "suspend: true")
	r.equal("counts", r.conditions("j", "Failed=True/Done", "Suspended=True/Suspended").Status.JobsStatus, job.Status.JobsStatus)
}

func TestTheDeadline(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch+", activeDeadlineSeconds: 2, suspend: true")
	r.submit("far", onTorch+", activeDeadlineSeconds: 9223372036854775807")
	r.jobSet("j")
	r.report("j", 1, "")
	r.active("j", 1)
	time.Sleep(2 * time.Second) // The deadline's time must pass, to show that it does not run while the job is suspended.
	r.conditions("j", "Suspended=True/Suspended")

	r.proxy.Inject(cluster.Fault{Match: cluster.On("delete", "jobsets"), Times: 2, Status: 500})
	r.edit("j", "suspend: false")
	failed := r.conditions("j", "Failed=True/DeadlineExceeded").Status.Conditions[0].LastTransitionTime
	resumed, err := time.Parse(time.RFC3339, r.configMap("j-runtime-snapshot").Annotations["watchwright.dev/resumed-at"])
	cluster.Must(t, err)
	if ran := failed.Sub(resumed); ran < 2*time.Second {
		t.Errorf("the job failed %v after it was resumed", ran)
	}
	cluster.Eventually(t, r.absent(api.JobSetKind, "j"))
	r.active("j", 0)
	r.jobSet("far")
	r.conditions("far")
}

func TestAResumedJobWithADeadlineHasNoCondition(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch+", activeDeadlineSeconds: 3600, suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	r.edit("j", "suspend: false")
	r.jobSet("j", suspended(false))
	r.conditions("j")
	r.writes()
	r.engine.Stop()
	r.start()
	r.wantWrites()

	// If the time cannot be stored, the condition keeps it.
	r.edit("j", "suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	r.proxy.Inject(cluster.Fault{Match: cluster.On("patch", "configmaps"), Times: 1, Status: 403})
	r.edit("j", "suspend: false")
	r.conditions("j", "Suspended=False/Resumed")
}

func TestADeadlineCountsFromTheStoredResumption(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch+", activeDeadlineSeconds: 3600, suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	r.edit("j", "suspend: false")
	r.conditions("j")
	r.engine.Stop()
	r.patch(api.ConfigMapKind, "j-runtime-snapshot", "{metadata: {annotations: {watchwright.dev/resumed-at: '2020-01-01T00:00:00Z'}}}")
	r.start()
	r.conditions("j", "Failed=True/DeadlineExceeded")
}

// The webhook refuses this edit, but the CRD allows it.
func TestADeadlineThatIsAddedLaterCountsFromTheResumption(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch+", suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	r.edit("j", "suspend: false")
	r.jobSet("j", suspended(false))
	r.conditions("j")

	// The time is ahead of the clock, as if the job had spent the seconds between in a queue.
	resumed := time.Now().Add(3 * time.Second).Truncate(time.Second)
	r.patch(api.JobSetKind, "j", fmt.Sprintf(`{status: {replicatedJobsStatus: [{name: node, active: 1, ready: 1, succeeded: 0, failed: 0, suspended: 0}],
  conditions: [{type: Suspended, status: 'False', reason: ResumeJobs, message: resumed, lastTransitionTime: '%s'}]}}`, resumed.UTC().Format(time.RFC3339)), "status")
	r.active("j", 1)
	r.edit("j", "activeDeadlineSeconds: 1")
	failed := r.conditions("j", "Failed=True/DeadlineExceeded").Status.Conditions[0].LastTransitionTime
	if ran := failed.Sub(resumed); ran < time.Second {
		t.Errorf("the job failed %v after it was resumed", ran)
	}
}

func TestJobsThatAreNotRun(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("remote", onMPI+", suspend: true, managedBy: kueue.x-k8s.io/multikueue")
	r.submit("odd", "runtimeRef: {name: x, kind: Other, apiGroup: example.com}")
	job := r.conditions("odd", "Failed=True/TrainingRuntimeNotSupported")
	r.equal("message", job.Status.Conditions[0].Message, "unsupported runtime: Other.example.com")
	r.wantWrites("patch trainjobs/status")

	r.submit("claims", onTorch+", trainer: {resourceClaimsPerNode: [{name: gpu, resourceClaimTemplateName: gpu}]}")
	r.conditions("claims", "Stalled=True/InvalidTrainJob")
	cluster.Must(t, r.absent(api.JobSetKind, "claims")())
}

func TestAJobWaitsForItsRuntimeAndThenKeepsIt(t *testing.T) {
	bothWays(t, func(r *trainerEngine) {
		r.submit("j", onOwn)
		r.conditions("j", "Stalled=True/RuntimeNotFound")
		cluster.Eventually(r.T, func() error {
			events, err := c.Kube.CoreV1().Events(r.ns).List(r.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=j,type=Warning"})
			if err != nil || len(events.Items) != 1 || events.Items[0].FirstTimestamp.IsZero() || events.Items[0].Reason != "TrainJobResourcesCreationFailed" {
				return fmt.Errorf("events: %v (error: %w)", events, err)
			}
			return nil
		})
		r.counted(1, "state", "Stalled")

		c.MustApply(r.T, r.ns, strings.Replace(runtimeYAML("mlPolicy: {torch: {}}"), "{name: own}", "{name: own, finalizers: [trainer.kubeflow.org/resource-in-use]}", 1))
		first := r.jobSet("j")
		r.conditions("j")
		r.remove(api.RuntimeKind, "own")
		cluster.Eventually(r.T, r.absent(api.RuntimeKind, "own"))
		r.remove(api.JobSetKind, "j")
		second := r.jobSet("j", func(s *api.JobSet) bool { return s.UID != first.UID })
		r.equal("image", second.Spec.Job("node").Container("node").Image, "first")
	})
}

func TestABadSnapshotIsKeptAndTheJobCanStillBeSuspended(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch)
	r.jobSet("j")
	for text, complaint := range map[string]string{
		"":                                 "missing or empty",
		"a: [":                             "yaml",
		"a: &a [x]\nb: [*a, *a]":           "aliases",
		"kind: ClusterTrainingRuntime\n":   "it holds",
		"metadata: {name: [not, a, name]}": "unmarshal",
	} {
		r.patch(api.ConfigMapKind, "j-runtime-snapshot", fmt.Sprintf("{data: {runtime: %q}}", text))
		await(r, api.TrainJobKind, "j", func(j *api.TrainJob) bool {
			return len(j.Status.Conditions) == 1 && strings.Contains(j.Status.Conditions[0].Message, complaint)
		})
		r.configMap("j-runtime-snapshot", func(cm *corev1.ConfigMap) bool { return cm.Data["runtime"] == text })
	}
	r.edit("j", "suspend: true")
	r.jobSet("j", suspended(true))
	r.conditions("j", "Stalled=True/InvalidSnapshot", "Suspended=True/Suspended")
}

func TestTimeToLive(t *testing.T) {
	r := newTrainerEngine(t, withConfig("{ttlSecondsAfterFinished: 1}"))
	c.MustApply(t, r.ns, strings.Replace(runtimeYAML("mlPolicy: {}"), "{name: own}", "{name: own, annotations: {watchwright.dev/ttl-seconds-after-finished: never}}", 1))
	for name, spec := range map[string]string{"config": onTorch, "unfinished": onTorch, "typo": onTorch, "runtime": onOwn, "job": onOwn} {
		r.submit(name, spec)
		r.jobSet(name)
	}
	r.patch(api.TrainJobKind, "job", "{metadata: {annotations: {watchwright.dev/ttl-seconds-after-finished: '0'}}}")
	r.patch(api.TrainJobKind, "typo", "{metadata: {annotations: {watchwright.dev/ttl-seconds-after-finished: 1h}}}")
	for _, name := range []string{"typo", "runtime", "job", "config"} {
		r.report(name, 0, "Completed")
	}
	cluster.Eventually(t, r.absent(api.TrainJobKind, "job"))
	cluster.Eventually(t, r.absent(api.TrainJobKind, "config"))
	r.writes()
	r.conditions("unfinished")
	r.conditions("typo", "Complete=True/Done")
	r.conditions("runtime", "Complete=True/Done")
}

func TestJobsAreHandledSideBySide(t *testing.T) {
	r := newTrainerEngine(t)
	var arrived sync.WaitGroup
	arrived.Add(3)
	all := make(chan struct{})
	go func() { arrived.Wait(); close(all) }()
	r.proxy.Inject(cluster.Fault{Match: cluster.On("apply", "jobsets"), Times: 3, Before: func(cluster.Request) {
		arrived.Done()
		select {
		case <-all:
		case <-t.Context().Done():
		}
	}})
	for _, name := range []string{"a", "b", "c"} {
		r.submit(name, onTorch)
	}
	r.jobSet("a")
}
