//go:build interop

package differential

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	workloadGate = "TrainJobWorkloadAwareScheduling"
	// gangSize and refusedGroup are the rows of the table that only this test can show.
	gangSize, refusedGroup = "gang-size", "refused-group"
	// noPriorityClass is how the API server refuses a built-in PodGroup.
	noPriorityClass = "no PriorityClass with name"
)

func TestWithWorkloadAwareScheduling(t *testing.T) {
	const config = "featureGates: {" + workloadGate + ": true, TrainJobDynamicResourceAllocation: true}"
	cluster.UseWorkloads(t, &c, install...)
	cluster.Must(t, prepare(t.Context(), c))
	usual, scheduling := children, schema.GroupVersion{Group: "scheduling.k8s.io", Version: "v1beta1"}
	children = append(slices.Clone(usual), scheduling.WithResource("workloads"), scheduling.WithResource("podgroups"))
	t.Cleanup(func() { children = usual })

	d := generator{Rand: rand.New(rand.NewPCG(*seed, 0)), claims: true, gangs: true} //nolint:gosec // The point is to repeat.
	var ourRuntimes []runtime
	var jobs []trainJob
	for i := range *jobCount / 4 {
		ourRuntimes = append(ourRuntimes, d.runtime(fmt.Sprintf("runtime-%02d", i), policies[i%len(policies)]))
		jobs = append(jobs, d.trainJob(i, ourRuntimes[i]))
	}
	replicated := runtime{name: "replicated", text: `{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainingRuntime, metadata: {name: replicated}, spec: {scheduling: {},
  template: {spec: {replicatedJobs: [{name: node, replicas: 3, template: {spec: {template: {spec: {containers: [{name: node, image: runtime}]}}}}}]}}}}`}
	ourRuntimes, jobs = append(ourRuntimes, replicated), append(jobs, stockJob("replicated", "", "runtimeRef: {name: replicated, kind: TrainingRuntime}"))
	keepOnFailure(t, jobs)
	j := &comparison{T: t, table: readTable(t)}

	theirs := newScenario(t, "trainer-workloads")
	trainer := theirs.startTrainer(config)
	theirs.run(ourRuntimes, jobs)
	trainer.Kill()
	ours := newScenario(t, "watchwright-workloads")
	e := ours.startOurs(config)
	ours.run(ourRuntimes, jobs)
	e.Stop()
	j.compare(theirs, ours, jobs)
	groups := ours.checkGroups(ours.created.states) + ours.checkGroups(ours.edited.states)
	t.Logf("%d verdicts and %d JobSets compared, %d identical, with %d PodGroups", j.verdicts, j.jobSets, j.identical, groups)
	if groups < len(jobs)/4 || *seed == defaultSeed && j.table[gangSize].seen == 0 {
		t.Error("that shows too little")
	}

	takeOver(t, theirs, config)
	theirs.checkGroups(theirs.observe())

	// Going back: Trainer keeps our objects, and then suspends or resumes each job that it would have rendered alike.
	before := ours.observe()
	flips := map[string]string{}
	for name, s := range before {
		if theirs.created.verdicts[name].refusal != "" {
			continue // Trainer refuses every update of a job that it would not have admitted.
		}
		if s.jobSet() != nil && s.done() && s.stuck == "" && !slices.ContainsFunc(slices.Collect(maps.Values(s.children)), differs) {
			flips[name] = fmt.Sprintf("{spec: {suspend: %v}}", !suspended(s.job))
		}
	}
	ours.startTrainer(config)
	for name, after := range ours.waitUntilStable() {
		for key, child := range before[name].children {
			if now := after.children[key]; flips[name] != "" && child.GroupVersionKind().Group == "scheduling.k8s.io" && (now == nil || now.GetUID() != child.GetUID()) {
				t.Errorf("%s: going back replaced %s", name, key)
			}
		}
	}
	verdicts := ours.send(trainJobs, flips, true)
	after := ours.waitUntilStable()
	maps.DeleteFunc(after, func(name string, s state) bool {
		return flips[name] == "" || verdicts[name].refusal != "" && j.explained(verdicts[name].refusal) || !s.done() && j.explained(s.stuck)
	})
	for name, s := range after {
		if verdicts[name].refusal != "" || !s.done() {
			t.Errorf("%s: Trainer cannot suspend or resume it: %s%s", name, verdicts[name].refusal, s.stuck)
		}
	}
	t.Logf("Trainer took back %d jobs, and made %d PodGroups for them", len(after), ours.checkGroups(after))
	if len(after) < len(jobs)/16 {
		t.Error("that shows too little")
	}
}

func differs(child *unstructured.Unstructured) bool { return len(annotated(child)) > 0 }

// checkGroups checks that a running job has exactly the PodGroups that its Pods name, and a suspended one none.
// It returns their number.
func (g *scenario) checkGroups(states map[string]state) (total int) {
	for name, s := range states {
		if s.jobSet() == nil || !s.done() || s.stuck != "" {
			continue
		}
		var want, got []string
		for path, value := range flat(s.jobSet()) {
			if strings.HasSuffix(path, "/schedulingGroup/podGroupName") && strings.HasPrefix(path, "/spec/") && !suspended(s.job) {
				want = append(want, value)
			}
		}
		for _, child := range s.children {
			if child.GetKind() == "PodGroup" {
				got = append(got, child.GetName())
			}
		}
		slices.Sort(want)
		if slices.Sort(got); !slices.Equal(got, slices.Compact(want)) {
			g.Errorf("%s/%s has the PodGroups %q, and its Pods name %q", g.namespace, name, got, want)
		}
		total += len(got)
	}
	return total
}

func flat(u *unstructured.Unstructured) map[string]string {
	all := map[string]string{}
	leaves("", u.Object, all)
	return all
}
