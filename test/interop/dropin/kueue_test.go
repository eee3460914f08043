//go:build interop

package dropin

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

// The test makes the writes that Kueue makes, and checks every version that the JobSet goes through.
func TestKueuesMoves(t *testing.T) {
	ours := startWatchwright(t)
	for name, move := range map[string]func(job){
		"step by step": func(j job) {
			j.evict()
			j.admit("second")
		},
		// The controller then finds the job resumed and the patch changed in one look.
		"faster than the controller": func(j job) {
			j.suspend()
			release := ours.proxy.HoldEvents(cluster.On("watch", "trainjobs"))
			j.place("", true)
			j.place("second", true)
			cluster.Must(j.t, j.patchSpec(`{"suspend": false}`))
			release()
			j.waitRunningIn("second")
		},
		"patched and resumed in one write": func(j job) {
			j.suspend()
			j.place("second", false)
			j.waitRunningIn("second")
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := job{t, c.Namespace(t), "queued"}
			history, err := j.jobSets().Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
			cluster.Must(t, err)
			defer history.Stop()
			c.MustApply(t, j.namespace, `
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: queued}
spec:
  suspend: true
  runtimeRef: {name: torch-distributed}
  runtimePatches: [{manager: kueue.x-k8s.io/manager}]
  trainer: {numNodes: 2}
`)
			j.waitJobSetIn("")
			j.admit("first")
			move(j)
			await(j, j.trainJobs(), func(got trainJob) error { return differ("conditions of a running job", 0, len(got.Status.Conditions)) })

			last := list(t, j.jobSets())[0].GetResourceVersion()
			var runs [][]string // the pools of each stretch of unsuspended versions
			suspended := true
			for event := range history.ResultChan() {
				obj := event.Object.(*unstructured.Unstructured)
				set := as[jobSet](t, obj)
				if !set.Spec.Suspend && (suspended || !slices.Equal(runs[len(runs)-1], set.pools())) {
					runs = append(runs, set.pools())
				}
				if suspended = set.Spec.Suspend; obj.GetResourceVersion() == last {
					break
				}
			}
			equal(t, "where the JobSet was unsuspended", [][]string{inPool("first"), inPool("second")}, runs)
		})
	}
}
