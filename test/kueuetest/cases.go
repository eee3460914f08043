package kueuetest

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

// Own gives a pod a selector and a toleration. OnA and OnB are its [Placement] in each pool.
const (
	Own = `nodeSelector: {disk: ssd}, tolerations: [{key: own, operator: Exists}]`
	OnA = "disk=ssd only-a=true pool=a ~own ~pool-a"
	OnB = "disk=ssd only-b=true pool=b ~own ~pool-b"

	ownRecord = `[{"name":"main","nodeSelector":{"disk":"ssd"}}]`
)

// SelectorsComeBack runs the cases in which a job could lose its own selectors or keep a flavor's.
func SelectorsComeBack(t *testing.T, c *cluster.Cluster, s Scheduler) {
	cases := map[string]func(*World){
		"the Workload is deleted while we are down":  deletedWhileDown,
		"pool A then pool B":                         poolAThenB,
		"a selector changes in the queue":            selectorChangesInQueue,
		"launcher and workers get different flavors": flavorsByName,
	}
	for _, cause := range []string{"eviction", "deletion"} {
		for _, restart := range []bool{false, true} {
			cases[fmt.Sprintf("each write fails after %s, restart %t", cause, restart)] = func(w *World) { writesFail(w, cause, restart) }
		}
		cases["the record is damaged before "+cause] = func(w *World) { recordDamaged(w, cause) }
	}
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(NewWorld(t, c, s, "kueue"))
		})
	}
}

func deletedWhileDown(w *World) {
	w.RegisterWebhooks()
	for name, pod := range map[string]struct{ fields, onA, onB, record string }{
		"own":  {Own, OnA, OnB, ownRecord},
		"none": {"", "only-a=true pool=a ~pool-a", "only-b=true pool=b ~pool-b", `[{"name":"main","nodeSelector":{}}]`},
	} {
		j := w.Create(JobText(name, pod.fields))
		j.Run(pod.onA, "pool-a")
		j.WantAnnotation(Originals, pod.record)
		j.SetPods(1)

		w.Engine.Stop()
		old := j.DeleteWorkload()
		w.Start()
		j.WaitSuspended()
		j.SetPods(0)
		j.WaitRestored()
		j.WaitWorkload(Replaces(old), Pending)
		j.Run(pod.onB, "pool-b")
	}
}

func poolAThenB(w *World) {
	w.RegisterWebhooks()
	j := w.Create(JobText("j", Own))
	j.Run(OnA, "pool-a")
	first := j.WaitWorkload()
	w.Scheduler.Evict(j)
	j.WaitRestored()
	j.WaitWorkload(Pending)
	j.Run(OnB, "pool-b")
	j.WantAnnotation(Originals, ownRecord)
	if j.WaitWorkload().UID != first.UID {
		w.Error("the eviction cost the job its Workload, and so its place in the queue")
	}
}

func selectorChangesInQueue(w *World) {
	w.RegisterWebhooks()
	j := w.Create(JobText("j", Own))
	// The second change comes when the job carries the record of an earlier start.
	for _, disk := range []string{"nvme", "tape"} {
		j.WaitWorkload(Pending)
		j.Edit(`spec: {template: {spec: {nodeSelector: {disk: ` + disk + `}}}}`)
		j.WaitWorkload(func(wl Workload) bool { return wl.Spec.PodSets[0].Template.Spec.NodeSelector["disk"] == disk })
		j.Run(strings.Replace(OnA, "ssd", disk, 1), "pool-a")
		w.Scheduler.Evict(j)
		w.Eventually(func() error { return j.Is(true, "disk="+disk+" ~own") })
	}
}

func flavorsByName(w *World) {
	w.RegisterWebhooks()
	j := w.Create(MPIJobText)
	j.Run("only-a=true pool=a role=launcher ~pool-a | only-b=true pool=b ~pool-b", "pool-a", "pool-b")
	j.WantAnnotation(Originals, `[{"name":"launcher","nodeSelector":{"role":"launcher"}},{"name":"worker","nodeSelector":{}}]`)
	// Entries are matched by name, not by position. The webhook allows this edit because suspend changes too.
	j.Edit(`{metadata: {annotations: {` + Originals + `: '[{"name":"worker","nodeSelector":{}},{"name":"launcher","nodeSelector":{"role":"launcher"}}]'}},
		spec: {runPolicy: {suspend: true}}}`)
	w.Scheduler.Evict(j)
	j.WaitWorkload(Pending)
	j.WaitRestored()
	j.Run("only-b=true pool=b role=launcher ~pool-b | only-a=true pool=a ~pool-a", "pool-b", "pool-a")
}

func stop(j *Job, cause string) {
	j.Helper()
	if cause == "eviction" {
		j.Scheduler.Evict(j)
	} else {
		j.DeleteWorkload()
	}
}

// writesFail takes one job through a stop for each of its writes, in alternating pools.
func writesFail(w *World, cause string, restart bool) {
	w.RegisterWebhooks()
	patchOfJob := func(text string) cluster.Match {
		return func(r cluster.Request) bool {
			return cluster.On("patch", "jobs")(r) && r.Subresource == "" && bytes.Contains(r.Body, []byte(text))
		}
	}
	requeue := cluster.On("patch", "workloads/status")
	if cause == "deletion" {
		requeue = cluster.On("create", "workloads")
	}
	j := w.Create(JobText("j", Own))
	for i, write := range []cluster.Match{patchOfJob(`"suspend":true`), cluster.On("patch", "jobs/status"), patchOfJob(`"[]"`), requeue} {
		j.Run([]string{OnA, OnB}[i%2], []string{"pool-a", "pool-b"}[i%2])
		j.SetPods(1)
		j.SetPods(0)

		w.Proxy.Reset()
		heal := w.Proxy.Inject(cluster.Fault{Match: write, Status: http.StatusInternalServerError})
		stop(j, cause)
		w.Eventually(func() error {
			if n := w.Proxy.Count(write); n < 2 {
				return fmt.Errorf("write %d was tried %d times", i, n)
			}
			return nil
		})
		if own := j.Workloads(); len(own) > 0 && Pending(own[0]) {
			w.Fatalf("the job is back in the queue although write %d has failed", i)
		}
		if restart {
			w.Engine.Stop()
		}
		// The write then succeeds, but its reply is lost.
		lost := w.Proxy.Inject(cluster.Fault{Match: write, DropReply: true, Times: 1})
		heal()
		if restart {
			w.Start()
		}
		j.WaitWorkload(Pending)
		w.Must(j.Is(true, "disk=ssd ~own"))
		j.WaitRestored()
		lost()
	}
}

func recordDamaged(w *World, cause string) {
	j := w.Create(JobText("j", Own))
	for _, damage := range []struct{ value, why string }{
		{`'{"name'`, "does not parse"},
		{`null`, "is missing"},
		{`'[{"name":"other","nodeSelector":{}}]'`, `has no entry for pod set "main"`},
	} {
		j.Run(OnA, "pool-a")
		j.WantAnnotation(Originals, ownRecord)
		j.Edit(`metadata: {annotations: {` + Originals + `: ` + damage.value + `}}`)
		stop(j, cause)
		j.WaitRestored()
		w.WaitEvent("RecordDamaged", Originals+" "+damage.why)
		j.WaitWorkload(Pending)
	}
	j.Run(OnB, "pool-b")
	j.WantAnnotation(Originals, ownRecord)
}
