package render

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// Result is the outcome of validating a TrainJob.
type Result struct {
	Errors   field.ErrorList
	Warnings []string
	// Plan is nil if the job cannot be rendered.
	Plan *Plan
	// PriorityClasses names the classes that the caller must check for existence.
	PriorityClasses []string
	// EnvSources are the objects in which the caller must look for variables that would be hidden.
	EnvSources []*EnvSource
}

// Check applies every rule for a TrainJob that needs no cluster.
func Check(job *api.TrainJob, runtime *api.Runtime, options api.Options, gates api.FeatureGates) Result {
	v := Result{Errors: slices.Concat(api.ValidateAnnotations(job.Annotations), UnsupportedInJob(job, runtime, gates), UnsupportedInRuntime(runtime), checkPatches(job))}
	b, err := begin(job, runtime, options)
	if err != nil {
		v.Errors = append(v.Errors, err)
		return v
	}
	b.admitting = true
	v.Errors = append(v.Errors, policyOf(job, runtime).check(b)...)
	for i := range b.spec.ReplicatedJobs {
		v.Errors = append(v.Errors, checkClaims(&b.spec.ReplicatedJobs[i], patchesPath)...)
	}
	b.checkInitializers(&v)
	b.checkVolcano(&v)
	if err := b.finish(); err != nil {
		if len(v.Errors) == 0 {
			v.Errors = append(v.Errors, err)
		}
		return v
	}
	b.checkNames(&v)
	if len(v.Errors) == 0 { // A reserved variable needs no warning beside its error.
		b.warnOfImposedEnv()
	}
	b.warnOfZeroNodes()
	b.warnOfInvalidPods()
	v.Warnings = slices.Concat(AnnotationWarnings(job.Annotations), b.warnings)
	v.Plan, v.EnvSources = &b.Plan, b.envSources
	return v
}

// UnsupportedInJob returns what must keep a job from getting a JobSet even though it can be rendered: a bad quantity,
// or a feature whose gate is off.
func UnsupportedInJob(job *api.TrainJob, runtime *api.Runtime, gates api.FeatureGates) field.ErrorList {
	errs := checkJobQuantities(job)
	if !gates.ResourceClaims {
		errs = append(errs, refuseClaims(job, claimsOff, true)...)
	} else if hasGroupClaims(runtime) {
		errs = append(errs, refuseClaims(job, "cannot be set, because the runtime's spec.scheduling gives a PodGroup its claims", false)...)
	}
	if runtime.Spec.Scheduling != nil && !gates.Workloads {
		errs = append(errs, field.Invalid(runtimePath, runtime.Name, "the runtime's spec.scheduling "+WorkloadsOff))
	}
	return errs
}

// UnsupportedInRuntime returns the bad quantities of a job's runtime.
func UnsupportedInRuntime(runtime *api.Runtime) (errs field.ErrorList) {
	for _, err := range checkRuntimeQuantities(runtime) {
		errs = append(errs, field.Invalid(runtimePath, runtime.Name, "in the runtime, "+err.Error()))
	}
	return errs
}

func eachPodPatch(job *api.TrainJob, visit func(corev1.PodSpec, *field.Path)) {
	for i, p := range job.Spec.RuntimePatches {
		for k, j := range p.Spec.Template.Spec.ReplicatedJobs {
			visit(j.Template.Spec.Template.Spec, podSpecPath(jobPatchPath(i, k)))
		}
	}
}

func checkPatches(job *api.TrainJob) field.ErrorList {
	var errs field.ErrorList
	for i, p := range job.Spec.RuntimePatches {
		errs = append(errs, validation.IsDomainPrefixedPath(patchesPath.Index(i).Child("manager"), p.Manager)...)
	}
	eachPodPatch(job, func(pod corev1.PodSpec, path *field.Path) {
		errs = append(errs, checkTolerations(pod.Tolerations, path.Child("tolerations"))...)
		for i, c := range pod.Containers {
			if len(c.Env) > 0 && slices.Contains([]string{api.Node, api.StepDataset, api.StepModel}, c.Name) {
				errs = append(errs, field.Forbidden(path.Child("containers").Index(i).Child("env"),
					fmt.Sprintf("set the variables of container %q in spec.trainer or spec.initializer", c.Name)))
			}
		}
	})
	return errs
}

func (b *builder) badRuntime(why string) *field.Error {
	return field.Invalid(runtimePath, b.job.Spec.RuntimeRef.Name, why)
}

// oneReplica refuses several Jobs where a pod's index has to be its rank.
func (b *builder) oneReplica(framework string, j *api.ReplicatedJob) field.ErrorList {
	if j == nil || j.NumReplicas() == 1 {
		return nil
	}
	return field.ErrorList{b.badRuntime(fmt.Sprintf("job %q must have 1 replica under the %s policy", j.Name, framework))}
}

// reserved refuses the variables that the policy sets.
func (b *builder) reserved(env []api.EnvVar) field.ErrorList {
	var errs field.ErrorList
	for i, e := range b.overrides.Env {
		if hasEnv(env, e.Name) {
			errs = append(errs, field.Invalid(trainerPath.Child("env").Index(i), e.Name, "is reserved: the runtime's ML policy sets it"))
		}
	}
	return errs
}

func (b *builder) checkInitializers(v *Result) {
	for _, init := range b.initializers() {
		if init.StorageURI != nil && hasEnv(init.Env, storageURI) {
			b.warn("spec.initializer.%s: storageUri also sets %s. The value in env is used", init.field, storageURI)
		}
		var c *api.Container
		if jobs := b.spec.Steps(init.step); len(jobs) > 0 {
			c = jobs[0].Container(init.step)
		}
		switch {
		case c == nil:
			v.Errors = append(v.Errors, b.badRuntime(fmt.Sprintf("spec.initializer.%s needs a job of step %q with a container of that name", init.field, init.step)))
		case !slices.ContainsFunc(c.VolumeMounts, func(m api.VolumeMount) bool { return m.Name == "initializer" }):
			b.warn(`container %q does not mount the volume "initializer", so the trainer may not see what it fetches`, init.step)
		}
	}
}

func (b *builder) checkVolcano(v *Result) {
	if b.runtime.Spec.PodGroupPolicy.Volcano == nil {
		return
	}
	if queue, set := b.JobSet.Annotations[queueAnnotation]; set && queue == "" {
		v.Errors = append(v.Errors, field.Invalid(specPath.Child("annotations").Key(queueAnnotation), queue, "the JobSet's queue must not be empty"))
	}
	for _, j := range b.spec.ReplicatedJobs {
		if class := j.Pod().Spec.PriorityClassName; class != "" && !slices.Contains(v.PriorityClasses, class) {
			v.PriorityClasses = append(v.PriorityClasses, class)
		}
	}
}

// checkNames leaves room in a DNS label for the longest pod name and its random suffix.
func (b *builder) checkNames(v *Result) {
	for _, j := range b.spec.ReplicatedJobs {
		pod := fmt.Sprintf("%s-%s-%d-%d-xxxxx", b.job.Name, j.Name, j.NumReplicas()-1, max(*j.Template.Spec.Parallelism-1, 0))
		if over := len(pod) - validation.DNS1035LabelMaxLength; over > 0 {
			v.Errors = append(v.Errors, field.Invalid(field.NewPath("metadata", "name"), b.job.Name,
				fmt.Sprintf("must be at most %d characters, for the names of the pods of job %q to fit in 63", max(len(b.job.Name)-over, 0), j.Name)))
		}
	}
}

// CheckRuntime applies the rules for a runtime of either kind.
func CheckRuntime(runtime *api.Runtime, gates api.FeatureGates) field.ErrorList {
	errs := api.ValidateAnnotations(runtime.Annotations)
	if runtime.Spec.Scheduling != nil && !gates.Workloads {
		errs = append(errs, field.Forbidden(schedulingPath, WorkloadsOff))
	}
	if bad := checkRuntimeQuantities(runtime); bad != nil {
		return append(errs, bad...)
	}
	spec, err := runtime.JobSetSpec()
	if err != nil {
		return append(errs, field.Invalid(templatePath, field.OmitValueType{}, err.Error()))
	}
	if gates.Workloads {
		errs = append(errs, checkScheduling(runtime, &spec)...)
	}
	containers := map[string]string{api.StepTrainer: api.Node, api.StepDataset: api.StepDataset, api.StepModel: api.StepModel}
	for i := range spec.ReplicatedJobs {
		j, path := &spec.ReplicatedJobs[i], templatePath.Child("replicatedJobs").Index(i)
		errs = append(errs, checkClaims(j, podSpecPath(path))...)
		if j.Replicas != nil && *j.Replicas < 1 {
			errs = append(errs, field.Invalid(path.Child("replicas"), *j.Replicas, "must be at least 1"))
		}
		if name, known := containers[j.Step()]; known && j.Container(name) == nil {
			errs = append(errs, field.Required(podSpecPath(path).Child("containers"), fmt.Sprintf("a job of step %q needs a container named %q", j.Step(), name)))
		}
	}
	return errs
}
