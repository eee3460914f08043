package render

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

const (
	coschedulingLabel = "scheduling.x-k8s.io/pod-group"
	volcanoAnnotation = "scheduling.k8s.io/group-name"
	queueAnnotation   = "scheduling.volcano.sh/queue-name"
)

// groupKey returns the map and the key in which a pod names its PodGroup, or nil without a gang policy.
func (p *Plan) groupKey(j *api.ReplicatedJob) (in *map[string]string, key string) {
	switch policy := p.runtime.Spec.PodGroupPolicy; {
	case policy.Coscheduling != nil:
		return &j.Pod().Metadata.Labels, coschedulingLabel
	case policy.Volcano != nil:
		return &j.Pod().Metadata.Annotations, volcanoAnnotation
	}
	return nil, ""
}

// waitsFor returns what a job waits for before it starts, as "name/status".
func waitsFor(spec *api.JobSetSpec, index int) sets.Set[string] {
	waits := sets.New[string]()
	if spec.StartupPolicy != nil && spec.StartupPolicy.Order == "InOrder" && index > 0 {
		waits.Insert(spec.ReplicatedJobs[index-1].Name + "/Ready")
	}
	for _, d := range spec.ReplicatedJobs[index].DependsOn {
		waits.Insert(d.Name + "/" + d.Status)
	}
	return waits
}

// markGang adds to the PodGroup the workers, the jobs that start with them, and the jobs that start once they are
// ready. A job that runs before or after the workers is left out, because it would never see a full gang.
func (b *builder) markGang() {
	jobs := b.spec.ReplicatedJobs
	if b.runtime.Spec.PodGroupPolicy == (api.PodGroupPolicy{}) || len(jobs) == 0 {
		return
	}
	anchor := 0
	for i := range jobs {
		if c := b.worker(); c != nil && jobs[i].Container(api.Node) == c && b.counts[jobs[i].Name] > 0 {
			anchor = i
		}
	}
	start := waitsFor(b.spec, anchor)
	joined := start.Clone()
	for i := range jobs {
		waits := waitsFor(b.spec, i)
		if !waits.Equal(start) && (!joined.IsSuperset(waits) || start.IsSuperset(waits)) {
			b.recordDifference(diffGangMembers)
			continue
		}
		joined.Insert(jobs[i].Name + "/Ready")
		in, key := b.groupKey(&jobs[i])
		b.imposeKey(byGangPolicy, &jobs[i], in, key, b.job.Name)
	}
}

// members returns the jobs of the PodGroup that start first: only they can be scheduled together.
func (p *Plan) members(set *api.JobSet) []*api.ReplicatedJob {
	var members []*api.ReplicatedJob
	var start sets.Set[string]
	for i := range set.Spec.ReplicatedJobs {
		j := &set.Spec.ReplicatedJobs[i]
		if in, key := p.groupKey(j); (*in)[key] != p.job.Name {
			continue
		}
		waits := waitsFor(&set.Spec, i)
		if start == nil || !slices.ContainsFunc(members, func(m *api.ReplicatedJob) bool { return m.Pods() > 0 }) {
			start = waits
		}
		if waits.Equal(start) {
			members = append(members, j)
		}
	}
	return members
}

// PodGroup returns the PodGroup for a JobSet, or nil without a gang policy.
func (p *Plan) PodGroup(set *api.JobSet) (*api.PodGroup, error) {
	group := &api.PodGroup{ObjectMeta: p.job.ChildMeta(p.job.Name)}
	switch policy := p.runtime.Spec.PodGroupPolicy; {
	case policy.Coscheduling != nil:
		group.TypeMeta = api.TypeMeta(api.CoschedulingGroupKind)
		group.Spec.ScheduleTimeoutSeconds = ptr.To(ptr.Deref(policy.Coscheduling.ScheduleTimeoutSeconds, 60))
	case policy.Volcano != nil:
		group.TypeMeta = api.TypeMeta(api.VolcanoGroupKind)
		group.Spec.Queue = p.JobSet.Annotations[queueAnnotation]
		group.Spec.NetworkTopology = policy.Volcano.NetworkTopology
		for _, j := range set.Spec.ReplicatedJobs {
			if class := j.Pod().Spec.PriorityClassName; class != "" {
				group.Spec.PriorityClassName = class
			}
		}
	default:
		return nil, nil
	}

	var differences []string
	members := p.members(set)
	if len(members) < len(set.Spec.ReplicatedJobs) {
		differences = append(differences, diffGangMembers)
	}
	group.Spec.MinResources = corev1.ResourceList{}
	for _, j := range members {
		requests, fromLimits, err := podRequests(j)
		if err != nil {
			return nil, fmt.Errorf("reading the pod of job %q: %w", j.Name, err)
		}
		if fromLimits {
			differences = append(differences, diffGangLimits)
		}
		group.Spec.MinMember += j.Pods()
		for name, quantity := range requests {
			quantity.Mul(j.Pods())
			total := group.Spec.MinResources[name]
			total.Add(quantity)
			group.Spec.MinResources[name] = total
		}
	}
	if group.Spec.MinMember == 0 && p.runtime.Spec.PodGroupPolicy.Coscheduling != nil {
		// The CRD refuses zero.
		group.Spec.MinMember, differences = 1, append(differences, diffGangMembers)
	}
	annotate(&group.ObjectMeta, differences)
	return group, nil
}

// podRequests returns what the scheduler will count for one pod, after the server has defaulted each
// missing request to its limit, and whether that defaulting matters.
func podRequests(j *api.ReplicatedJob) (requests corev1.ResourceList, fromLimits bool, err error) {
	var pod corev1.Pod
	if err := api.Convert(j.Pod().Spec, &pod.Spec); err != nil {
		return nil, false, err
	}
	written := resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			r := &containers[i].Resources
			defaulted := r.Limits.DeepCopy()
			merge(&defaulted, r.Requests)
			r.Requests = defaulted
		}
	}
	requests = resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})
	return requests, !equality.Semantic.DeepEqual(written, requests), nil
}
