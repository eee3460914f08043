package render

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// patch applies spec.runtimePatches in order.
func (b *builder) patch() *field.Error {
	for i, p := range b.job.Spec.RuntimePatches {
		merge(&b.JobSet.Labels, p.Spec.Template.Metadata.Labels)
		merge(&b.JobSet.Annotations, p.Spec.Template.Metadata.Annotations)
		for k, patch := range p.Spec.Template.Spec.ReplicatedJobs {
			if err := b.patchJob(patch, jobPatchPath(i, k)); err != nil {
				return err
			}
		}
	}
	return nil
}

func jobPatchPath(patch, job int) *field.Path {
	return patchesPath.Index(patch).Child("trainingRuntimeSpec", "template", "spec", "replicatedJobs").Index(job)
}

func podSpecPath(job *field.Path) *field.Path {
	return job.Child("template", "spec", "template", "spec")
}

func (b *builder) patchJob(patch api.JobPatch, path *field.Path) *field.Error {
	j := b.spec.Job(patch.Name)
	if j == nil {
		return field.Invalid(path.Child("name"), patch.Name, "the runtime has no such job")
	}
	merge(&j.Template.Metadata.Labels, patch.Template.Metadata.Labels)
	merge(&j.Template.Metadata.Annotations, patch.Template.Metadata.Annotations)
	pod := patch.Template.Spec.Template
	merge(&j.Pod().Metadata.Labels, pod.Labels)
	merge(&j.Pod().Metadata.Annotations, pod.Annotations)

	path = podSpecPath(path)
	var changes api.PodSpec
	if err := api.Convert(pod.Spec, &changes); err != nil {
		return field.InternalError(path, err)
	}
	if err := b.prepareContainers(j.Container, changes.Containers, path.Child("containers")); err != nil {
		return err
	}
	if err := b.prepareContainers(j.InitContainer, changes.InitContainers, path.Child("initContainers")); err != nil {
		return err
	}
	spec := &j.Pod().Spec
	for _, change := range changes.Volumes {
		if i := slices.IndexFunc(spec.Volumes, func(v api.Volume) bool { return v.Name == change.Name }); i >= 0 {
			b.switchSource(spec.Volumes[i].Source, change.Source)
		}
	}
	for _, change := range changes.ResourceClaims {
		if i := slices.IndexFunc(spec.ResourceClaims, func(c api.PodClaim) bool { return c.Name == change.Name }); i >= 0 {
			if dropOtherSources(spec.ResourceClaims[i].Source, change.Source) {
				b.switchedClaims = append(b.switchedClaims, jobClaim{j.Name, change.Name})
			}
		}
	}
	merged, err := b.strategicMerge(*spec, changes)
	if err != nil {
		return field.Invalid(path, field.OmitValueType{}, "cannot be merged into the runtime: "+err.Error())
	}
	b.restoreOrder(merged.InitContainers, spec.InitContainers)
	*spec = merged
	return nil
}

// prepareContainers checks that each patched container exists, and removes the old source of a variable that gets a new one.
func (b *builder) prepareContainers(find func(string) *api.Container, changes []api.Container, path *field.Path) *field.Error {
	for i, change := range changes {
		c := find(change.Name)
		if c == nil {
			return field.Invalid(path.Index(i).Child("name"), change.Name, "the runtime's job has no such container")
		}
		for _, env := range change.Env {
			if k := slices.IndexFunc(c.Env, func(e api.EnvVar) bool { return e.Name == env.Name }); k >= 0 {
				b.prepareEnv(&c.Env[k], env)
			}
		}
	}
	return nil
}

func (b *builder) prepareEnv(env *api.EnvVar, change api.EnvVar) {
	switch {
	case change.Value != "" && len(env.ValueFrom) > 0:
		env.ValueFrom = nil
		b.recordDifference(diffPatchSource)
	case len(change.ValueFrom) > 0 && env.Value != "":
		env.Value = ""
		b.recordDifference(diffPatchSource)
	default:
		b.switchSource(env.ValueFrom, change.ValueFrom)
	}
}

func (b *builder) switchSource(sources, change api.Sources) {
	if dropOtherSources(sources, change) {
		b.recordDifference(diffPatchSource)
	}
}

// dropOtherSources keeps a merge from leaving two members of a union, which no pod may have.
func dropOtherSources(sources, change api.Sources) (dropped bool) {
	for kind := range sources {
		if _, kept := change[kind]; !kept && len(change) > 0 {
			delete(sources, kind)
			dropped = true
		}
	}
	return dropped
}

// restoreOrder undoes the merge's sorting of init containers, which run in order.
func (b *builder) restoreOrder(merged, template []api.Container) {
	position := func(c api.Container) int {
		return slices.IndexFunc(template, func(t api.Container) bool { return t.Name == c.Name })
	}
	byPosition := func(x, y api.Container) int { return position(x) - position(y) }
	if !slices.IsSortedFunc(merged, byPosition) {
		slices.SortStableFunc(merged, byPosition)
		b.recordDifference(diffInitOrder)
	}
}

func (b *builder) strategicMerge(spec, changes api.PodSpec) (merged api.PodSpec, err error) {
	original, err := api.Encode(spec)
	if err != nil {
		return merged, err
	}
	patch, err := api.Encode(changes)
	if err != nil {
		return merged, err
	}
	objects := countObjects(original) + countObjects(patch)
	if b.objectsMerged += objects; objects > maxObjectsPerMerge {
		return merged, fmt.Errorf("the pod spec and its patch have more than %d JSON objects", maxObjectsPerMerge)
	} else if b.objectsMerged > maxObjectsMerged {
		return merged, fmt.Errorf("all patches and the pod specs that they change have more than %d JSON objects", maxObjectsMerged)
	}
	result, err := strategicpatch.StrategicMergePatch(original, patch, corev1.PodSpec{})
	if err == nil {
		err = api.Decode(result, &merged)
	}
	return merged, err
}
