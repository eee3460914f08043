package kueue_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

const (
	minParallelism = "kueue.x-k8s.io/job-min-parallelism"
	maxExecTime    = "kueue.x-k8s.io/max-exec-time-seconds"
	gates          = "spec.template.spec.schedulingGates"
	onRack         = `topologyAssignment: {levels: [rack], slices: [{domainCount: 1, podCounts: {universal: 1}, valuesPerLevel: [{universal: r1}]}]}`
)

// admitWith admits the job's one pod set to pool-a, with more fields in the assignment.
func admitWith(j *Job, fields string) Workload {
	j.Helper()
	wl := j.WaitWorkload(Pending)
	setStatus(j.World, wl, `admission: {clusterQueue: cq, podSetAssignments: [{name: main, flavors: {cpu: pool-a}, `+fields+`}]}, conditions: [`+admitted()+`]`)
	return wl
}

func TestRepeatedListEntriesMakeAValidWorkload(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", `
    initContainers: [{name: i, image: none, ports: [{containerPort: 80}, {containerPort: 80}, {containerPort: 80, protocol: UDP}],
      env: [{name: A, value: "1"}, {name: B, value: "2"}, {name: A, value: "3"}]}],
    imagePullSecrets: [{name: s}, {name: s}], hostAliases: [{ip: 10.0.0.1, hostnames: [a]}, {ip: 10.0.0.1, hostnames: [b]}]`))
	pod := j.WaitWorkload().Spec.PodSets[0].Template.Spec
	want(t, "the variables", fmt.Sprint(pod.InitContainers[0].Env), "[{A 3 nil} {B 2 nil}]")
	want(t, "the number of ports", len(pod.InitContainers[0].Ports), 2)
	j.Run("only-a=true pool=a ~pool-a", "pool-a")
	w.Scheduler.Evict(j)
	j.WaitRestored()
}

func TestWorkloadFollowsOptions(t *testing.T) {
	w := newWorld(t)
	j := w.Create(JobText("j", Own))
	wl := j.WaitWorkload()
	j.Edit(`metadata: {labels: {` + maxExecTime + `: "60"}}`)
	wl = j.WaitWorkload(Replaces(wl))
	want(t, "the time limit", wl.Spec.MaximumExecutionTimeSeconds, 60)

	// A running job is not stopped for a change of options, even to an invalid value.
	j.Run(OnA, "pool-a")
	j.Edit(`metadata: {labels: {` + maxExecTime + `: soon}}`)
	waitCaughtUp(w)
	w.Must(j.Is(false, OnA))
	w.Scheduler.Evict(j)
	j.WaitRestored()
	const refusal = "label " + maxExecTime + ` must be a positive integer, not "soon"`
	w.WaitEvent("CreateWorkloadFailed", refusal)

	w.RegisterWebhooks()
	_, err := c.Apply(t.Context(), w.Namespace, strings.Replace(JobText("new", ""), "labels: {", "labels: {"+maxExecTime+": soon, ", 1))
	wantError(t, err, refusal)
}

func TestPartialAdmission(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	j := w.Create(strings.NewReplacer(
		"labels: {", "annotations: {"+minParallelism+`: "2", kueue.x-k8s.io/job-completions-equal-parallelism: "true"}, labels: {`,
		"suspend: true", "suspend: true\n  parallelism: 10\n  completions: 10\n  completionMode: Indexed").Replace(JobText("j", Own)))
	counts := func() string {
		return fmt.Sprint(Field(j.Get(), "spec.parallelism"), Field(j.Get(), "spec.completions"))
	}
	wl := admitWith(j, "count: 4")
	want(t, "minCount", wl.Spec.PodSets[0].MinCount, 2)
	j.WaitRunning(OnA)
	waitCaughtUp(w)
	want(t, "the counts while admitted", counts(), "4 4")
	w.Must(j.Is(false, OnA))

	w.Scheduler.Evict(j)
	want(t, "the Workload after the eviction", j.WaitWorkload(Pending).UID, wl.UID)
	want(t, "the restored counts", counts(), "10 10")

	// A job that outgrows its admission is stopped, and keeps the count that its user gave it.
	admitWith(j, "count: 4")
	j.WaitRunning(OnA)
	j.Edit(`spec: {parallelism: 7, completions: 7}`)
	want(t, "the new pod sets", podSets(j.WaitWorkload(Replaces(wl))), "main:7x1")
	want(t, "the edited counts", counts(), "7 7")
}

func TestTopologyGate(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	j := w.Create(JobText("j", Own+", schedulingGates: [{name: own}]"))
	wl := admitWith(j, onRack)
	j.WaitRunning(OnA)
	want(t, "the gates", fmt.Sprint(Field(j.Get(), gates)), "[map[name:own] map[name:kueue.x-k8s.io/topology]]")
	want(t, "the annotations", fmt.Sprint(Field(j.Get(), "spec.template.metadata.annotations")),
		"map[kueue.x-k8s.io/podset-unconstrained-topology:true kueue.x-k8s.io/workload:"+wl.Name+" "+Start+":"+templateAnnotations(j)[Start]+"]")
	w.Scheduler.Evict(j)
	j.WaitRestored()
	want(t, "the Workload after the eviction", j.WaitWorkload(Pending).UID, wl.UID)
}

func TestJobThatKueueCannotUngateIsStartedAgain(t *testing.T) {
	w := newWorld(t)
	w.Engine.Stop()
	j := startAsKueue(w, "j", "pool-a", `spec: {schedulingGates: [{name: kueue.x-k8s.io/topology}]}`)
	w.Start()
	w.WaitEvent("Stopped", "scheduling gate")
	j.WaitRunning(OnA)
	want(t, "the gates", Field(j.Get(), gates), nil)
}

// Parsing either quantity would take hours. The API server stores both in a custom resource.
func TestHugeExponentCostsOnlyItsJob(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, c, fakeKueue{}, "kueue-custom")
	simulation := func(name, cpu string) string {
		return strings.NewReplacer("airfoil", name, `cpu: "1"`, `cpu: "`+cpu+`"`).Replace(example(t, "kueue-custom/simulation.yaml"))
	}
	bad := w.Create(simulation("bad", "1e-1000000000"))
	w.WaitEvent("Unreadable", `/spec/containers/0/resources/requests/cpu: invalid quantity "1e-1000000000"`)
	w.Must(bad.NoWorkload())

	good := w.Create(simulation("good", "1"))
	wl := good.WaitWorkload()
	w.Proxy.Reset()
	w.Must(w.Patch(w.WorkloadClient(), wl.Name, `spec: {podSets: [{name: coordinator, count: 1, template: {spec: {
		containers: [{name: c, resources: {requests: {cpu: "1e-1000000000"}}}]}}}]}`))
	waitRequest(w, cluster.On("create", "workloads"))
	good.WaitWorkload(Replaces(wl))

	w.RegisterWebhooks()
	_, err := c.Apply(t.Context(), w.Namespace, simulation("refused", "1e1000000000"))
	wantError(t, err, "exponent must be between")
}
