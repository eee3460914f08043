package render

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

type jobClaim struct{ job, name string }

// setClaims adds trainer.resourceClaimsPerNode to a job's pod, and has its container "node" use them.
// It needs no feature gate: without the gate, such a job gets no JobSet.
func (b *builder) setClaims(j *api.ReplicatedJob) {
	claims := b.overrides.ResourceClaimsPerNode
	if j == nil || len(claims) == 0 {
		return
	}
	upsert(&j.Pod().Spec.ResourceClaims, func(c api.PodClaim) string { return c.Name }, claims...)
	b.switchedClaims = slices.DeleteFunc(b.switchedClaims, func(c jobClaim) bool { return c.job == j.Name && hasClaim(claims, c.name) })
	c := j.Container(api.Node)
	if c == nil {
		return
	}
	var uses []api.ClaimUse
	for _, claim := range claims {
		uses = append(uses, api.ClaimUse{Name: claim.Name})
	}
	// A use of a claim that was replaced is dropped, because its request named a part of the old claim.
	c.Resources.Claims = slices.Concat(uses, slices.DeleteFunc(c.Resources.Claims, func(use api.ClaimUse) bool { return hasClaim(claims, use.Name) }))
}

func hasClaim(claims []api.PodClaim, name string) bool {
	return slices.ContainsFunc(claims, func(c api.PodClaim) bool { return c.Name == name })
}

const claimsOff = "resource claims need the feature gate TrainJobDynamicResourceAllocation in the trainjob handler's config; or put them in the runtime"

// refuseClaims returns an error for each claim that a TrainJob gives its pods, and if uses is set, for each that it gives a container.
func refuseClaims(job *api.TrainJob, why string, uses bool) (errs field.ErrorList) {
	if len(job.Trainer().ResourceClaimsPerNode) > 0 {
		errs = append(errs, field.Forbidden(trainerPath.Child("resourceClaimsPerNode"), why))
	}
	eachPodPatch(job, func(pod corev1.PodSpec, path *field.Path) {
		claims := func(c corev1.Container) bool { return uses && len(c.Resources.Claims) > 0 }
		if len(pod.ResourceClaims) > 0 || slices.ContainsFunc(pod.Containers, claims) || slices.ContainsFunc(pod.InitContainers, claims) {
			errs = append(errs, field.Forbidden(path, why))
		}
	})
	return errs
}

// checkClaims refuses a container that uses a claim that its pod lacks. The errors are reported at path.
func checkClaims(j *api.ReplicatedJob, path *field.Path) (errs field.ErrorList) {
	declared := map[string]bool{}
	for _, claim := range j.Pod().Spec.ResourceClaims {
		declared[claim.Name] = true
	}
	eachContainer(j, path, func(c *api.Container, _ *field.Path) {
		for _, use := range c.Resources.Claims {
			if !declared[use.Name] {
				errs = append(errs, field.Invalid(path, use.Name, fmt.Sprintf("container %q of job %q uses a claim that is not in the pod's resourceClaims", c.Name, j.Name)))
			}
		}
	})
	return errs
}
