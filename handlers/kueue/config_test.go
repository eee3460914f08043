package kueue_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	. "github.com/watchwright/watchwright/test/kueuetest"
	"github.com/watchwright/watchwright/watchconfig"
)

func TestBadConfigIsRefused(t *testing.T) {
	valid := example(t, "kueue-custom/spec.yaml")
	for _, tc := range []struct{ from, to, want string }{
		{"suspend: spec.control.paused", "", "config.kinds[0].suspend: is required"},
		{"spec.control.paused", "spec..paused", "config.kinds[0].suspend: "},
		{"suspend:", "pause:", "pause"},
		{"suspend:", "startTime: spec.start\n          suspend:", "startTime: must be a field under status"},
		{"name: solvers", "name: Solvers", "podSets[1].name: a lowercase RFC 1123 label"},
		{"name: solvers", "name: coordinator", `podSets[1].name: "coordinator" is used twice`},
		{"spec.solvers.pod", "spec.coordinator", `podSets[1].template: is also the template of "coordinator"`},
		{"podSets:", "podSets:" + strings.Repeat("\n            - {name: a, template: a}", 7), "must have 1 to 8 entries, not 9"},
		{"object.status.pods > 0", "job.pods > 0", "config.kinds[0].active: "},
		{"          kind: Simulation", "          kind: Other", "example.com/v1 Simulation has no preset"},
		{"          kind: Simulation", "          kind: Other", `no watch of apiVersion "example.com/v1" and kind "Other"`},
		{"watchwright.dev/kueue-job", "team", `watch "simulations": no admission would be noticed`},
		{"owner: {apiVersion: example.com/v1, kind: Simulation}", "", "needs the job kind as its owner"},
	} {
		spec, err := watchconfig.Parse([]byte(strings.Replace(valid, tc.from, tc.to, 1)))
		cluster.Must(t, err)
		wantError(t, Registry().Check(spec), tc.want)
	}
}

// inNamespace runs a spec whose watches are given the namespace, as the administrator.
func inNamespace(t *testing.T, spec string) *World {
	t.Helper()
	t.Parallel()
	w := &World{T: t, Cluster: c, Scheduler: fakeKueue{}, Namespace: c.Namespace(t)}
	spec = strings.ReplaceAll(spec, "    handlers: [kueue]", "    namespaces: ["+w.Namespace+"]\n    handlers: [kueue]")
	w.Engine = testengine.Start(t, spec, engine.Options{Config: c.Config, Registry: Registry()})
	return w
}

func TestRuleThatFailsIsReported(t *testing.T) {
	w := inNamespace(t, strings.Replace(example(t, "kueue-custom/spec.yaml"), "has(object.status) && has(object.status.pods) && ", "", 1))
	w.Create(example(t, "kueue-custom/simulation.yaml"))
	w.WaitEvent("Unreadable", `the rule "active"`)
}

func TestJobsOfAnotherInstallationAreLeftAlone(t *testing.T) {
	// This one has only the queue "other", but sees every Workload.
	other := inNamespace(t, strings.ReplaceAll(example(t, "kueue/spec.yaml"), QueueLabel, QueueLabel+"=other"))
	j := other.Create(strings.Replace(JobText("j", Own), "suspend: true", "suspend: false", 1))
	forge(j, "theirs", string(j.Created.GetUID()), "main", "1", `labels: {watchwright.dev/kueue-job: j}`)
	other.Create(strings.Replace(JobText("marker", Own), ": main", ": other", 1)).Run(OnA, "pool-a")
	other.Engine.WaitIdle()
	other.Must(j.Is(false, "disk=ssd ~own"))
	j.WaitWorkload()
}

func TestJobsAreQueuedWhereMPIJobIsNotServed(t *testing.T) {
	w := newWorld(t)
	w.Engine.Stop()
	w.Proxy.Inject(cluster.Fault{Match: func(r cluster.Request) bool { return r.Group == "kubeflow.org" }, Status: http.StatusNotFound})
	w.Start()
	w.Engine.WaitState("mpijobs", engine.WaitingForKind)
	w.Create(JobText("j", Own)).Run(OnA, "pool-a")
}
