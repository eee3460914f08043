package kueue_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

const (
	noRecord           = `annotations: {` + Originals + `: null, ` + Added + `: null}`
	selectorAnnotation = "watchwright.dev/kueue-selector"
)

func waitGone(w *World, workload string) {
	w.Helper()
	w.Eventually(func() error {
		_, err := w.WorkloadClient().Get(w.Context(), workload, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(err, errors.New(workload+" is not gone"))
	})
}

// startAsKueue makes a running Job as Kueue's own integration leaves it, with these fields in its template.
// The engine must be stopped.
func startAsKueue(w *World, name, flavor, template string) *Job {
	w.Helper()
	j := w.Create(JobText(name, Own))
	uid := string(j.Created.GetUID())
	admit(w, forge(j, "job-"+name+"-0a1b2", uid, "main", "1",
		`finalizers: [kueue.x-k8s.io/resource-in-use], labels: {kueue.x-k8s.io/job-uid: "`+uid+`"}`), flavor)
	j.Edit(`spec: {suspend: false, template: {` + template + `}}`)
	return j
}

func adopted(wl Workload) bool { return wl.Labels["watchwright.dev/kueue-job"] != "" }

func TestOrphanedWorkloadIsDeleted(t *testing.T) {
	w := newWorld(t)
	w.Engine.Stop()
	theirs := startAsKueue(w, "theirs", "pool-a", "")
	w.Start()
	jobs := []*Job{theirs, w.Create(JobText("replaced", Own)), w.Create(JobText("finalizing", Own)),
		w.Create(strings.Replace(MPIJobText, "name: mpi", "name: "+strings.Repeat("n", 100), 1))}
	var names []string
	for _, j := range jobs {
		names = append(names, j.WaitWorkload(adopted).Name)
	}
	bystander := forge(theirs, "bystander", "gone", "main", "1", `labels: {kueue.x-k8s.io/job-uid: gone}`)
	w.Must(w.Patch(w.WorkloadClient(), bystander.Name, `metadata: {ownerReferences: null, labels: {watchwright.dev/kueue-job: theirs}}`))

	// The test plays the garbage collector.
	w.Engine.Stop()
	for i, j := range jobs {
		name := j.Created.GetName()
		w.Must(j.Client.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
		w.Must(w.Patch(w.WorkloadClient(), names[i], `metadata: {ownerReferences: null}`))
		if name != "finalizing" {
			j.Edit(`metadata: {finalizers: null}`)
		}
	}
	again := w.Create(JobText("replaced", Own))
	w.Start()
	for _, name := range names {
		waitGone(w, name)
	}
	again.Run(OnA, "pool-a")
	_, err := w.WorkloadClient().Get(t.Context(), bystander.Name, metav1.GetOptions{})
	w.Must(err)
}

func TestSuspendedJobWithNoRecordIsRestoredFromItsWorkload(t *testing.T) {
	w := newWorld(t)
	stripped, edited := w.Create(JobText("stripped", Own)), w.Create(JobText("edited", Own))
	stripped.Run(OnA, "pool-a")
	edited.WaitWorkload()
	w.Engine.Stop()
	w.Scheduler.Evict(stripped)
	stripped.Edit(`{metadata: {` + noRecord + `}, spec: {suspend: true}}`)
	// This one never started, so what its Workload lacks is the user's.
	w.Scheduler.Admit(edited, "pool-a")
	edited.Edit(`spec: {template: {spec: {nodeSelector: {pool: a}}}}`)
	// The flavor no longer has the label that this one was given.
	theirs := startAsKueue(w, "theirs", "pool-a", `metadata: {labels: {kueue.x-k8s.io/podset: main}}, spec: {nodeSelector: {pool: old}}`)
	w.Start()
	w.RegisterWebhooks()
	theirs.WaitWorkload(adopted)
	theirs.Edit(`spec: {suspend: true}`)

	theirs.WaitRunning(OnA)
	w.Scheduler.Evict(theirs)
	for _, j := range []*Job{theirs, stripped} {
		j.WaitRestored()
		j.Run(OnB, "pool-b")
		j.WantAnnotation(Originals, `[{"name":"main","nodeSelector":{"disk":"ssd"}}]`)
	}
	edited.WaitWorkload(Pending)
	w.Must(edited.Is(true, "disk=ssd pool=a ~own"))
}

func TestEditedFlavorStopsNoJob(t *testing.T) {
	w := newWorld(t)
	flavor := func(labels string) {
		c.MustApply(t, "", `{apiVersion: `+Kueue+`, kind: ResourceFlavor, metadata: {name: edited}, spec: {nodeLabels: {`+labels+`}}}`)
	}
	flavor("pool: old")
	stripped := w.Create(JobText("stripped", Own))
	stripped.Run("disk=ssd pool=old ~own", "edited")
	w.Engine.Stop()
	stripped.Edit(`metadata: {` + noRecord + `}`)
	theirs := startAsKueue(w, "theirs", "edited", `spec: {nodeSelector: {pool: old}}`)
	early := startAsKueue(w, "before-any-label", "edited", "")
	flavor("pool: new, zone: z")
	w.Start()
	theirs.WaitWorkload(adopted)
	early.WaitWorkload(adopted)
	waitCaughtUp(w)
	w.Must(stripped.Is(false, "disk=ssd pool=old ~own"))
	w.Must(theirs.Is(false, "disk=ssd pool=old ~own"))
	w.Must(early.Is(false, "disk=ssd ~own"))
}

func TestJobLeavesANarrowedWatch(t *testing.T) {
	w := newWorld(t)
	w.Engine.Stop()
	a, b := w.Narrowed("team=a"), w.Narrowed("team=b")
	run := func(name string) *Job {
		j := w.Create(strings.Replace(JobText(name, Own), "labels: {", "labels: {team: a, ", 1))
		j.Run(OnA, "pool-a")
		return j
	}
	left, moved := run("left"), run("moved")
	left.Edit(`metadata: {labels: {team: null}}`)
	moved.Edit(`metadata: {labels: {team: b}}`)
	before := moved.WaitWorkload(func(wl Workload) bool { return wl.Annotations[selectorAnnotation] == QueueLabel+",team=b" })
	a.WaitIdle()
	b.WaitIdle()
	w.Must(left.Is(false, OnA))
	w.Must(moved.Is(false, OnA))

	w.Scheduler.Evict(left)
	left.WaitRestored()
	w.Eventually(left.NoWorkload)

	// The instance that the job left must no longer act on it.
	b.Stop()
	a.WaitIdle()
	w.Proxy.Reset()
	w.Scheduler.Evict(moved)
	run("marker")
	a.WaitIdle()
	w.Must(moved.Is(false, OnA))
	w.Narrowed("team=b")
	moved.WaitRestored()
	moved.Run(OnB, "pool-b")
	want(t, "the moved job's Workload", moved.WaitWorkload().UID, before.UID)
	want(t, "the number of deletions", w.Proxy.Count(cluster.On("delete", "workloads")), 0)
}

// kueuesTemplate is what Kueue's own integration makes of a Job with [Own] in pool B.
const kueuesTemplate = `metadata: {labels: {kueue.x-k8s.io/podset: main}}, spec: {nodeSelector: {pool: b, only-b: "true", only-a: null},
	tolerations: [{key: own, operator: Exists}, {key: pool-b, operator: Exists}]}`

func TestJobThatKueueStartedLosesItsLabel(t *testing.T) {
	w := newWorld(t)
	w.Engine.Stop()
	j, guarded := startAsKueue(w, "j", "pool-b", kueuesTemplate), startAsKueue(w, "guarded", "pool-b", kueuesTemplate)
	w.Start()
	j.WaitWorkload(adopted)
	j.Edit(`metadata: {labels: null}`)
	waitCaughtUp(w)
	w.Must(j.Is(false, OnB))
	j.WaitWorkload(Has("Admitted"))
	w.Scheduler.Evict(j)
	j.WaitRestored()
	w.Eventually(j.NoWorkload)

	w.RegisterWebhooks()
	wantError(t, guarded.TryEdit(`metadata: {labels: null}`), QueueLabel+" may not change")
}

func TestJobThatKueueStartedIsNotQueuedWithItsFlavorsSelectors(t *testing.T) {
	w := newWorld(t)
	w.Engine.Stop()
	bereft, edited := startAsKueue(w, "bereft", "pool-b", kueuesTemplate), startAsKueue(w, "edited", "pool-b", kueuesTemplate)
	w.Must(w.Patch(w.WorkloadClient(), bereft.DeleteWorkload().Name, `metadata: {finalizers: null}`))
	edited.Edit(`spec: {suspend: true}`)
	edited.Edit(`spec: {template: {spec: {nodeSelector: {disk: nvme}}}}`)
	w.Start()
	bereft.WaitSuspended()
	w.Eventually(edited.NoWorkload)
	w.WaitEvent("RecordDamaged", "no Workload has its original templates")
	waitCaughtUp(w)
	for _, j := range []*Job{bereft, edited} {
		w.Must(j.NoWorkload())
		j.Edit(`{metadata: {annotations: {` + Added + `: "[]"}}, spec: {template: {metadata: {labels: {kueue.x-k8s.io/podset: null}},
			spec: {nodeSelector: {disk: ssd, pool: null, only-b: null}, tolerations: [{key: own, operator: Exists}]}}}}`)
		j.Run(OnA, "pool-a")
	}
}

func TestRecordFromBeforeAStartByKueueIsNotTrusted(t *testing.T) {
	w := newWorld(t)
	running, restored, paused := w.Create(JobText("running", Own)), w.Create(JobText("restored", Own)), w.Create(JobText("paused", Own))
	jobs := []*Job{running, restored, paused}
	for _, j := range jobs {
		j.Run(OnA, "pool-a")
		if j != running {
			w.Scheduler.Evict(j)
			j.WaitWorkload(Pending)
		}
	}
	// Kueue's integration is turned on again, and moves each to the other pool.
	w.Engine.Stop()
	for _, j := range jobs {
		j.Edit(`spec: {suspend: true}`)
		admit(w, j.WaitWorkload(), "pool-b")
		j.Edit(`spec: {suspend: false, template: {` + kueuesTemplate + `}}`)
	}
	paused.Edit(`spec: {suspend: true}`)
	w.Scheduler.Evict(paused)
	w.Start()
	w.RegisterWebhooks()
	waitCaughtUp(w)
	for _, j := range jobs[:2] {
		w.Must(j.Is(false, OnB))
		w.Scheduler.Evict(j)
	}
	for _, j := range jobs {
		j.WaitRestored()
		j.Run(OnA, "pool-a")
	}
}

func TestJobThatNoInstanceSelectsIsNotLeftRunningOrHoldingQuota(t *testing.T) {
	w := newWorld(t)
	run := func(name string) *Job {
		j := w.Create(JobText(name, Own))
		j.Run(OnA, "pool-a")
		return j
	}
	healthy, deleted, evicted, waiting := run("healthy"), run("deleted"), run("evicted"), w.Create(JobText("waiting", Own))
	finished := w.Create(MPIJobText)
	finished.Run("only-a=true pool=a role=launcher ~pool-a | only-a=true pool=a ~pool-a", "pool-a")
	waiting.WaitWorkload()
	w.Engine.Stop()
	finished.Edit(`status: {conditions: [{type: Succeeded, status: "True"}]}`, "status")

	// The watch's selector is edited, and no longer matches any of them.
	narrowed := w.Narrowed("team=a")
	finished.WaitWorkload(Has("Finished"))
	deleted.DeleteWorkload()
	deleted.WaitRestored()

	longAgo := func(conditions string) string {
		return regexp.MustCompile(`lastTransitionTime: "[^"]*"`).ReplaceAllString(conditions, `lastTransitionTime: "2020-01-01T00:00:00Z"`)
	}
	setStatus(w, healthy.WaitWorkload(), `conditions: [`+longAgo(admitted())+`]`)
	setStatus(w, evicted.WaitWorkload(), `conditions: [`+longAgo(admitted()+", "+condition("Evicted", "True", "Preempted"))+`]`)
	setStatus(w, waiting.WaitWorkload(), `admission: {clusterQueue: cq, podSetAssignments: [{name: main}]}, conditions: [`+longAgo(admitted())+`]`)
	evicted.WaitRestored()
	evicted.WaitWorkload(Pending)
	w.Eventually(waiting.NoWorkload)

	narrowed.WaitIdle()
	w.Must(deleted.NoWorkload())
	w.Must(waiting.Is(true, "disk=ssd ~own"))
	w.Must(healthy.Is(false, OnA))
	healthy.WaitWorkload(Has("Admitted"))
}
