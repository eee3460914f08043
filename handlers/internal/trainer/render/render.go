// Package render turns a TrainJob and its runtime into the objects that run it, and validates
// them. It is pure: it reads no cluster, no clock and no random source.
//
// The result equals that of Kubeflow Trainer's controller, down to the order of lists, because JobSet's webhook
// refuses an apply that changes an immutable field: a controller could not suspend a JobSet that it renders
// differently. Each deliberate difference is named in an annotation.
package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// The names of the differences. docs/trainer-differences.md explains each.
const (
	diffFlux              = "flux"
	diffNamedPort         = "named-port"
	diffLocalRendezvous   = "local-rendezvous"
	diffHostNames         = "host-names"
	diffMergedResources   = "merged-resources"
	diffGPUChoice         = "gpu-choice"
	diffPlainResources    = "resources-without-policy"
	diffMPICounts         = "mpi-counts"
	diffWorkerSlots       = "worker-slots"
	diffEmptyMPI          = "empty-mpi-implementation"
	diffMPIImplementation = "mpi-implementation"
	diffSSHKeyMode        = "ssh-key-mode"
	diffPatchSource       = "patch-source"
	diffInitOrder         = "init-container-order"
	diffGangMembers       = "gang-members"
	diffGangSize          = "gang-size"
	diffGangLimits        = "gang-limits"
)

var (
	specPath     = field.NewPath("spec")
	runtimePath  = specPath.Child("runtimeRef")
	trainerPath  = specPath.Child("trainer")
	patchesPath  = specPath.Child("runtimePatches")
	templatePath = specPath.Child("template", "spec")
	nodesPath    = trainerPath.Child("numNodes")
)

// Plan is a rendered TrainJob. The objects that describe a JobSet (hostfile, scripts, PodGroup) come from
// its methods, which take the JobSet: once one exists, they must match it rather than a new rendering.
type Plan struct {
	JobSet *api.JobSet

	job     *api.TrainJob
	runtime *api.Runtime
	slots   int64
	flux    fluxJob
}

// builder holds the state of one rendering.
type builder struct {
	Plan

	options api.Options
	spec    *api.JobSetSpec
	// overrides is spec.trainer.
	overrides api.Trainer
	// trainer is the first job of step trainer, and container the one in it that trains. Either may be nil.
	trainer   *api.ReplicatedJob
	container *api.Container
	// templateCommand is that container's command before the TrainJob's replaces it.
	templateCommand []string
	// nodes is the number of pods that train.
	nodes int64
	// counts is each job's number of pods in all replicas.
	counts      map[string]int64
	differences []string
	warnings    []string
	// admitting is set if the warnings will be read. Only then are imposed and envSources kept.
	admitting  bool
	imposed    []imposedEnv
	envSources []*EnvSource
	// switchedClaims are those that a patch gave another source, and that spec.trainer has not replaced since.
	switchedClaims []jobClaim
	// objectsMerged counts towards maxObjectsMerged.
	objectsMerged int
}

// policy is what one ML framework adds.
type policy interface {
	// check returns what admission refuses, and records warnings. It runs before apply.
	check(b *builder) field.ErrorList
	apply(b *builder) *field.Error
}

// plain is the policy of a runtime that names no framework.
type plain struct{}

func (plain) check(*builder) field.ErrorList { return nil }

func (plain) apply(b *builder) *field.Error {
	setEnv(b.container, b.overrides.Env...)
	return nil
}

func policyOf(job *api.TrainJob, runtime *api.Runtime) policy {
	switch p := runtime.Policy(); {
	case p.Torch != nil && slices.Equal(job.Trainer().Command, tuneCommand):
		return torchtune{torch{p.Torch}}
	case p.Torch != nil:
		return torch{p.Torch}
	case p.MPI != nil:
		return mpi{p.MPI}
	case p.Flux != nil:
		return fluxPolicy{p.Flux}
	case p.JAX != nil:
		return jax{}
	case p.XGBoost != nil:
		return xgboost{}
	}
	return plain{}
}

// Build renders a TrainJob. It changes neither input, and fails only where there can be no working JobSet;
// Check has the rest of the rules.
func Build(job *api.TrainJob, runtime *api.Runtime, options api.Options) (*Plan, error) {
	b, err := begin(job, runtime, options)
	if err == nil {
		err = b.finish()
	}
	if err != nil {
		return nil, err
	}
	return &b.Plan, nil
}

// begin applies the patches, counts and resources. Admission's rules look at the template in this state.
func begin(job *api.TrainJob, runtime *api.Runtime, options api.Options) (*builder, *field.Error) {
	spec, err := runtime.JobSetSpec()
	if err != nil {
		return nil, field.Invalid(runtimePath, runtime.Name, "the runtime's template cannot be read: "+err.Error())
	}
	set := &api.JobSet{TypeMeta: api.TypeMeta(api.JobSetKind), ObjectMeta: job.ChildMeta(job.Name), Spec: spec}
	set.Labels = maps.Clone(runtime.Spec.Template.Metadata.Labels)
	set.Annotations = maps.Clone(runtime.Spec.Template.Metadata.Annotations)
	b := &builder{
		Plan:      Plan{JobSet: set, job: job, runtime: runtime},
		options:   options.With(runtime.Annotations).With(job.Annotations),
		spec:      &set.Spec,
		overrides: job.Trainer(),
	}
	if err := b.checkLimits(); err != nil {
		return nil, err
	}
	if err := b.patch(); err != nil {
		return nil, err
	}
	if jobs := b.spec.Steps(api.StepTrainer); len(jobs) > 0 {
		b.trainer, b.container = jobs[0], jobs[0].Container(api.Node)
	}
	if b.container != nil {
		b.templateCommand = b.container.Command
	}
	b.count()
	b.setResources()
	if len(b.switchedClaims) > 0 {
		b.recordDifference(diffPatchSource)
	}
	return b, nil
}

func (b *builder) finish() *field.Error {
	b.overrideTrainer()
	if err := policyOf(b.job, b.runtime).apply(b); err != nil {
		return err
	}
	b.addStatusServer()
	if err := b.setCounts(); err != nil {
		return err
	}
	b.overrideInitializers()
	b.markGang()
	b.joinGroups()
	b.spec.Suspend = ptr.To(b.job.Spec.Suspend)
	put(&b.JobSet.Labels, api.NameLabel, b.job.Name)
	annotate(&b.JobSet.ObjectMeta, b.differences)
	return nil
}

// count computes the pod counts that a policy starts from.
func (b *builder) count() {
	b.counts = make(map[string]int64, len(b.spec.ReplicatedJobs))
	for _, j := range b.spec.ReplicatedJobs {
		b.counts[j.Name] = max(j.Pods(), j.NumReplicas())
		if p := b.runtime.Spec.MLPolicy; p != nil && j.Step() == api.StepTrainer {
			b.counts[j.Name] = int64(max(ptr.Deref(p.NumNodes, 1), 1))
		}
	}
	b.nodes = 1
	if b.trainer != nil {
		b.nodes = b.counts[b.trainer.Name]
	}
	if n := b.overrides.NumNodes; n != nil {
		b.nodes = int64(*n)
	}
	if b.trainer != nil && b.runtime.Policy().MPI == nil {
		b.counts[b.trainer.Name] = b.nodes
	}
}

func (b *builder) setCounts() *field.Error {
	for i := range b.spec.ReplicatedJobs {
		j := &b.spec.ReplicatedJobs[i]
		count, replicas := b.counts[j.Name], j.NumReplicas()
		if count < 0 || count%replicas != 0 {
			return field.Invalid(nodesPath, count, fmt.Sprintf("must be a multiple of the %d replicas of job %q", replicas, j.Name))
		}
		each := int32(count / replicas) //nolint:gosec // At most numNodes or parallelism, which are int32.
		j.Replicas, j.Template.Spec.Parallelism, j.Template.Spec.Completions = ptr.To(int32(replicas)), &each, &each
	}
	return nil
}

// recordDifference records a deliberate difference from Trainer's result.
func (b *builder) recordDifference(name string) { b.differences = append(b.differences, name) }

// annotate sets the annotation to the differences, whatever a template or a patch put there.
func annotate(meta *metav1.ObjectMeta, differences []string) {
	delete(meta.Annotations, api.DifferencesAnnotation)
	if len(differences) > 0 {
		put(&meta.Annotations, api.DifferencesAnnotation, strings.Join(slices.Compact(slices.Sorted(slices.Values(differences))), ","))
	}
}
