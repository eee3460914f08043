package render

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// setResources merges trainer.resourcesPerNode and resourceClaimsPerNode into the containers that train.
func (b *builder) setResources() {
	wanted := ptr.Deref(b.overrides.ResourcesPerNode, api.Resources{})
	noPolicy := b.runtime.Spec.MLPolicy == nil
	if noPolicy && !b.options.ExactCounts {
		return
	}
	jobs := b.spec.Steps(api.StepTrainer)
	if p := b.runtime.Policy().MPI; p != nil {
		if !p.RunLauncherAsNode {
			jobs = nil
		}
		jobs = append(jobs, b.spec.Job(api.Node))
	}
	for _, j := range jobs {
		b.setClaims(j)
		c := j.Container(api.Node)
		if c == nil {
			continue
		}
		before := c.Resources
		before.Requests, before.Limits = maps.Clone(before.Requests), maps.Clone(before.Limits)
		merge(&c.Resources.Requests, wanted.Requests)
		merge(&c.Resources.Limits, wanted.Limits)
		if noPolicy && (len(b.overrides.ResourceClaimsPerNode) > 0 || !equality.Semantic.DeepEqual(before, c.Resources)) {
			b.recordDifference(diffPlainResources)
		}
	}
}

// size is the number of GPUs and CPUs of one node.
type size struct{ gpus, cpus int64 }

func sizeOf(r api.Resources) size {
	// Only a name that ends in /gpu is sure to count devices: others count memory or cores.
	rank := func(name corev1.ResourceName) int {
		switch lower := strings.ToLower(string(name)); {
		case strings.HasSuffix(lower, "/gpu"):
			return 0
		case strings.Contains(lower, "gpu"):
			return 1
		case strings.Contains(lower, "/mig-"):
			return 2
		}
		return -1
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.Requests)), maps.Keys(r.Limits))
	names = slices.DeleteFunc(names, func(n corev1.ResourceName) bool { return rank(n) < 0 || amount(r, n) == 0 })
	s := size{cpus: amount(r, corev1.ResourceCPU)}
	if len(names) > 0 {
		s.gpus = amount(r, slices.MinFunc(names, func(x, y corev1.ResourceName) int {
			return cmp.Or(rank(x)-rank(y), cmp.Compare(x, y))
		}))
	}
	return s
}

// amount returns the request, or the limit where that is zero, rounded up.
func amount(r api.Resources, name corev1.ResourceName) int64 {
	request, limit := r.Requests[name], r.Limits[name]
	return max(cmp.Or(request.Value(), limit.Value()), 0)
}

// trainerSizes returns each size that Trainer could read: it takes any name that contains "gpu".
func trainerSizes(r api.Resources) []size {
	var sizes []size
	cpus := amount(r, corev1.ResourceCPU)
	for _, list := range []corev1.ResourceList{r.Requests, r.Limits} {
		for name, quantity := range list {
			if strings.Contains(strings.ToLower(string(name)), "gpu") && quantity.Value() > 0 {
				sizes = append(sizes, size{gpus: quantity.Value(), cpus: cpus})
			}
		}
		if sizes != nil {
			return sizes
		}
	}
	return []size{{cpus: cpus}}
}

// worker returns the container whose resources are a node's. It may be nil.
func (b *builder) worker() *api.Container {
	if c := b.spec.Job(api.Node).Container(api.Node); c != nil && (b.container == nil || b.runtime.Policy().MPI != nil) {
		return c
	}
	return b.container
}

func resourcesOf(c *api.Container) api.Resources {
	if c == nil {
		return api.Resources{}
	}
	return c.Resources
}

// fromNodeSize applies f to a node's size, and records a difference if Trainer could get another result.
func fromNodeSize[T comparable](b *builder, f func(size) T) T {
	actual := resourcesOf(b.worker())
	result := f(sizeOf(actual))
	agrees := func(r api.Resources) bool {
		return !slices.ContainsFunc(trainerSizes(r), func(s size) bool { return f(s) != result })
	}
	read, reason := b.trainerResources()
	switch {
	case agrees(read):
	case agrees(actual):
		b.recordDifference(reason)
	default:
		b.recordDifference(diffGPUChoice)
	}
	return result
}

// trainerResources returns the resources that Trainer reads for a node, and the difference to record if that matters.
func (b *builder) trainerResources() (api.Resources, string) {
	if r := b.overrides.ResourcesPerNode; r != nil {
		return *r, diffMergedResources
	}
	for i := range b.spec.ReplicatedJobs {
		if j := &b.spec.ReplicatedJobs[i]; j.Name == api.Node || j.Step() == api.StepTrainer {
			return resourcesOf(j.Container(api.Node)), diffWorkerSlots
		}
	}
	return api.Resources{}, diffWorkerSlots
}
