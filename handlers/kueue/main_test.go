package kueue_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, &c, cluster.Options{Install: []cluster.Manifests{cluster.KueueCRDs, cluster.MPIJobCRDs, cluster.JobSetCRDs}}, Setup)
}

func newWorld(t *testing.T) *World {
	t.Helper()
	t.Parallel()
	return NewWorld(t, c, fakeKueue{}, "kueue")
}

// fakeKueue writes a Workload's status as Kueue does.
type fakeKueue struct{}

func condition(name, status, reason string) string {
	return fmt.Sprintf(`{type: %s, status: %q, reason: %s, message: by hand, lastTransitionTime: %q}`,
		name, status, reason, time.Now().UTC().Format(time.RFC3339))
}

func admitted() string {
	return condition("QuotaReserved", "True", "QuotaReserved") + ", " + condition("Admitted", "True", "Admitted")
}

func (fakeKueue) Admit(j *Job, flavors ...string) {
	j.Helper()
	admit(j.World, j.WaitWorkload(Pending), flavors...)
}

func admit(w *World, wl Workload, flavors ...string) {
	w.Helper()
	var assignments []string
	for i, ps := range wl.Spec.PodSets {
		flavor := flavors[min(i, len(flavors)-1)]
		assignments = append(assignments, fmt.Sprintf(`{name: %s, count: %d, flavors: {cpu: %s, memory: %[3]s}}`, ps.Name, ps.Count, flavor))
	}
	setStatus(w, wl, `admission: {clusterQueue: cq, podSetAssignments: [`+strings.Join(assignments, ", ")+`]}, conditions: [`+admitted()+`]`)
}

func (fakeKueue) Evict(j *Job) {
	j.Helper()
	setStatus(j.World, j.WaitWorkload(), `conditions: [`+admitted()+`, `+condition("Evicted", "True", "Preempted")+`]`)
}

func setStatus(w *World, wl Workload, fields string) {
	w.Helper()
	w.Must(w.Patch(w.WorkloadClient(), wl.Name, `status: {`+fields+`}`, "status"))
}

// waitCaughtUp returns once the handler has reconciled every change to Jobs and Workloads so far. A watch delivers
// changes in order, so it creates one more job and waits for that to start.
func waitCaughtUp(w *World) {
	w.Helper()
	marker := w.Create(JobText(fmt.Sprintf("marker-%d", time.Now().UnixNano()), Own))
	marker.Run(OnA, "pool-a")
	w.Engine.WaitIdle()
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}
