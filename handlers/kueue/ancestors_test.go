package kueue_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

const ownPlacement = "disk=ssd ~own"

func TestJobOfAQueuedOwnerIsNotCountedAgain(t *testing.T) {
	w := newWorld(t)
	top := w.Create(MPIJobText)
	top.WaitWorkload()
	early := w.Create(ChildText("early", top.Created))
	w.WaitEvent("Stopped", "it is part of MPIJob.kubeflow.org "+w.Namespace+"/mpi, which is not admitted")
	w.RegisterWebhooks()
	want(t, "suspend, before the owner is admitted", Suspended(w.Create(ChildText("held", top.Created)).Created), true)

	w.Scheduler.Admit(top, "pool-a")
	early.Edit(`spec: {suspend: false}`)
	child := w.Create(ChildText("child", top.Created))
	grandchild := w.Create(ChildText("grandchild", w.Create(JobSetText("between", OwnedBy(top.Created))).Created))
	waitCaughtUp(w)
	for _, j := range []*Job{early, child, grandchild} {
		w.Must(j.Is(false, ownPlacement))
		w.Must(j.NoWorkload())
	}

	w.Proxy.Reset()
	child.SetPods(1)
	waitCaughtUp(w)
	for _, r := range w.Proxy.Requests(cluster.On("get", "")) {
		if !strings.Contains(r.Name, "marker") && r.Resource != "resourceflavors" {
			t.Errorf("a change of the child's status caused %s", r)
		}
	}
}

func TestJobWithItsOwnersAnnotationsRunsUntilTheOwnerIsEvicted(t *testing.T) {
	w := newWorld(t)
	top := w.Create(JobText("top", Own))
	top.Run(OnA, "pool-a")
	const inherited = `annotations: {watchwright.dev/kueue-added: '[{"name":"main","nodeSelector":{"pool":"a"}}]'}, labels: {`
	child := w.Create(strings.Replace(ChildText("child", top.Created), "labels: {", inherited, 1))
	waitCaughtUp(w)
	w.Must(child.Is(false, ownPlacement))
	w.Must(child.NoWorkload())

	w.Scheduler.Evict(top)
	w.WaitEvent("Stopped", "it is part of Job.batch "+w.Namespace+"/top, which is not admitted")
}

func TestJobOfAnOwnerThatNothingQueuesIsQueued(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	labelled := w.Create(JobSetText("no-integration", "labels: {"+QueueLabel+": main}")).Created
	unlabelled := w.Create(strings.Replace(MPIJobText, QueueLabel, "other", 1)).Created
	replaced := w.Create(strings.Replace(MPIJobText, "name: mpi", "name: replaced", 1)).Created.DeepCopy()
	replaced.SetUID("earlier")
	odd := labelled.DeepCopy()
	odd.SetName("../a b")
	cycle := w.Create(JobSetText("cycle", ""))
	cycle.Edit(`metadata: {` + OwnedBy(cycle.Created) + `}`)
	for name, owner := range map[string]*unstructured.Unstructured{"a": labelled, "b": unlabelled, "c": replaced, "d": odd, "e": cycle.Created} {
		j := w.Create(ChildText(name, owner))
		want(t, "suspend, for the owner "+owner.GetName(), Suspended(j.Created), true)
		j.Run(OnA, "pool-a")
	}
}

// An earlier release gave such jobs their own Workloads too.
func TestJobThatWasQueuedBeforeItsOwner(t *testing.T) {
	w := newWorld(t)
	top := w.Create(strings.Replace(MPIJobText, QueueLabel, "other", 1))
	running, waiting := w.Create(ChildText("running", top.Created)), w.Create(ChildText("waiting", top.Created))
	running.Run(OnA, "pool-a")
	waiting.WaitWorkload()
	waitCaughtUp(w)
	top.Edit(`metadata: {labels: {` + QueueLabel + `: main}}`)
	w.Scheduler.Admit(top, "pool-a")
	w.Engine.Stop()
	w.Start()

	waiting.WaitRunning(ownPlacement)
	w.Eventually(waiting.NoWorkload)
	w.Must(running.Is(false, OnA))
	w.Scheduler.Evict(running)
	running.WaitRunning(ownPlacement)
	w.Eventually(running.NoWorkload)
}
