package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/handlers/trainjob"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestEventsAreHeldAfterOurOwnWrites(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.options.Registry.Register("trainjob", trainjob.New)
	r.options.Registry.Register("mpi", mpi.New)
	// The shipped spec, with a resync that makes the handlers run again and again on the stale caches.
	r.run(strings.Replace(example(t, "trainer/spec.yaml"), "    kind: TrainJob\n", "    kind: TrainJob\n    resync: 1s\n", 1))
	// While the key pair is on its way, both handlers run again and find it missing.
	r.proxy.Inject(cluster.Fault{Match: cluster.On("create", "secrets"), Delay: 2 * time.Second, Times: 1})
	// One watch goes on, so that the handlers hear of the test's change, but not of all that they write.
	holdAllBut := func(resource string, until func() bool, change func()) {
		release := r.proxy.HoldEvents(func(q cluster.Request) bool { return q.Resource != resource })
		defer release()
		change()
		r.until("the handlers have acted", until)
		r.AfterReconcile("trainjob", func() {})
		r.AfterReconcile("trainjob", func() {})
		r.AfterReconcile("mpi", func() {})
	}
	jobSets := c.Client(t, "jobset.x-k8s.io/v1alpha2", "JobSet", r.ns)
	history, err := c.Client(t, "trainer.kubeflow.org/v1alpha1", "TrainJob", r.ns).Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	cluster.Must(t, err)
	defer history.Stop()

	var job, jobSet *unstructured.Unstructured
	holdAllBut("trainjobs", func() bool {
		jobSet, err = jobSets.Get(t.Context(), job.GetName(), metav1.GetOptions{})
		return err == nil
	}, func() { job = r.apply(example(t, "trainer/trainjob.yaml") + "  suspend: true\n") })

	r.until("the job is suspended", func() bool { return cluster.Conditions(r.get(job)) == "Suspended=True" })
	r.patch(job, `{"spec":{"suspend":false}}`)
	r.until("the job is resumed", func() bool { return cluster.Conditions(r.get(job)) == "" })

	// The TrainJob's cache does not show that it is complete when its JobSet goes.
	holdAllBut("jobsets", func() bool {
		if !strings.Contains(cluster.Conditions(r.get(job)), "Complete=True") {
			return false
		}
		equal(t, "the JobSet's UID", r.get(jobSet).GetUID(), jobSet.GetUID())
		r.remove(jobSet)
		return true
	}, func() {
		_, err := jobSets.Patch(t.Context(), job.GetName(), types.MergePatchType, []byte(`{"status":{"conditions":[
			{"type":"Completed","status":"True","reason":"AllJobsCompleted","message":"done","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`),
			metav1.PatchOptions{}, "status")
		cluster.Must(t, err)
	})
	r.WaitIdle()

	equal(t, "writes of a key pair", r.proxy.Count(func(q cluster.Request) bool { return cluster.Writes(q) && q.Resource == "secrets" }), 1)
	equal(t, "JobSets created", r.proxy.Count(func(q cluster.Request) bool { return q.Resource == "jobsets" && q.Code == http.StatusCreated }), 1)
	equal(t, "failed runs", r.reconciles("trainjob", "error")+r.reconciles("mpi", "error"), 0)

	var states []string
	for last := r.get(job).GetResourceVersion(); ; {
		obj, ok := (<-history.ResultChan()).Object.(*unstructured.Unstructured)
		if !ok {
			t.Fatal("the test's own watch ended")
		}
		if states = append(states, cluster.Conditions(obj)); obj.GetResourceVersion() == last {
			break
		}
	}
	equal(t, "the job's states", fmt.Sprintf("%q", slices.Compact(states)), `["" "Suspended=True" "" "Complete=True"]`)
}
