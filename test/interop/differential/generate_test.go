//go:build interop

package differential

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// generator writes objects in YAML's flow style. An empty string is a member or an item that is left out.
type generator struct {
	*rand.Rand

	// claims makes resource claims common.
	claims bool
	// gangs gives each runtime a spec.scheduling, in place of any podGroupPolicy.
	gangs bool
}

// claim is maybe for the choices that involve resource claims.
func (d generator) claim(percent int, choices ...string) string {
	if !d.claims {
		return ""
	}
	return d.maybe(percent, choices...)
}

func (d generator) one(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d generator) chance(percent int) bool { return d.IntN(100) < percent }

func (d generator) maybe(percent int, choices ...string) string {
	if choice := d.one(choices...); d.chance(percent) {
		return choice
	}
	return ""
}

// some returns each choice with the same chance, in any order.
func (d generator) some(percent int, choices ...string) []string {
	choices = slices.DeleteFunc(slices.Clone(choices), func(string) bool { return !d.chance(percent) })
	d.Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })
	return choices
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(p string) bool { return p == "" }), ", ")
}

func wrap(format, name string, parts []string) string {
	if body := join(parts...); body != "" {
		return fmt.Sprintf(format, name, body)
	}
	return ""
}

func object(name string, members ...string) string { return wrap("%s: {%s}", name, members) }
func list(name string, items ...string) string     { return wrap("%s: [%s]", name, items) }
func item(members ...string) string                { return "{" + join(members...) + "}" }

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// runtime is what the generator of jobs needs to know of one.
type runtime struct {
	name, kind, policy string
	jobs               []string
	// ours have a sidecar, two init containers and a volume for patches to aim at.
	ours bool
	// text is empty for a stock runtime.
	text string
}

var initializerJobs = []string{"dataset-initializer", "model-initializer", "node"}

var stockRuntimes = []runtime{
	{name: "torch-distributed", policy: "torch", jobs: []string{"node"}},
	{name: "torch-distributed-with-cache", policy: "torch", jobs: []string{"dataset-initializer", "node"}},
	{name: "deepspeed-distributed", policy: "mpi", jobs: []string{"node", "launcher"}},
	{name: "mlx-distributed", policy: "mpi", jobs: []string{"node", "launcher"}},
	{name: "jax-distributed", policy: "jax", jobs: []string{"node"}},
	{name: "xgboost-distributed", policy: "xgboost", jobs: []string{"node"}},
	{name: "flux-distributed", policy: "flux", jobs: []string{"node"}},
	{name: "torchtune-llama3.2-1b", policy: "torchtune", jobs: initializerJobs},
	{name: "torchtune-llama3.2-3b", policy: "torchtune", jobs: initializerJobs},
	{name: "torchtune-qwen2.5-1.5b", policy: "torchtune", jobs: initializerJobs},
}

var policies = []string{"torch", "mpi", "absent", "jax", "mpi", "xgboost", "flux", "empty", "torch", "mpi"}

func (d generator) resources() string {
	return d.one(
		"requests: {cpu: 2}", "requests: {cpu: '0.5', memory: 1024Mi}", "requests: {cpu: 2500m}, limits: {cpu: 8}",
		"requests: {nvidia.com/gpu: 2}, limits: {nvidia.com/gpu: 2}", "requests: {cpu: 1, amd.com/gpu: 1}, limits: {amd.com/gpu: 1}",
		"limits: {nvidia.com/gpu: 4}", "limits: {nvidia.com/gpu: 1}", "limits: {cpu: 3}", "requests: {cpu: 0}, limits: {cpu: 3}", "limits: {memory: 1G}",
		d.one("limits: {nvidia.com/mig-1g.5gb: 2}", "limits: {nvidia.com/gpu: 2, nvidia.com/gpumem: 3000}", "limits: {example.com/GPU-shares: 3}"))
}

func (d generator) env() string {
	return list("env", d.some(35,
		`{name: SHARED, value: "from `+d.one("a", "b", "$(HOME) <c> & 'd'")+`"}`, "{name: BLANK, value: ''}", "{name: BARE}",
		"{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}",
		"{name: TOKEN, valueFrom: {secretKeyRef: {name: s, key: k"+d.maybe(50, ", optional: true")+"}}}",
		"{name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu"+d.maybe(50, ", divisor: 1m")+"}}}",
		"{name: MODE, valueFrom: {configMapKeyRef: {name: c, key: k, optional: false}}}")...)
}

func (d generator) replicatedJob(r *runtime, name, step string, more ...string) string {
	r.jobs = append(r.jobs, name)
	container := "node"
	if strings.HasSuffix(step, "initializer") {
		container = step
	}
	podClaims := d.claim(40, "resourceClaims: [{name: nic, resourceClaimTemplateName: nics}, {name: gpu, resourceClaimName: shared}]")
	uses := when(podClaims != "", d.claim(70, "claims: [{name: nic}, {name: gpu, request: first}]", "claims: [{name: nic, request: first}]"))
	main := item("name: "+container, "image: runtime", d.env(),
		d.maybe(50, "command: [python, train.py, output_dir=/out]"), d.maybe(50, "args: [--from, the runtime]"),
		d.maybe(50, object("resources", d.resources(), uses)),
		d.maybe(25, "ports: [{containerPort: 8080}]", "ports: [{containerPort: 29500}]", "ports: [{containerPort: 29500, protocol: UDP}]", "ports: [{containerPort: 29500, name: rdzv}]"),
		list("volumeMounts", d.maybe(85, "{name: initializer, mountPath: /workspace, readOnly: false}")),
		d.maybe(20, "envFrom: [{configMapRef: {name: c}}]", "securityContext: {runAsUser: 1000, capabilities: {add: [IPC_LOCK]}}", "workingDir: /work"))
	pod := object("spec",
		list("containers", d.some(100, main, "{name: sidecar, image: side, env: [{name: LEVEL, value: info}], resources: {requests: {cpu: 100m}}}")...),
		list("initContainers", "{name: first, image: init, resources: {requests: {cpu: 4}}}", item("name: second, image: init", d.maybe(40, "restartPolicy: Always, resources: {requests: {memory: 64Mi}}"))),
		"volumes: [{name: initializer, emptyDir: {}}, {name: config, configMap: {name: c}}]", podClaims,
		d.maybe(25, "nodeSelector: {pool: train}"), d.maybe(25, "tolerations: [{key: gpu, operator: Exists}]"),
		d.maybe(15, "priorityClassName: high", "priorityClassName: high", "priorityClassName: missing"),
		d.maybe(30, "restartPolicy: Never", "overhead: {cpu: 250m}", "imagePullSecrets: [{name: first}]", "schedulingGates: [{name: example.com/first}]", "hostNetwork: false",
			"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}}"))
	return item("name: "+name, join(more...), object("template",
		object("metadata", object("labels", when(step != "", "trainer.kubeflow.org/trainjob-ancestor-step: "+step), d.maybe(20, "team: ml"))),
		object("spec", d.maybe(20, "parallelism: 2", "parallelism: 3, completions: 1", "parallelism: 0", "backoffLimit: 0"),
			object("template", d.maybe(30, "metadata: {labels: {app: train}}", "metadata: {annotations: {note: runtime}}"), pod))))
}

func (d generator) runtime(name, policy string) runtime {
	r := runtime{name: name, kind: "TrainingRuntime", policy: policy, ours: true}
	var jobs, waits []string
	for _, step := range initializerJobs[:2] {
		if d.chance(25) {
			job := d.one(step, step, step, "fetch-"+step[:4])
			jobs = append(jobs, d.replicatedJob(&r, job, step))
			waits = append(waits, d.maybe(70, "{name: "+job+", status: Complete}"))
		}
	}
	replicas, after := d.maybe(10, "replicas: 2", "replicas: 2", "replicas: 2", "replicas: 0"), list("dependsOn", waits...)
	switch {
	case policy != "mpi":
		jobs = append(jobs, d.replicatedJob(&r, d.one("node", "node", "node", "node", "node", "worker"), "trainer", replicas, after))
	case d.chance(45):
		jobs = append(jobs, d.replicatedJob(&r, "node", "", replicas, after), d.replicatedJob(&r, "launcher", "trainer", d.maybe(60, "dependsOn: [{name: node, status: Ready}]")))
	case d.chance(60):
		jobs = append(jobs, d.replicatedJob(&r, "launcher", "trainer"), d.replicatedJob(&r, "node", "", after))
	case d.IntN(100) < 60:
		jobs = append(jobs, d.replicatedJob(&r, "launcher", ""), d.replicatedJob(&r, "node", "trainer"))
	default:
		jobs = append(jobs, d.replicatedJob(&r, d.one("launcher", "node"), "trainer"))
	}
	if d.chance(15) {
		jobs = append(jobs, d.replicatedJob(&r, "monitor", "", d.maybe(50, "replicas: 2")))
	}

	framework := map[string]string{
		"torch":     "torch: " + item(d.maybe(35, "envInjection: {targets: [{jobName: "+r.jobs[0]+", containerNames: ["+d.one("sidecar", "first, sidecar", "first", "nobody")+"]}]}")),
		"torchtune": "torch: " + item(d.maybe(50, "envInjection: {targets: [{jobName: "+r.jobs[0]+", containerNames: [sidecar]}]}")),
		"mpi": "mpi: " + item(d.maybe(55, "runLauncherAsNode: true"), d.maybe(25, "numProcPerNode: 2"), d.maybe(30, "sshAuthMountPath: /home/u/.ssh"),
			d.maybe(8, "mpiImplementation: ''")),
		"flux": "flux: " + item(d.maybe(40, "numProcPerNode: 4")), "jax": "jax: {}", "xgboost": "xgboost: {}",
	}[policy]
	r.text = item("apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainingRuntime",
		object("metadata", "name: "+name, d.maybe(10, "labels: {trainer.kubeflow.org/support: deprecated}")),
		object("spec",
			when(policy != "absent", "mlPolicy: "+item(framework, d.maybe(70, "numNodes: 1", "numNodes: 1", "numNodes: 1", "numNodes: 2", "numNodes: 4", "numNodes: 0"))),
			d.groups(r.jobs),
			object("template",
				d.maybe(30, "metadata: {labels: {owner: runtime}, name: ignored}", "metadata: {annotations: {scheduling.volcano.sh/queue-name: batch}}"),
				object("spec", list("replicatedJobs", jobs...), d.maybe(12, "network: {subdomain: hosts}"),
					d.maybe(30, "suspend: true", "failurePolicy: {maxRestarts: 2}", "ttlSecondsAfterFinished: 60", "successPolicy: {operator: Any}")))))
	return r
}

func (d generator) groups(jobs []string) string {
	if !d.gangs {
		return object("podGroupPolicy", d.maybe(35, "coscheduling: {}", "coscheduling: {scheduleTimeoutSeconds: 0}", "volcano: {}", "volcano: {networkTopology: {mode: soft}}"))
	}
	settings := func() string {
		return join(d.maybe(40, "schedulingPolicy: {gang: {}}", "schedulingPolicy: {basic: {}}"), d.maybe(30, "disruptionMode: {single: {}}", "disruptionMode: {all: {}}"),
			d.maybe(30, "schedulingConstraints: {topology: [{key: example.com/rack}]}", "schedulingConstraints: {topology: [{key: zone}]}", "schedulingConstraints: {}"),
		)
	}
	if d.chance(30) {
		return "scheduling: " + item(settings())
	}
	var entries []string
	for rest := d.some(97, append(slices.Clone(jobs), d.some(4, "mistyped")...)...); len(rest) > 0; {
		n := 1 + d.IntN(len(rest))
		members := settings()
		if n == 1 && d.chance(50) {
			members = "job: " + item(members, d.claim(40, "resourceClaims: [{name: nic, resourceClaimTemplateName: nics}]"))
		}
		entries, rest = append(entries, item(list("targetReplicatedJobs", rest[:n]...), members)), rest[n:]
	}
	return "scheduling: " + item(list("replicatedJobs", entries...))
}

// placement is the part of a pod's patch that may change later.
func (d generator) placement() (metadata, spec string) {
	return object("metadata", d.maybe(40, "labels: {queue: "+d.one("a", "b")+"}", "labels: {app: patched}"), d.maybe(25, "annotations: {note: patched}")),
		join(d.maybe(50, "nodeSelector: {zone: "+d.one("a", "b")+"}", "nodeSelector: {pool: spot}"),
			d.maybe(35, "tolerations: [{key: spot, operator: Equal, value: '', effect: NoSchedule}]", "tolerations: []"),
			d.maybe(20, "schedulingGates: [{name: example.com/second}]"))
}

func (d generator) frozenPatch(r runtime, job string) string {
	main := "node"
	if strings.Contains(job, "data") {
		main = "dataset-initializer"
	} else if strings.Contains(job, "mode") {
		main = "model-initializer"
	}
	return join(
		list("containers", d.some(100,
			d.maybe(40, item("name: "+main, d.maybe(40, object("resources", d.resources(), d.claim(50, "claims: [{name: gpu}]"))), d.maybe(40, "securityContext: {runAsNonRoot: false, capabilities: {add: [NET_RAW]}}"),
				d.maybe(50, "volumeMounts: [{name: data, mountPath: /data, readOnly: true}]", "volumeMounts: [{name: data, mountPath: /workspace, subPath: w}]"),
				d.maybe(4, "env: [{name: A, value: b}]"))),
			when(r.ours, d.maybe(40, item("name: sidecar", d.one(d.env(), "env: [{name: NEW, value: a}, {name: LEVEL, value: debug}]", "env: [{name: LEVEL, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]")))),
			d.maybe(3, "{name: mistyped, securityContext: {privileged: true}}"))...),
		when(r.ours, d.maybe(25, list("initContainers", d.some(70, "{name: first, env: [{name: A, value: b}]}", "{name: second, volumeMounts: [{name: config, mountPath: /c}]}")...))),
		list("volumes", d.some(100, d.maybe(50, "{name: data, persistentVolumeClaim: {claimName: data}}"),
			when(r.ours, d.maybe(25, "{name: config, configMap: {name: other, optional: true}}", "{name: config, secret: {secretName: s}}", "{name: initializer, emptyDir: {sizeLimit: 1024Mi}}")))...),
		join(d.some(15, "serviceAccountName: trainer", "schedulerName: other", "terminationGracePeriodSeconds: 0", "imagePullSecrets: [{name: second}]", "securityContext: {fsGroup: 0, supplementalGroups: [5]}",
			"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: b, operator: In, values: [c]}]}]}}}")...),
		cmp.Or(d.maybe(2, "resourceClaims: [{name: gpu, resourceClaimName: gpu}]"),
			d.claim(50, "resourceClaims: [{name: gpu, resourceClaimName: gpu}]", "resourceClaims: [{name: more, resourceClaimName: a}, {name: gpu, resourceClaimTemplateName: b}]")))
}

func patch(manager, metadata string, jobs ...string) string {
	return item("manager: "+manager, object("trainingRuntimeSpec", object("template", metadata, object("spec", list("replicatedJobs", jobs...)))))
}

func jobPatch(job, jobMetadata, podMetadata, podSpec string) string {
	return item("name: "+job, object("template", jobMetadata, object("spec", object("template", podMetadata, object("spec", podSpec)))))
}

func (d generator) queuePatch(r runtime, frozen string) string {
	var jobs []string
	for _, job := range d.some(70, r.jobs...) {
		metadata, spec := d.placement()
		jobs = append(jobs, jobPatch(job, "", metadata, join(spec, frozen)))
	}
	return patch("example.com/queue", d.maybe(30, "metadata: {labels: {owner: queue}}", "metadata: {annotations: {scheduling.volcano.sh/queue-name: "+d.one("fast", "fast", "''")+"}}"), jobs...)
}

func (d generator) trainer(r runtime) string {
	command, args := d.maybe(50, "command: [torchrun, train.py]", `command: [bash, -c, "echo 'a  b'\nexit 1"]`, "command: []"), d.maybe(35, "args: [--epochs, '2 3']", "args: []")
	nodes := d.maybe(70, "numNodes: 0", "numNodes: 1", "numNodes: 2", "numNodes: 2", "numNodes: 3", "numNodes: 4", "numNodes: 12")
	if r.policy == "torchtune" && d.chance(90) {
		command, nodes = "command: [tune, run]", d.maybe(50, "numNodes: 1", "numNodes: 1", "numNodes: 2")
		args = list("args", d.maybe(50, "batch_size=2"), d.maybe(50, "'model.lora_attn_modules=[q_proj]'"),
			d.maybe(35, "model.quantize_base=True", "model.quantize_base=true", "model.quantize_base=False"), d.maybe(15, "model.use_dora=True"),
			d.maybe(10, "output_dir=/tmp", "tokenizer.path=/t", "my_output_dir=/tmp"))
	}
	env := d.env()
	if d.chance(20) {
		env = "env: [{name: " + map[string]string{
			"torch": "PET_NNODES", "torchtune": "PET_MASTER_PORT", "mpi": "PRTE_MCA_plm_ssh_args", "jax": "JAX_NUM_PROCESSES", "xgboost": "DMLC_TASK_ID",
			"flux": "FLUX_VIEW_IMAGE", "absent": "PET_NNODES", "empty": "A",
		}[r.policy] + ", value: '7'}]"
	}
	return "trainer: " + item(d.maybe(50, "image: mine"), command, args, nodes, env, d.maybe(30, "numProcPerNode: 1", "numProcPerNode: 3"),
		d.maybe(50, object("resourcesPerNode", d.resources())),
		cmp.Or(d.maybe(2, "resourceClaimsPerNode: [{name: gpu, resourceClaimTemplateName: gpu}]"),
			d.claim(50, "resourceClaimsPerNode: [{name: gpu, resourceClaimTemplateName: gpu}]", "resourceClaimsPerNode: [{name: tpu, resourceClaimTemplateName: a}, {name: gpu, resourceClaimTemplateName: b}]")))
}

func (d generator) source(name string) string {
	return name + ": " + item(d.maybe(75, "storageUri: 'hf://org/"+name+"'", "storageUri: 's3://bucket/key'", "storageUri: ''"), d.env(), d.maybe(40, "secretRef: {name: access}"))
}

// trainJob is one generated job, and a merge patch that suspends or resumes it, or tries what it may not.
type trainJob struct {
	name, text, edit string
	runtime          runtime
}

func (d generator) trainJob(index int, r runtime) trainJob {
	job := trainJob{name: fmt.Sprintf("job-%03d", index), runtime: r}
	if d.chance(6) {
		job.name += strings.Repeat("x", d.IntN(20)+24)
	}
	var own []string
	for _, name := range d.some(60, append(slices.Clone(r.jobs), d.maybe(4, "mistyped"))...) {
		own = append(own, when(name != "", jobPatch(name, d.maybe(20, "metadata: {labels: {team: patched}, annotations: {a: b}}"), "", d.frozenPatch(r, name))))
	}
	ownPatch := d.maybe(45, patch(d.one(append(slices.Repeat([]string{"example.com/user"}, 30), "nodomain")...), d.maybe(30, "metadata: {labels: {owner: user}}"), own...))
	suspend := d.chance(45)
	initializers := 4
	if len(r.jobs) > 1 && r.policy != "mpi" {
		initializers = 40
	}
	job.text = item("apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob",
		object("metadata", "name: "+job.name, d.maybe(20, "labels: {not: inherited}"),
			when(r.policy == "mpi", object("annotations", d.maybe(8, "watchwright.dev/mpi-implementation: "+d.one("MPICH", "Intel"), "watchwright.dev/ssh-key-mode: '0600'", "watchwright.dev/ssh-key-mode: rw")))),
		object("spec",
			object("runtimeRef", "name: "+r.name+d.maybe(1, "-gone"), when(r.kind != "", "kind: "+r.kind), d.maybe(1, "apiGroup: example.com")),
			when(suspend, "suspend: true"), d.maybe(90, d.trainer(r)),
			object("initializer", d.maybe(initializers, d.source("dataset")), d.maybe(initializers, d.source("model"))),
			list("runtimePatches", ownPatch, d.maybe(35, d.queuePatch(r, ""))),
			d.maybe(10, "activeDeadlineSeconds: 86400"), d.maybe(2, "managedBy: kueue.x-k8s.io/multikueue")))

	patches := "runtimePatches: [" + join(ownPatch, d.maybe(75, d.queuePatch(r, d.maybe(10, "affinity: {podAffinity: {}}", "serviceAccountName: late")))) + "]"
	job.edit = item(object("spec", d.maybe(60, patches), d.maybe(5, "activeDeadlineSeconds: 86400", "activeDeadlineSeconds: null", "trainer: null"),
		fmt.Sprintf("suspend: %v", !suspend)))
	if !suspend && d.chance(8) {
		job.edit = item(object("spec", "runtimePatches: ["+join(ownPatch, patch("example.com/late", "metadata: {labels: {too: late}}"))+"]"))
	}
	return job
}

// generate returns the same runtimes and jobs for the same seed. Two jobs in five use a stock runtime.
func generate(seed uint64, runtimes, jobs int, claims bool) ([]runtime, []trainJob) {
	d := generator{Rand: rand.New(rand.NewPCG(seed, 0)), claims: claims} //nolint:gosec // The point is to repeat.
	ours := []runtime{d.runtime("torchtune-llama3.3-70b", "torchtune"), d.runtime("tune-llama3.3-70b", "torchtune"), d.runtime("torchtune-unknown-1b", "torchtune")}
	for i := len(ours); i < runtimes; i++ {
		ours = append(ours, d.runtime(fmt.Sprintf("runtime-%02d", i), policies[i%len(policies)]))
	}
	var all []trainJob
	for i := range jobs {
		if i%5 < 2 {
			all = append(all, d.trainJob(i, stockRuntimes[(i/5*2+i%5)%len(stockRuntimes)]))
		} else {
			all = append(all, d.trainJob(i, ours[(i/5*3+i%5)%len(ours)]))
		}
	}
	return append(ours, rare.runtime), append(all, rare, twoTuners, misspelt, intolerant)
}

func stockJob(name, metadata, spec string) trainJob {
	return trainJob{name: name, edit: "{spec: {suspend: true}}", text: item(
		"apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob", object("metadata", "name: "+name, metadata), object("spec", spec))}
}

// Few seeds reach these cases.
var (
	twoTuners  = stockJob("two-tuners", "", "runtimeRef: {name: torchtune-llama3.2-1b}, trainer: {numNodes: 2}")
	misspelt   = stockJob("misspelt", "annotations: {watchwright.dev/ttl: '5'}", "runtimeRef: {name: torch-distributed}")
	intolerant = stockJob("intolerant", "", "runtimeRef: {name: torch-distributed}, "+
		list("runtimePatches", patch("example.com/user", "", jobPatch("node", "", "", "tolerations: [{key: a, operator: Exists, value: b}]"))))
)

var rare = trainJob{
	name: "no-parallelism",
	text: "{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: no-parallelism}, spec: {runtimeRef: {name: rare, kind: TrainingRuntime}}}",
	edit: "{spec: {suspend: true}}",
	runtime: runtime{name: "rare", text: `{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainingRuntime, metadata: {name: rare}, spec: {template: {spec: {replicatedJobs: [
  {name: node, replicas: 2, template: {spec: {parallelism: 0, template: {spec: {containers: [{name: node, image: runtime}]}}}}}]}}}}`},
}
