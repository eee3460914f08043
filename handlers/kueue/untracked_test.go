package kueue_test

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

func TestJobThatLosesItsRecordAndItsWorkloadIsRestored(t *testing.T) {
	w := newWorld(t)
	var jobs []*Job
	for i := range 3 {
		jobs = append(jobs, w.Create(JobText(fmt.Sprint("j", i), Own)))
		jobs[i].Run(OnA, "pool-a")
	}
	mpi := w.Create(MPIJobText)
	mpi.Run("only-a=true pool=a role=launcher ~pool-a | only-b=true pool=b ~pool-b", "pool-a", "pool-b")
	w.Engine.Stop()
	for i, value := range []string{"null", "junk", `"[]"`} {
		jobs[i].Edit(`metadata: {annotations: {` + Originals + `: null, ` + Added + `: ` + value + `}}`)
		jobs[i].DeleteWorkload()
	}
	mpi.Edit(`metadata: {annotations: null}`)
	mpi.DeleteWorkload()
	w.Start()
	w.RegisterWebhooks()
	mpi.WaitRestored()
	for _, j := range jobs {
		j.WaitRestored()
		j.Run(OnB, "pool-b")
	}
}

func TestJobThatLeavesTheWatchAndLosesItsWorkloadWhileWeAreDown(t *testing.T) {
	w := newWorld(t)
	run := func(name string) *Job {
		j := w.Create(JobText(name, Own))
		j.Run(OnA, "pool-a")
		return j
	}
	counted, unlabelled, unselected := run("counted"), run("unlabelled"), run("unselected")
	w.Engine.Stop()
	counted.Edit(`metadata: {labels: null}`)
	unlabelled.Edit(`metadata: {labels: null}`)
	unlabelled.DeleteWorkload()
	unselected.DeleteWorkload()

	// A user's copy has every annotation of a started job, and no queue. Its name puts it first in the search.
	original := counted.Get()
	copied := w.Create(strings.NewReplacer("suspend: true", "suspend: false", QueueLabel+": main", "").Replace(JobText("a-copy", Own)))
	copied.Edit(`spec: {suspend: true}`)
	copied.Edit(fmt.Sprintf(`{metadata: {annotations: {%s: %q, %s: %q}}, spec: {suspend: false, template: {metadata: {annotations: {%s: %q}}}}}`,
		Originals, original.GetAnnotations()[Originals], Added, original.GetAnnotations()[Added], Start, templateAnnotations(counted)[Start]))

	narrowed := w.Narrowed("team=a")
	unlabelled.WaitRestored()
	unselected.WaitRestored()
	narrowed.WaitIdle()
	w.Must(counted.Is(false, OnA))
	w.Must(copied.Is(false, "disk=ssd ~own"))
}

func templateAnnotations(j *Job) (annotations map[string]string) {
	j.Helper()
	j.Must(Convert(Field(j.Get(), "spec.template.metadata.annotations"), &annotations))
	return annotations
}

func TestUnreadableJobRunsOnlyWithQuota(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, c, fakeKueue{}, "kueue-custom")
	simulation := func(name string) *Job {
		return w.Create(strings.Replace(example(t, "kueue-custom/simulation.yaml"), "airfoil", name, 1))
	}
	admitted, waiting := simulation("admitted"), simulation("waiting")
	const placed = "only-a=true pool=a ~pool-a | kubernetes.io/arch=amd64 only-a=true pool=a ~pool-a"
	admitted.Run(placed, "pool-a")
	waiting.WaitWorkload()
	admitted.Edit(`spec: {coordinator: {spec: {containers: unreadable}}}`)
	waiting.Edit(`spec: {control: {paused: false}, coordinator: {spec: {containers: unreadable}}}`)
	waiting.WaitSuspended()
	w.Engine.WaitIdle()
	want(t, "the admitted job's suspend", Suspended(admitted.Get()), false)
}

func TestJobThatNamesNoQueueJoinsTheDefaultOne(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	// As the manual says, the mutating webhook must then see every job.
	configurations := c.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	configuration, err := configurations.Get(t.Context(), w.Namespace, metav1.GetOptions{})
	w.Must(err)
	configuration.Webhooks[0].ObjectSelector = nil
	_, err = configurations.Update(t.Context(), configuration, metav1.UpdateOptions{})
	w.Must(err)
	unqueued := strings.NewReplacer("suspend: true", "suspend: false", QueueLabel+": main", "")
	probes := 0
	w.Eventually(func() error {
		probes++
		j := w.Create(unqueued.Replace(JobText(fmt.Sprint("before-", probes), Own)))
		want(t, "the suspend of a job in a namespace with no default queue", Suspended(j.Created), false)
		if w.Proxy.Count(cluster.On("get", "localqueues")) == 0 {
			return fmt.Errorf("the webhook has seen none of %d jobs", probes)
		}
		return nil
	})

	c.MustApply(t, w.Namespace, `{apiVersion: `+Kueue+`, kind: LocalQueue, metadata: {name: default}, spec: {clusterQueue: cq}}`)
	j := w.Create(unqueued.Replace(JobText("j", Own)))
	want(t, "the job's suspend", Suspended(j.Created), true)
	want(t, "the job's queue", j.WaitWorkload().Spec.QueueName, "default")
	want(t, "the queue of a job that names one", w.Create(JobText("named", Own)).WaitWorkload().Spec.QueueName, "main")
	child := w.Create(unqueued.Replace(ChildText("child", j.Created)))
	want(t, "the queue of a part of a queued job", child.Created.GetLabels()[QueueLabel], "")
	jobSet := j.Created.DeepCopy()
	jobSet.SetAPIVersion("jobset.x-k8s.io/v1alpha2")
	jobSet.SetKind("JobSet")
	jobSet.SetUID("of-a-jobset-with-no-queue")
	want(t, "the queue of a part of a job with no queue", w.Create(unqueued.Replace(ChildText("part", jobSet))).Created.GetLabels()[QueueLabel], "")
}

func TestJobWhoseTemplateRefusesTheAnnotationStillStarts(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	j.WaitWorkload()
	w.Proxy.Inject(cluster.Fault{Match: cluster.On("patch", "jobs"), Error: apierrors.NewInvalid(schema.GroupKind{Kind: "Job"}, "j", nil), Times: 1})
	j.Run(OnA, "pool-a")
	want(t, "the template's annotation", templateAnnotations(j)[Start], "")
}
