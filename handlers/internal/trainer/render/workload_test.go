package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

func TestAGangCountsOnlyPodsThatStartTogether(t *testing.T) {
	const both = "scheduling: {replicatedJobs: [{targetReplicatedJobs: [node, launcher]}, {targetReplicatedJobs: [between]}]}"
	after := func(name string) string { return "dependsOn: [{name: " + name + ", status: Ready}]" }
	jobs := func(between, launcher string) []shape {
		return []shape{{name: "node", step: "-"}, {name: "between", step: "-", job: between}, {name: "launcher", job: launcher}}
	}
	mpi := func(set string, jobs []shape) fixture {
		return fixture{policy: "mlPolicy: {mpi: {}}, " + both, set: set, jobs: jobs, spec: "trainer: {numNodes: 4}"}
	}
	for what, test := range map[string]struct {
		fixture
		want string
	}{
		"a launcher that starts with its workers": {mpi("", jobs("", "")), "5 "},
		"a launcher that waits for them":          {mpi("", jobs("", after("node"))), "4 "},
		"one that waits through another job":      {mpi("", jobs(after("node"), after("between"))), "4 gang-size"},
		"one that starts in order":                {mpi("startupPolicy: {startupPolicyOrder: InOrder}", jobs("", "")), "4 gang-size"},
		"replicas":                                {fixture{policy: "mlPolicy: {}, scheduling: {}", jobs: []shape{{name: "node", job: "replicas: 3"}}, spec: "trainer: {numNodes: 6}"}, "6 gang-size"},
		"no nodes":                                {fixture{policy: "mlPolicy: {}, scheduling: {}", spec: "trainer: {numNodes: 0}"}, "1 gang-size"},
	} {
		test.gates.Workloads = true
		v := test.check(t)
		if len(v.Errors) > 0 {
			t.Fatalf("%s: %v", what, v.Errors)
		}
		group, _ := v.Plan.Workload(v.Plan.JobSet)[1].(*api.WorkloadGroup)
		if got := fmt.Sprint(group.Spec.Policy.Gang.MinCount, " ", group.Annotations[api.DifferencesAnnotation]); got != test.want {
			t.Errorf("%s: got %q, want %q", what, got, test.want)
		}
	}
}

func TestRulesForScheduling(t *testing.T) {
	entry := func(members string) string { return "scheduling: {replicatedJobs: [{" + members + "}]}" }
	const claim = "resourceClaims: [{name: gpu, resourceClaimName: a}]"
	for want, f := range map[string]fixture{
		"targetReplicatedJobs[1]":           {policy: entry("targetReplicatedJobs: [node, nod]")},
		"needs the gang policy":             {policy: "scheduling: {schedulingPolicy: {basic: {}}, disruptionMode: {all: {}}}"},
		"must be a target":                  {policy: entry("targetReplicatedJobs: [node]"), jobs: mpiJobs},
		"puts both in one PodGroup":         {policy: "scheduling: {}", jobs: []shape{{name: "a"}, {name: "b", pod: "priorityClassName: high"}}},
		"to have 1 replica":                 {policy: entry("targetReplicatedJobs: [node], job: {}"), jobs: []shape{{name: "node", job: "replicas: 2"}}},
		"must have the same claim":          {policy: entry("targetReplicatedJobs: [node], job: {" + claim + "}")},
		"schedulingConstraints.topology[0]": {policy: "scheduling: {schedulingConstraints: {topology: [{key: a b}]}}"},
	} {
		_, runtime, _ := f.inputs(t)
		if errs := CheckRuntime(runtime, api.FeatureGates{Workloads: true}); len(errs) != 1 || !strings.Contains(errs[0].Error(), want) {
			t.Errorf("got %v, want %s", errs, want)
		}
	}
	shared := fixture{
		policy: entry("targetReplicatedJobs: [node], job: {" + claim + "}"), jobs: []shape{{name: "node", pod: claim}},
		spec: "trainer: {resourceClaimsPerNode: [{name: gpu, resourceClaimName: b}]}", gates: api.FeatureGates{Workloads: true, ResourceClaims: true},
	}
	if errs := shared.check(t).Errors; len(errs) != 1 || !strings.Contains(errs[0].Error(), "gives a PodGroup its claims") {
		t.Errorf("a job that replaces its PodGroup's claim: %v", errs)
	}
}

func TestAPodsOwnGroupIsNotReplacedInSilence(t *testing.T) {
	v := fixture{policy: "scheduling: {}", jobs: []shape{{name: "node", pod: "schedulingGroup: {podGroupName: mine}"}}}.check(t)
	if want := `also sets schedulingGroup in job "node". Your value is replaced`; len(v.Warnings) != 1 || !strings.Contains(v.Warnings[0], want) {
		t.Errorf("got the warnings %q, want %s", v.Warnings, want)
	}
}
