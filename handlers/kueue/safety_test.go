package kueue_test

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

// waitRequest waits for the engine to send a matching request, and for the reconcile that sent it to end.
func waitRequest(w *World, m cluster.Match) {
	w.Helper()
	w.Eventually(func() error {
		if w.Proxy.Count(m) == 0 {
			return fmt.Errorf("no such request among %v", w.Proxy.Requests(nil))
		}
		return nil
	})
	w.Engine.WaitIdle()
}

func TestStaleCacheStopsNoJob(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	j.WaitWorkload()
	waitCaughtUp(w)
	// The cache keeps the Workload as pending. A change to the job makes the handler look.
	defer w.Proxy.HoldEvents(cluster.On("watch", "workloads"))()
	w.Scheduler.Admit(j, "pool-a")
	j.Edit(`{metadata: {annotations: {` + Originals + `: '[{"name":"main","nodeSelector":{"disk":"ssd"}}]', ` + Added + `: '[{"name":"main"}]'}},
		spec: {suspend: false}}`)
	w.Proxy.Reset()
	j.SetPods(1)
	waitRequest(w, cluster.On("get", "workloads"))
	w.Must(j.Is(false, "disk=ssd ~own"))
	want(t, "the number of writes to the job", w.Proxy.Count(cluster.On("patch", "jobs")), 0)
}

func TestStaleCacheStartsNoJob(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	j.Run(OnA, "pool-a")
	w.Engine.WaitIdle()
	// The cache keeps the Workload as admitted.
	defer w.Proxy.HoldEvents(cluster.On("watch", "workloads"))()
	w.Scheduler.Evict(j)
	j.Edit(`spec: {suspend: true}`)
	j.WaitWorkload(Pending)
	w.Must(j.Is(true, "disk=ssd ~own"))
}

func TestNotStartedAgainBeforeItIsRestored(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	j.Run(OnA, "pool-a")
	restore := func(r cluster.Request) bool { return bytes.Contains(r.Body, []byte(`"[]"`)) && r.Resource == "jobs" }
	heal := w.Proxy.Inject(cluster.Fault{Match: restore, Status: http.StatusInternalServerError})
	w.Scheduler.Evict(j)
	w.WaitEvent("RestoreFailed", "")
	admit(w, j.WaitWorkload(), "pool-b")
	waitCaughtUp(w)
	w.Must(j.Is(true, OnA))
	heal()
	j.WaitRunning(OnB)
}

func TestQueueLabelChangesWhileAdmitted(t *testing.T) {
	w := newWorld(t)
	changed, lost := w.Create(JobText("changed", Own)), w.Create(JobText("lost", Own))
	changed.Run(OnA, "pool-a")
	lost.Run(OnA, "pool-a")
	changed.Edit(`metadata: {labels: {` + QueueLabel + `: other}}`)
	lost.Edit(`metadata: {labels: {` + QueueLabel + `: null}}`)
	waitCaughtUp(w)
	for _, j := range []*Job{changed, lost} {
		w.Must(j.Is(false, OnA))
		want(t, "the queue that pays", j.WaitWorkload(Has("Admitted")).Spec.QueueName, "main")
		w.Scheduler.Evict(j)
		j.WaitRestored()
	}
	changed.WaitWorkload(Pending, func(wl Workload) bool { return wl.Spec.QueueName == "other" })
	w.Eventually(lost.NoWorkload)
}

func TestJobThatLostItsLabelStillReleasesQuota(t *testing.T) {
	w := newWorld(t)
	j := w.Create(MPIJobText)
	j.Run("only-a=true pool=a role=launcher ~pool-a | only-a=true pool=a ~pool-a", "pool-a")
	w.Engine.WaitIdle()
	w.Proxy.Reset()
	j.Edit(`metadata: {labels: null}`)
	waitRequest(w, cluster.On("get", "mpijobs"))
	j.Edit(`status: {conditions: [{type: Failed, status: "True"}]}`, "status")
	j.WaitWorkload(Has("Finished"))
}

// forge makes a Workload that names a job as its owner, with fields added to its metadata.
func forge(j *Job, name, uid, queue, cpu, fields string) Workload {
	j.Helper()
	var wl Workload
	j.Must(Convert(c.MustApply(j.T, j.Namespace, fmt.Sprintf(`
apiVersion: %s
kind: Workload
metadata: {name: %s, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: %s, uid: %q, controller: true}], %s}
spec:
  queueName: %s
  podSets: [{name: main, count: 1, template: {spec: {%s, containers: [{name: c, resources: {requests: {cpu: %q}}}]}}}]
`, Kueue, name, j.Created.GetName(), uid, fields, queue, Own, cpu)).Object, &wl))
	return wl
}

func TestForgedWorkloadStartsNoJob(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	genuine, uid := j.WaitWorkload(), string(j.Created.GetUID())
	labels := `labels: {watchwright.dev/kueue-job: j, kueue.x-k8s.io/job-uid: "` + uid + `"}`
	w.Engine.Stop()
	admit(w, forge(j, "cheaper", uid, "main", "1m", labels), "pool-a")
	admit(w, forge(j, "elsewhere", uid, "rich", "1", labels), "pool-a")
	admit(w, forge(j, "other-uid", "another", "main", "1", labels), "pool-a")
	ownerless := forge(j, "ownerless", uid, "main", "1", labels)
	admit(w, ownerless, "pool-a")
	w.Must(w.Patch(w.WorkloadClient(), "ownerless", `metadata: {ownerReferences: null}`))
	w.Proxy.Reset()
	w.Start()

	want(t, "the job's Workload", j.WaitWorkload().UID, genuine.UID)
	w.Engine.WaitIdle()
	want(t, "the number of writes to the job", w.Proxy.Count(cluster.On("patch", "jobs")), 0)
	_, err := w.WorkloadClient().Get(t.Context(), "ownerless", metav1.GetOptions{})
	w.Must(err) // A label alone must not get a Workload deleted.

	// A Workload that takes the name, but is not the job's, is reported and left alone.
	w.Engine.Stop()
	w.Must(w.Patch(w.WorkloadClient(), genuine.Name, `metadata: {ownerReferences: null}`))
	admit(w, genuine, "pool-a")
	w.Start()
	w.WaitEvent("CreateWorkloadFailed", "does not own")
	w.Must(j.Is(true, "disk=ssd ~own"))
}

func TestForgedWorkloadStopsNoJob(t *testing.T) {
	w := newWorld(t)
	queued := w.Create(JobText("queued", Own))
	queued.Run(OnA, "pool-a")
	genuine := queued.WaitWorkload()
	unqueued := w.Create(`{apiVersion: batch/v1, kind: Job, metadata: {name: unqueued}, spec: {template: {spec: {` + Containers + `}}}}`)
	w.Proxy.Reset()
	for _, j := range []*Job{queued, unqueued} {
		name := j.Created.GetName()
		forge(j, name, string(j.Created.GetUID()), "main", "1", `labels: {watchwright.dev/kueue-job: `+name+`}`)
	}
	w.Eventually(unqueued.NoWorkload)
	want(t, "the job's Workload", queued.WaitWorkload().UID, genuine.UID)

	// Leaving the cache's selector looks like a deletion.
	w.Must(w.Patch(w.WorkloadClient(), genuine.Name, `metadata: {labels: null}`))
	queued.WaitWorkload(func(wl Workload) bool { return len(wl.Labels) == 2 })
	want(t, "the number of writes to jobs", w.Proxy.Count(cluster.On("patch", "jobs")), 0)
}

func TestBothAnnotationsAreDamaged(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	damage := func(value string) {
		j.Run(OnA, "pool-a")
		j.Edit(`metadata: {annotations: {` + Originals + `: ` + value + `, ` + Added + `: ` + value + `}}`)
	}
	// The Workload still has the job's own templates.
	for _, value := range []string{"null", "junk"} {
		damage(value)
		w.Engine.WaitIdle()
		w.Must(j.Is(false, OnA))
		w.Scheduler.Evict(j)
		j.WaitRestored()
	}
	w.WaitEvent("RecordDamaged", "Rebuilt from Workload")

	// The templates of a job that the previous release started say nothing. With its Workload gone too, only the user
	// knows. The webhook comes back, and must let the stop and the repair through.
	damage("junk")
	w.Engine.Stop()
	j.Edit(`spec: {suspend: true}`)
	j.Edit(`spec: {suspend: false, template: {metadata: {annotations: null}}}`)
	w.Start()
	w.RegisterWebhooks()
	j.DeleteWorkload()
	w.WaitEvent("RecordDamaged", "stays suspended until")
	waitCaughtUp(w)
	w.Must(j.Is(true, OnA))
	w.Must(j.NoWorkload())
	j.Edit(`{metadata: {annotations: {` + Added + `: "[]"}}, spec: {template: {spec: {nodeSelector: {pool: null, only-a: null}, tolerations: [{key: own, operator: Exists}]}}}}`)
	j.Run(OnB, "pool-b")
}

func TestOriginalSelectorsAloneRestoreAJob(t *testing.T) {
	w := newWorld(t)
	j := w.Create(`
apiVersion: batch/v1
kind: Job
metadata:
  name: j
  labels: {` + QueueLabel + `: main}
  annotations: {` + Originals + `: '[{"name":"main","nodeSelector":{"disk":"ssd"}}]'}
spec: {template: {spec: {` + Containers + `, nodeSelector: {disk: ssd, pool: a}}}}`)
	j.WaitWorkload()
	w.Must(j.Is(true, "disk=ssd"))
}
