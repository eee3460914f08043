package render

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+", ", i)
	}
	return text.String()
}

// manyPatches patches the variables of one container that has n of them, in each of 16 patches.
func manyPatches(n int) fixture {
	patch := strings.TrimSuffix(strings.TrimPrefix(podPatch("node", "initContainers: [{name: a, env: [{name: P%d}]}]"), "runtimePatches: ["), "]")
	return fixture{
		jobs: []shape{{name: "node", pod: "initContainers: [{name: a, env: [" + numbered("{name: V%d}", n) + "]}]"}},
		spec: "runtimePatches: [" + numbered(patch, 16) + "]",
	}
}

func TestCostlyInputsAreRefused(t *testing.T) {
	const tiny, huge = `"1e-1000000000"`, `"1e1000000000"`
	for want, f := range map[string]fixture{
		"spec.trainer.resourcesPerNode.limits.memory: Invalid value: " + tiny: {policy: withTorch, spec: "trainer: {resourcesPerNode: {limits: {memory: " + tiny + "}}}"},
		"requests.cpu: Invalid value: " + huge:                                {policy: withTorch + gang, spec: "trainer: {resourcesPerNode: {requests: {cpu: " + huge + "}}}"},
		"at most 128 characters":                                              {spec: "trainer: {resourcesPerNode: {requests: {cpu: '" + strings.Repeat("7", 1<<20) + "'}}}"},
		"spec.trainer.env[0].valueFrom.resourceFieldRef.divisor":              {spec: "trainer: {env: [{name: A, valueFrom: {resourceFieldRef: {divisor: " + tiny + "}}}]}"},
		"spec.initializer.model.env[0].valueFrom":                             {spec: "initializer: {model: {env: [{name: A, valueFrom: {resourceFieldRef: {divisor: " + tiny + "}}}]}}"},
		"template.spec.volumes[0].emptyDir.sizeLimit":                         {spec: podPatch("node", "volumes: [{name: v, emptyDir: {sizeLimit: "+tiny+"}}]")},
		"containers/0/resources/limits/cpu":                                   {jobs: []shape{{name: "node", container: "resources: {limits: {cpu: " + tiny + "}}"}}},
		"template.spec.overhead.cpu":                                          {policy: withTorch + gang, jobs: []shape{{name: "node", pod: "overhead: {cpu: " + huge + "}"}}},
		"volumeClaimPolicies[0].templates[0].spec.resources":                  {set: "volumeClaimPolicies: [{templates: [{spec: {resources: {requests: {storage: " + tiny + "}}}}]}]"},
		"may have at most 100":                                                {jobs: slices.Repeat([]shape{{name: "node"}}, 101)},
		"subdomain may have at most 63":                                       {policy: withMPI, jobs: mpiJobs, set: "network: {subdomain: " + strings.Repeat("s", 1<<20) + "}", spec: "trainer: {numNodes: 50000}"},
		"would exceed 3 MiB":                                                  {jobs: slices.Repeat([]shape{{name: "node"}}, 100), spec: "trainer: {args: [" + strings.Repeat("a", 1<<20) + "]}"},
		"more than 2000 JSON objects":                                         manyPatches(20_000),
		"more than 20000 JSON objects":                                        manyPatches(1300),
	} {
		if got := fmt.Sprint(f.check(t).Errors); !strings.Contains(got, want) {
			t.Errorf("got %.400s, want %s", got, want)
		}
	}
}

// Anyone who can edit a JobSet chooses its counts and names.
func TestAHostfileStopsGrowingOnceNoConfigMapCanHoldIt(t *testing.T) {
	plan := fixture{policy: withMPI, jobs: mpiJobs}.build(t)
	live := fixture{policy: withMPI, jobs: mpiJobs}.build(t).JobSet
	live.Spec.Network = &api.Network{Subdomain: strings.Repeat("s", 100_000)}
	live.Spec.Job("node").Template.Spec.Parallelism = new(int32(1<<31 - 1))
	if size := len(plan.Hostfile(live).Data[hostfileKey]); size <= 1<<20 || size > 2<<20 {
		t.Errorf("the hostfile has %d bytes", size)
	}
}

// FuzzRender decodes a TrainJob and a runtime, and runs all that a reconcile or a webhook does with them.
func FuzzRender(f *testing.F) {
	patch := podPatch("node", "nodeSelector: {a: b}, volumes: [{name: v, emptyDir: {sizeLimit: 1e3}}], containers: [{name: node, resources: {limits: {cpu: 1e-3}}}]")
	pod := []shape{{name: "node", container: twoGPUs + ", env: [{name: A, value: b}], ports: [{containerPort: 29500}]", pod: "volumes: [{name: v, secret: {}}], initContainers: [{name: a}]"}}
	for _, seed := range []fixture{
		{policy: withTorch + gang, jobs: pod, spec: "trainer: {numNodes: 2, resourcesPerNode: {requests: {cpu: '1e-10', memory: 1.5Gi}}}, " + patch},
		{policy: withTorch, runtimeName: "torchtune-llama3.2-1b", spec: "trainer: {command: [tune, run], args: [model.quantize_base=True]}"},
		{policy: withMPI + ", podGroupPolicy: {volcano: {}}", jobs: mpiJobs, spec: "trainer: {numNodes: 30, numProcPerNode: 2}", annotations: "watchwright.dev/mpi-implementation: MPICH"},
		{policy: "mlPolicy: {flux: {numProcPerNode: 2}}", jobs: pod, spec: "suspend: true, " + patch},
		{policy: "mlPolicy: {jax: {}}", set: "network: {subdomain: s}, startupPolicy: {startupPolicyOrder: InOrder}", spec: "trainer: {resourcesPerNode: {limits: {memory: '1e-1000000000'}}}"},
		{policy: withTorch, jobs: claiming, spec: "trainer: {resourceClaimsPerNode: [{name: gpu, resourceClaimTemplateName: t}]}, " + podPatch("node", "resourceClaims: [{name: nic, resourceClaimName: n}]")},
		{policy: "mlPolicy: {xgboost: {}}", jobs: []shape{{name: "fetch", step: "model-initializer"}, {name: "node"}}, spec: "initializer: {model: {storageUri: 'hf://m', secretRef: {name: s}}}"},
	} {
		job, runtime := seed.texts()
		f.Add(toJSON(f, job), toJSON(f, runtime))
	}
	f.Fuzz(func(t *testing.T, jobJSON, runtimeJSON []byte) {
		job, runtime := &api.TrainJob{}, &api.Runtime{}
		if api.Decode(jobJSON, job) != nil || api.Decode(runtimeJSON, runtime) != nil {
			return
		}
		CheckRuntime(runtime, api.FeatureGates{Workloads: true})
		options := api.Options{StatusServerURL: "https://status"}
		verdict := Check(job, runtime, options, api.FeatureGates{ResourceClaims: true})
		plan, err := Build(job, runtime, options)
		if err != nil {
			if len(verdict.Errors) == 0 {
				t.Fatalf("admission accepts a job that cannot be rendered: %v", err)
			}
			return
		}
		var live api.JobSet
		if err := api.Convert(plan.JobSet, &live); err != nil {
			t.Fatalf("the JobSet cannot be read back: %v", err)
		}
		if path, err := ImmutableChange(plan, plan, &live); path != "" || err != nil || !plan.SameDifferences(&live) {
			t.Fatalf("the JobSet differs from itself at %q: %v", path, err)
		}
		for _, form := range []func(*api.JobSet) (*api.JobSet, error){plan.Reapply, plan.KeepJobs, plan.KeepSpec} {
			if _, err := form(&live); err != nil {
				t.Fatalf("the JobSet cannot be updated: %v", err)
			}
		}
		_, _ = plan.PodGroup(&live)
		plan.FluxScripts(&live)
		if runtime.Policy().MPI != nil {
			plan.Hostfile(&live)
		}
	})
}
