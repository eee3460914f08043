package render

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// The fixtures are members of objects, in YAML's flow style.

func toJSON(t testing.TB, text string) []byte {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return data
}

func parse[T any](t testing.TB, text string) *T {
	t.Helper()
	into := new(T)
	if err := api.Decode(toJSON(t, text), into); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return into
}

// shape is a replicated job. Its step defaults to trainer, and "-" is none.
type shape struct{ name, step, job, pod, container string }

func (s shape) String() string {
	labels, container := "trainer.kubeflow.org/trainjob-ancestor-step: trainer", "node"
	if s.step == "-" {
		labels = ""
	} else if s.step != "" {
		labels, container = "trainer.kubeflow.org/trainjob-ancestor-step: "+s.step, s.step
	}
	return fmt.Sprintf("{name: %s, template: {metadata: {labels: {%s}}, spec: {template: {spec: {containers: [{name: %s, image: i, %s}], %s}}}}, %s}",
		s.name, labels, container, s.container, s.pod, s.job)
}

type fixture struct {
	// policy is in the runtime's spec, and set in its template's. jobs defaults to one trainer named node.
	policy, set string
	jobs        []shape
	runtimeName string
	// spec and annotations are the TrainJob's.
	spec, annotations string
	options           api.Options
	gates             api.FeatureGates
}

func (f fixture) inputs(t testing.TB) (*api.TrainJob, *api.Runtime, api.Options) {
	t.Helper()
	job, runtime := f.texts()
	return parse[api.TrainJob](t, job), parse[api.Runtime](t, runtime), f.options
}

func (f fixture) texts() (job, runtime string) {
	jobs := shape{name: "node"}.String()
	if f.jobs != nil {
		jobs = ""
		for _, j := range f.jobs {
			jobs += j.String() + ", "
		}
	}
	return fmt.Sprintf("{metadata: {name: j, namespace: ns, annotations: {%s}}, spec: {runtimeRef: {name: %q}, %s}}", f.annotations, f.runtimeName, f.spec),
		fmt.Sprintf("{spec: {template: {spec: {replicatedJobs: [%s], %s}}, %s}}", jobs, f.set, f.policy)
}

func (f fixture) check(t testing.TB) Result {
	t.Helper()
	job, runtime, options := f.inputs(t)
	return Check(job, runtime, options, f.gates)
}

func (f fixture) build(t testing.TB) *Plan {
	t.Helper()
	plan, err := Build(f.inputs(t))
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// text is every object of a plan as JSON without its quotes, to search in.
func text(t *testing.T, p *Plan, set *api.JobSet) string {
	t.Helper()
	group, err := p.PodGroup(set)
	if err != nil {
		t.Fatal(err)
	}
	objects := []any{set, group}
	if p.runtime.Policy().MPI != nil {
		objects = append(objects, p.Hostfile(set))
	}
	return strings.ReplaceAll(string(raw(objects)), `"`, "")
}

func podPatch(job, pod string) string {
	return "runtimePatches: [{manager: a.b/c, trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: " + job + ", template: {spec: {template: {spec: {" + pod + "}}}}}]}}}}]"
}

const (
	withTorch = "mlPolicy: {torch: {}}"
	withMPI   = "mlPolicy: {numNodes: 1, mpi: {runLauncherAsNode: true}}"
	twoGPUs   = "resources: {limits: {nvidia.com/gpu: 2}}"
	gang      = ", podGroupPolicy: {coscheduling: {}}"
)

var mpiJobs = []shape{{name: "node", step: "-"}, {name: "launcher", job: "dependsOn: [{name: node, status: Ready}]"}}

var claiming = []shape{{
	name: "node", pod: "resourceClaims: [{name: nic, resourceClaimTemplateName: nics}, {name: gpu, resourceClaimName: shared}]",
	container: "resources: {claims: [{name: nic}, {name: gpu, request: first}]}",
}}

func TestBuild(t *testing.T) {
	exact := api.Options{ExactCounts: true}
	for name, test := range map[string]struct {
		fixture
		has, lacks  []string
		differences string
	}{
		"no policy": {
			fixture: fixture{spec: "trainer: {numNodes: 3, image: mine, env: [{name: A, value: b}], resourcesPerNode: {limits: {cpu: 1}}}"},
			has:     []string{"parallelism:3,completions:3", "image:mine,env:[{name:A,value:b}],resources:{}", "suspend:false"},
		},
		"unknown fields survive, with a patch too": {
			fixture: fixture{
				set: "future: {big: 9007199254740993}", spec: podPatch("node", "nodeSelector: {a: b}"),
				jobs: []shape{{name: "node", job: "newJob: 1", pod: "newPod: [9007199254740993], volumes: [{name: v, newSource: {}}]", container: "newContainer: {}, env: [{name: A, valueFrom: {newRef: {k: v}}}]"}},
			},
			has: []string{"future:{big:9007199254740993}", "newJob:1", "newPod:[9007199254740993]", "newSource:{}", "newContainer:{}", "newRef:{k:v}"},
		},
		"an empty list clears the template's": {
			fixture: fixture{jobs: []shape{{name: "node", container: "command: [a], args: [b]"}}, spec: "trainer: {args: []}"},
			has:     []string{"command:[a],resources"},
		},
		"torch by CPUs": {
			fixture: fixture{policy: withTorch, spec: "trainer: {numNodes: 2, resourcesPerNode: {requests: {cpu: 2500m}}}"},
			has:     []string{"env:[{name:PET_NNODES,value:2},{name:PET_NPROC_PER_NODE,value:3}", "value:j-node-0-0.j}", "ports:[{containerPort:29500}]"},
		},
		"JAX lets the user win": {
			fixture: fixture{policy: "mlPolicy: {jax: {}}", spec: "trainer: {env: [{name: JAX_NUM_PROCESSES, value: '9'}]}"},
			has:     []string{"env:[{name:JAX_NUM_PROCESSES,value:9}", "value:j-node-0-0.j:29500}"},
		},
		"XGBoost has a worker for each GPU": {
			fixture: fixture{policy: "mlPolicy: {numNodes: 3, xgboost: {}}", jobs: []shape{{name: "node", container: twoGPUs}}},
			has:     []string{"{name:DMLC_NUM_WORKER,value:6}"},
		},
		"torchtune": {
			fixture: fixture{
				policy: withTorch, runtimeName: "torchtune-llama3.2-1b", jobs: []shape{{name: "node", container: twoGPUs + ", command: [tune, x=y, output_dir=/o]"}},
				spec: "trainer: {command: [tune, run], args: [model.lora_attn_modules=q]}",
			},
			has:   []string{"command:[tune,run,--rdzv_endpoint=j-node-0-0.j:29500,lora_finetune_distributed,--config,llama3_2/1B_lora,output_dir=/o]"},
			lacks: []string{"PET_MASTER"},
		},
		"the runtime's rendezvous at localhost moves to the first node": {
			fixture: fixture{
				policy: withTorch, spec: "trainer: {numNodes: 2}",
				jobs: []shape{{name: "node", container: "command: [tune, run, '--rdzv_endpoint=localhost:29500', x], args: [--master-addr, 127.0.0.1, --master_addr=localhost.example]"}},
			},
			has:         []string{"command:[tune,run,--rdzv_endpoint=j-node-0-0.j:29500,x],args:[--master-addr,j-node-0-0.j,--master_addr=localhost.example]"},
			differences: "local-rendezvous",
		},
		"one node can meet itself at localhost": {
			fixture: fixture{policy: withTorch, jobs: []shape{{name: "node", container: "command: [torchrun, '--rdzv_endpoint=localhost:29500']"}}},
			has:     []string{"localhost:29500"},
		},
		"an initializer is found by its step": {
			fixture: fixture{jobs: []shape{{name: "fetch", step: "model-initializer"}}, spec: "initializer: {model: {storageUri: 'hf://m', secretRef: {name: s}}}"},
			has:     []string{"env:[{name:STORAGE_URI,value:hf://m}],envFrom:[{secretRef:{name:s}}]"},
		},
		"Flux keeps the arguments": {
			fixture:     fixture{policy: "mlPolicy: {flux: {}}", jobs: []shape{{name: "worker", container: "args: [old]"}}, spec: "trainer: {command: [echo, a  b], args: [c d]}"},
			has:         []string{"command:[/bin/bash,/etc/flux-config/entrypoint.sh,echo,a  b],args:[c d]", "{name:shared-memory,mountPath:/dev/shm}", "secretName:j-flux-curve"},
			differences: "flux",
		},
		"a port keeps its name": {
			fixture:     fixture{policy: withTorch, jobs: []shape{{name: "node", container: "ports: [{containerPort: 29500, name: rdzv}]"}}},
			has:         []string{"ports:[{containerPort:29500,name:rdzv}]"},
			differences: "named-port",
		},
		"host names follow the JobSet": {
			fixture:     fixture{policy: withTorch, set: "network: {subdomain: sub}", jobs: []shape{{name: "worker"}}},
			has:         []string{"value:j-worker-0-0.sub}"},
			differences: "host-names",
		},
		"more memory keeps the GPUs": {
			fixture:     fixture{policy: withTorch, jobs: []shape{{name: "node", container: twoGPUs}}, spec: "trainer: {resourcesPerNode: {limits: {memory: 1Gi}}}"},
			has:         []string{"PET_NPROC_PER_NODE,value:auto"},
			differences: "merged-resources",
		},
		"a fix that changes nothing is not named": {
			fixture: fixture{policy: withTorch, jobs: []shape{{name: "node", container: twoGPUs}}, spec: "trainer: {numProcPerNode: 2, resourcesPerNode: {limits: {memory: 1Gi}}}"},
		},
		"GPU memory is not GPUs": {
			fixture:     fixture{policy: withMPI, jobs: mpiJobs, spec: "trainer: {resourcesPerNode: {limits: {a.com/gpumem: 3000, nvidia.com/gpu: 2}}}"},
			has:         []string{`j-node-0-0.j slots=2\n`},
			differences: "gpu-choice",
		},
		"MIG devices count": {
			fixture:     fixture{policy: withTorch, spec: "trainer: {resourcesPerNode: {limits: {nvidia.com/mig-1g.5gb: 1}}}"},
			has:         []string{"PET_NPROC_PER_NODE,value:auto"},
			differences: "gpu-choice",
		},
		"exact resources without a policy": {
			fixture:     fixture{spec: "trainer: {resourcesPerNode: {limits: {cpu: 1}}}", options: exact},
			has:         []string{"resources:{limits:{cpu:1}}"},
			differences: "resources-without-policy",
		},
		"one MPI node is two hosts": {
			fixture: fixture{policy: withMPI, jobs: mpiJobs, spec: "trainer: {numNodes: 1}"},
			has:     []string{`hostfile:j-node-0-0.j slots=1\nj-launcher-0-0.j slots=1\n}`},
		},
		"exactly one MPI host": {
			fixture:     fixture{policy: withMPI, jobs: mpiJobs, spec: "trainer: {numNodes: 1}", options: exact},
			has:         []string{`hostfile:j-launcher-0-0.j slots=1\n}`, "parallelism:0"},
			differences: "mpi-counts",
		},
		"exactly one launcher": {
			fixture:     fixture{policy: "mlPolicy: {numNodes: 2, mpi: {}}", jobs: mpiJobs, options: exact},
			has:         []string{`hostfile:j-node-0-0.j slots=1\nj-node-0-1.j slots=1\n}`, "parallelism:1"},
			differences: "mpi-counts",
		},
		"slots are the workers'": {
			fixture:     fixture{policy: "mlPolicy: {mpi: {}}", jobs: []shape{{name: "launcher"}, {name: "node", step: "-", container: twoGPUs}}},
			has:         []string{`hostfile:j-node-0-0.j slots=2\n}`},
			differences: "worker-slots",
		},
		"an empty implementation": {
			fixture:     fixture{policy: "mlPolicy: {mpi: {mpiImplementation: ''}}", jobs: mpiJobs},
			has:         []string{"OMPI_MCA_orte_default_hostfile"},
			differences: "empty-mpi-implementation",
		},
		"MPICH": {
			fixture:     fixture{policy: withMPI, jobs: mpiJobs, spec: "trainer: {numNodes: 2, numProcPerNode: 4}", annotations: "watchwright.dev/mpi-implementation: MPICH"},
			has:         []string{`hostfile:j-launcher-0-0:4\nj-node-0-0.j:4\n}`, "{name:HYDRA_HOST_FILE,value:/etc/mpi/hostfile}", "searches:[j.ns.svc.cluster.local]"},
			lacks:       []string{"OMPI", "NVIDIA"},
			differences: "mpi-implementation",
		},
		"Intel MPI": {
			fixture:     fixture{policy: "mlPolicy: {mpi: {numProcPerNode: 2}}", jobs: mpiJobs, options: api.Options{MPIImplementation: "Intel", ClusterDomain: "corp"}},
			has:         []string{`hostfile:j-node-0-0.j:2\n}`, "{name:I_MPI_PERHOST,value:2}", "{name:NVIDIA_VISIBLE_DEVICES}", "searches:[j.ns.svc.corp]"},
			differences: "mpi-implementation",
		},
		"a key for root": {
			fixture:     fixture{policy: withMPI, jobs: mpiJobs, annotations: "watchwright.dev/ssh-key-mode: '0600'", options: api.Options{SSHKeyMode: "0400"}},
			has:         []string{"path:id_rsa,mode:384"},
			differences: "ssh-key-mode",
		},
		"a gang without the launcher that waits for it": {
			fixture: fixture{policy: withMPI + gang, jobs: mpiJobs, spec: "trainer: {numNodes: 4, resourcesPerNode: {limits: {nvidia.com/gpu: 2}}}"},
			has:     []string{"minMember:3,minResources:{nvidia.com/gpu:6}", "differences:gang-limits,gang-members"},
		},
		"a gang without the initializer that it waits for": {
			fixture: fixture{policy: "mlPolicy: {numNodes: 4}" + gang, jobs: []shape{
				{name: "fetch", step: "model-initializer"}, {name: "node", job: "dependsOn: [{name: fetch, status: Complete}]"}, {name: "after", step: "-", job: "dependsOn: [{name: node, status: Complete}]"},
			}},
			has:         []string{"minMember:4", "parallelism:4,completions:4,template:{metadata:{labels:{scheduling.x-k8s.io/pod-group:j}}"},
			lacks:       []string{"completions:1,template:{metadata"},
			differences: "gang-members",
		},
		"a patch replaces a source": {
			fixture: fixture{
				jobs: []shape{{name: "node", pod: "volumes: [{name: v, emptyDir: {}}], initContainers: [{name: a, env: [{name: A, value: b}]}]"}},
				spec: podPatch("node", "volumes: [{name: v, secret: {secretName: s}}], initContainers: [{name: a, env: [{name: A, valueFrom: {fieldRef: {fieldPath: p}}}]}]"),
			},
			has:         []string{"volumes:[{name:v,secret:{secretName:s}}]", "env:[{name:A,valueFrom:{fieldRef:{fieldPath:p}}}]"},
			differences: "patch-source",
		},
		"init containers keep their order": {
			fixture:     fixture{jobs: []shape{{name: "node", pod: "initContainers: [{name: a}, {name: b}]"}}, spec: podPatch("node", "initContainers: [{name: b}, {name: a}]")},
			has:         []string{"initContainers:[{name:a,resources:{}},{name:b,"},
			differences: "init-container-order",
		},
		"claims for each node replace the runtime's": {
			fixture: fixture{policy: withTorch, jobs: claiming, spec: "trainer: {resourceClaimsPerNode: [{name: gpu, resourceClaimTemplateName: mine}]}"},
			has:     []string{"claims:[{name:gpu},{name:nic}]", "{name:gpu,resourceClaimTemplateName:mine}]"},
		},
		"a patch replaces a claim's source": {
			fixture:     fixture{jobs: claiming, spec: podPatch("node", "resourceClaims: [{name: nic, resourceClaimName: one}]")},
			has:         []string{"{name:nic,resourceClaimName:one}"},
			differences: "patch-source",
		},
		"the status server": {
			fixture: fixture{options: api.Options{StatusServerURL: "https://s:1"}, spec: "trainer: {env: [{name: KUBEFLOW_TRAINER_SERVER_TOKEN, value: mine}]}"},
			has: []string{
				"value:https://s:1/apis/trainer.kubeflow.org/v1alpha1/namespaces/ns/trainjobs/j/status}", "SERVER_TOKEN,value:mine",
				"audience:trainer.kubeflow.org/v1alpha1/namespaces/ns/trainjobs/j/status,", "configMap:{name:j-tls-config,",
			},
		},
		"empty metadata is left out": {
			fixture: fixture{jobs: []shape{{name: "node", step: "-"}}, spec: podPatch("node", "tolerations: []")},
			lacks:   []string{"template:{metadata", "tolerations"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			job, runtime, options := test.inputs(t)
			before := string(raw([]any{job, runtime}))
			plan, err := Build(job, runtime, options)
			if err != nil {
				t.Fatal(err)
			}
			got := text(t, plan, plan.JobSet)
			for _, want := range test.has {
				if !strings.Contains(got, want) {
					t.Errorf("no %s in\n%s", want, got)
				}
			}
			for _, unwanted := range test.lacks {
				if strings.Contains(got, unwanted) {
					t.Errorf("%s in\n%s", unwanted, got)
				}
			}
			if got := plan.JobSet.Annotations[api.DifferencesAnnotation]; got != test.differences {
				t.Errorf("differences = %q, want %q", got, test.differences)
			}
			if string(raw([]any{job, runtime})) != before {
				t.Error("Build changed its input")
			}
		})
	}
}

func TestCheck(t *testing.T) {
	twice := []shape{{name: "node", job: "replicas: 2"}}
	for want, f := range map[string]fixture{
		"replicatedJobs[0].name: Invalid value: \"nod\": the runtime has no such job": {spec: podPatch("nod", "")},
		"containers[0].name: Invalid value: \"nod\"":                                  {spec: podPatch("node", "containers: [{name: nod}]")},
		"containers[0].env: Forbidden":                                                {spec: podPatch("node", "containers: [{name: node, env: [{name: A}]}]")},
		"not in the pod's resourceClaims":                                             {gates: api.FeatureGates{ResourceClaims: true}, spec: podPatch("node", "containers: [{name: node, resources: {claims: [{name: gpu}]}}]")},
		"tolerations[0].value: Forbidden":                                             {spec: podPatch("node", "tolerations: [{key: a, operator: Exists, value: b}]")},
		"spec.runtimePatches[0].manager":                                              {spec: "runtimePatches: [{manager: me}]"},
		"must be a multiple of the 2 replicas":                                        {jobs: twice, spec: "trainer: {numNodes: 3}"},
		"must have 1 replica under the torch policy":                                  {jobs: twice, policy: withTorch},
		"spec.trainer.env[0]: Invalid value: \"HYDRA_HOST_FILE\"":                     {policy: withMPI, spec: "trainer: {env: [{name: HYDRA_HOST_FILE}]}", options: api.Options{MPIImplementation: "MPICH"}},
		"at most 50000 pods":                                                          {policy: withMPI, jobs: mpiJobs, spec: "trainer: {numNodes: 2147483647}"},
		"metadata.name":                                                               {jobs: []shape{{name: strings.Repeat("n", 52)}}},
		"spec.initializer.model needs a job":                                          {spec: "initializer: {model: {}}"},
		"TrainJobDynamicResourceAllocation":                                           {spec: podPatch("node", "resourceClaims: [{name: gpu}]")},
		"TrainJobWorkloadAwareScheduling":                                             {policy: "scheduling: {}"},
		`supported values: "OpenMPI"`:                                                 {annotations: "watchwright.dev/mpi-implementation: mpich"},
		"must be an octal file mode":                                                  {annotations: "watchwright.dev/ssh-key-mode: '384'"},
		"must be a number of seconds":                                                 {annotations: "watchwright.dev/ttl-seconds-after-finished: '-1'"},
		"one of torchtune's models":                                                   {policy: withTorch, runtimeName: "mine", spec: "trainer: {command: [tune, run]}"},
	} {
		if got := fmt.Sprint(f.check(t).Errors); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	v := fixture{jobs: []shape{{name: "fetch", step: "dataset-initializer"}}, spec: "initializer: {dataset: {}}"}.check(t)
	if len(v.Errors) != 0 || len(v.Warnings) != 1 {
		t.Errorf("an initializer without the mount: errors %v, warnings %q", v.Errors, v.Warnings)
	}
}

func TestNothingIsReplacedInSilence(t *testing.T) {
	const status, jax = "https://status", "mlPolicy: {jax: {}}"
	trainer := func(pod, container string) []shape { return []shape{{name: "node", pod: pod, container: container}} }
	env := func(name string) string { return "env: [{name: " + name + ", value: mine}]" }
	mountAt := func(path string) []shape {
		return trainer("volumes: [{name: v, emptyDir: {}}]", "volumeMounts: [{name: v, mountPath: "+path+"}]")
	}
	named := func(volume string) []shape { return trainer("volumes: [{name: "+volume+", hostPath: {path: /}}]", "") }
	launcher := func(s []shape) []shape { s[0].name = "launcher"; return append(s, shape{name: "node", step: "-"}) }
	mpich, gate := api.Options{MPIImplementation: "MPICH"}, api.Options{StatusServerURL: status}
	const replaced, used = `. Your value is replaced`, `. Your value is used`
	const inNode, inLauncher = ` in container "node" of job "node"`, ` in container "node" of job "launcher"`
	for want, f := range map[string]fixture{
		"PET_NNODES" + inNode + replaced:                    {policy: withTorch, jobs: trainer("", env("PET_NNODES"))},
		"DMLC_TASK_ID" + inNode + replaced:                  {policy: "mlPolicy: {xgboost: {}}", jobs: trainer("", env("DMLC_TASK_ID"))},
		"JAX_PROCESS_ID" + inNode + replaced:                {policy: jax, jobs: trainer("", env("JAX_PROCESS_ID"))},
		"FLUX_RC_EXTRA" + inNode + replaced:                 {policy: "mlPolicy: {flux: {}}", jobs: trainer("", env("FLUX_RC_EXTRA"))},
		"OMPI_MCA_plm_rsh_args" + inLauncher + replaced:     {policy: withMPI, jobs: launcher(trainer("", env("OMPI_MCA_plm_rsh_args")))},
		"NVIDIA_VISIBLE_DEVICES" + used:                     {policy: "mlPolicy: {mpi: {}}", jobs: launcher(trainer("", "")), spec: "trainer: {" + env("NVIDIA_VISIBLE_DEVICES") + "}", options: mpich},
		"KUBEFLOW_TRAINER_SERVER_URL" + used:                {policy: jax, spec: "trainer: {" + env("KUBEFLOW_TRAINER_SERVER_URL") + "}", options: gate},
		"KUBEFLOW_TRAINER_SERVER_TOKEN" + inNode + replaced: {jobs: trainer("", env("KUBEFLOW_TRAINER_SERVER_TOKEN")), options: gate},
		"a mount at /etc/mpi" + inLauncher + replaced:       {policy: withMPI, jobs: launcher(mountAt("/etc/mpi"))},
		"a mount at /root/.ssh" + inLauncher + replaced:     {policy: withMPI, jobs: launcher(mountAt("/root/.ssh"))},
		"a mount at /dev/shm" + inNode + replaced:           {policy: "mlPolicy: {flux: {}}", jobs: mountAt("/dev/shm")},
		"a mount at /var/run/secrets/kubeflow/trainer":      {jobs: mountAt("/var/run/secrets/kubeflow/trainer"), options: gate},
		`the volume "mpi-ssh-auth" in job "launcher"`:       {policy: withMPI, jobs: launcher(named("mpi-ssh-auth"))},
		`the volume "shared-memory" in job "node"`:          {policy: "mlPolicy: {flux: {}}", spec: podPatch("node", "volumes: [{name: shared-memory, emptyDir: {sizeLimit: 1Gi}}]")},
		`the volume "kubeflow-trainer-token"`:               {jobs: named("kubeflow-trainer-token"), options: gate},
		"port 29500" + inNode:                               {policy: withTorch, jobs: trainer("", "ports: [{containerPort: 29500, name: web}]")},
		`port 29500 in container "proxy"`:                   {policy: jax, jobs: trainer("initContainers: [{name: proxy, image: i, ports: [{containerPort: 29500}]}]", "")},
		`scheduling.x-k8s.io/pod-group in job "node"`: {policy: "podGroupPolicy: {coscheduling: {}}", spec: "runtimePatches: [{manager: a.b/c, trainingRuntimeSpec: {template: {spec: {replicatedJobs: " +
			"[{name: node, template: {spec: {template: {metadata: {labels: {scheduling.x-k8s.io/pod-group: mine}}}}}}]}}}}]"},
		"STORAGE_URI": {
			jobs: []shape{{name: "d", step: "dataset-initializer", pod: "volumes: [{name: initializer, emptyDir: {}}]", container: "volumeMounts: [{name: initializer, mountPath: /w}]"}},
			spec: "initializer: {dataset: {storageUri: 's3://a', " + env("STORAGE_URI") + "}}",
		},
	} {
		if v := f.check(t); len(v.Errors) > 0 || len(v.Warnings) != 1 || !strings.Contains(v.Warnings[0], " also sets "+want) {
			t.Errorf("got errors %v and warnings %q, want %s", v.Errors, v.Warnings, want)
		}
	}
	// The same value loses nothing.
	same := fixture{policy: withTorch, jobs: trainer("", "env: [{name: PET_MASTER_PORT, value: '29500'}], ports: [{containerPort: 29500}]"), options: gate}
	if v := same.check(t); len(v.Errors)+len(v.Warnings) > 0 {
		t.Errorf("got errors %v and warnings %q", v.Errors, v.Warnings)
	}
}

func TestWarnings(t *testing.T) {
	setting := func(name string) string { return "trainer: {numNodes: 2, env: [{name: " + name + ", value: '9'}]}" }
	for want, f := range map[string]fixture{
		"spec.trainer.env[0]: the runtime's ML policy also sets JAX_NUM_PROCESSES": {policy: "mlPolicy: {jax: {}}", spec: setting("JAX_NUM_PROCESSES")},
		"also sets JAX_PROCESS_ID":          {policy: "mlPolicy: {jax: {}}", spec: setting("JAX_PROCESS_ID")},
		"also sets JAX_COORDINATOR_ADDRESS": {policy: "mlPolicy: {jax: {}}", spec: setting("JAX_COORDINATOR_ADDRESS")},
		"also sets K_MPI_JOB_ROLE":          {policy: withMPI, jobs: mpiJobs, spec: setting("K_MPI_JOB_ROLE"), options: api.Options{MPIImplementation: "MPICH"}},
		"also sets FLUX_RC_EXTRA":           {policy: "mlPolicy: {flux: {}}", spec: setting("FLUX_RC_EXTRA")},
		`also sets PET_NNODES in container "a"`: {
			policy: "mlPolicy: {torch: {envInjection: {targets: [{jobName: node, containerNames: [a]}]}}}",
			jobs:   []shape{{name: "node", pod: "initContainers: [{name: a, image: i}]"}}, spec: podPatch("node", "initContainers: [{name: a, env: [{name: PET_NNODES}]}]"),
		},
		"each of 2 nodes to meet at localhost":                        {policy: withTorch, spec: "trainer: {numNodes: 2, command: [bash, -c, 'torchrun --rdzv-endpoint localhost:1 a.py']}"},
		"containers[node].resources.limits[nvidia.com/gpu]: Required": {policy: withTorch, spec: "trainer: {resourcesPerNode: {requests: {nvidia.com/gpu: 1}}}"},
		"must equal the limit of 2":                                   {policy: withTorch, jobs: []shape{{name: "node", container: twoGPUs}}, spec: "trainer: {resourcesPerNode: {requests: {nvidia.com/gpu: 1}}}"},
		"must not exceed the limit of 1Gi":                            {policy: withTorch, spec: "trainer: {resourcesPerNode: {requests: {memory: 2Gi}, limits: {memory: 1Gi}}}"},
		"a process for each CPU":                                      {policy: withTorch, jobs: claiming},
		"must be a whole number":                                      {policy: withTorch, spec: "trainer: {resourcesPerNode: {limits: {nvidia.com/gpu: 500m}}}"},
		"needs a domain":                                              {policy: withTorch, spec: "trainer: {resourcesPerNode: {limits: {gpu: 1}}}"},
		"must not be negative":                                        {policy: withTorch, spec: "trainer: {resourcesPerNode: {limits: {cpu: -1}}}"},
		"containers[node].image: Required":                            {spec: "trainer: {image: ''}"},
		"env[A]: Forbidden":                                           {spec: "trainer: {env: [{name: A, value: b, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}"},
		`volumeMounts[/d]: Invalid value: "data"`:                     {spec: podPatch("node", "containers: [{name: node, volumeMounts: [{name: data, mountPath: /d}]}]")},
		"volumes[My_Data].name":                                       {spec: podPatch("node", "volumes: [{name: My_Data, emptyDir: {}}]")},
		"replicatedJobs[node].nodeSelector":                           {spec: podPatch("node", "nodeSelector: {gpu: A100 80GB}")},
		"spec.trainer.numNodes is 0":                                  {spec: "trainer: {numNodes: 0}"},
		`[watchwright.dev/ssh-keymode] is unknown and has no effect; did you mean "watchwright.dev/ssh-key-mode"?`: {annotations: "watchwright.dev/ssh-keymode: '0600'"},
		"[watchwright.io/mpi-implementation] is unknown":                                                           {annotations: "watchwright.io/mpi-implementation: MPICH"},
		"[watchright.dev/mpi-implementation] is unknown":                                                           {annotations: "watchright.dev/mpi-implementation: MPICH"},
		"[watchwright.dev/ttl] is unknown":                                                                         {annotations: "watchwright.dev/ttl: '5'"},
	} {
		if v := f.check(t); len(v.Errors) > 0 || len(v.Warnings) != 1 || !strings.Contains(v.Warnings[0], want) {
			t.Errorf("got errors %v and warnings %q, want %s", v.Errors, v.Warnings, want)
		}
	}
	for _, f := range []fixture{
		{set: "volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}]", jobs: []shape{{name: "node", container: "volumeMounts: [{name: data, mountPath: /d}]"}}},
		{policy: withTorch, spec: "trainer: {resourcesPerNode: {requests: {cpu: 2u, kubernetes.io/x: 1}, limits: {cpu: 1u, nvidia.com/gpu: 1}}}"},
		{annotations: "watchwright.dev/ssh-key-mode: '0600', watchwright.dev/parent: p, example.com/ssh-key-mode: x"},
		{policy: "mlPolicy: {jax: {}}", jobs: []shape{{name: "node", job: "replicas: 2"}}, spec: setting("JAX_NUM_PROCESSES")},
	} {
		if v := f.check(t); len(v.Errors)+len(v.Warnings) > 0 {
			t.Errorf("%+v: got errors %v and warnings %q", f, v.Errors, v.Warnings)
		}
	}
}

func TestKeepJobsKeepsImmutableFields(t *testing.T) {
	f := fixture{policy: withMPI + gang, jobs: mpiJobs, spec: podPatch("node", "nodeSelector: {zone: old}")}
	live := f.build(t).JobSet
	live.Spec.Job("node").Template.Spec.CompletionMode = "Indexed"
	live.Spec.Network = &api.Network{}

	f.options, f.spec = api.Options{ExactCounts: true, MPIImplementation: "Intel"}, "suspend: true, "+podPatch("node", "nodeSelector: {rack: new}")
	plan := f.build(t)
	if plan.SameDifferences(live) || plan.HasPlacement(live) {
		t.Fatal("the plan should differ from the JobSet")
	}
	set, err := plan.KeepJobs(live)
	if err != nil {
		t.Fatal(err)
	}
	want := fixture{policy: f.policy, jobs: f.jobs, spec: f.spec}.build(t)
	if got, want := text(t, plan, set), text(t, want, want.JobSet); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestReapplyKeepsDefaultsInsideLists(t *testing.T) {
	plan := fixture{set: "volumeClaimPolicies: [{templates: []}]"}.build(t)
	live := fixture{set: "volumeClaimPolicies: [{templates: [], retentionPolicy: {whenDeleted: Delete}}], successPolicy: {operator: All}"}.build(t).JobSet
	set, err := plan.Reapply(live)
	if got := text(t, plan, set); err != nil || !strings.Contains(got, "retentionPolicy") || strings.Contains(got, "successPolicy") {
		t.Errorf("got %s, %v", got, err)
	}
}

func BenchmarkBuild(b *testing.B) {
	job, runtime, options := fixture{policy: withMPI, jobs: mpiJobs, spec: "trainer: {numNodes: 4}"}.inputs(b)
	for b.Loop() {
		if _, err := Build(job, runtime, options); err != nil {
			b.Fatal(err)
		}
	}
}
