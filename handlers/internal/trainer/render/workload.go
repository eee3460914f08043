package render

import (
	"crypto/sha1" //nolint:gosec // The names must equal Trainer's, and protect nothing.
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// This file turns a runtime's spec.scheduling into Kubernetes' own Workload and PodGroups.

// WorkloadsOff says why spec.scheduling is refused.
const WorkloadsOff = "needs the feature gate TrainJobWorkloadAwareScheduling in the trainjob handler's config; or use podGroupPolicy"

var schedulingPath = specPath.Child("scheduling")

// group is one PodGroup that a runtime asks for.
type group struct {
	api.GroupSettings

	// template is empty, and targets nil, for the group of a whole TrainJob.
	template string
	targets  []string
	// path is where the settings are.
	path *field.Path
}

func groupsOf(runtime *api.Runtime) (groups []group) {
	scheduling := runtime.Spec.Scheduling
	if scheduling == nil {
		return nil
	}
	if len(scheduling.ReplicatedJobs) == 0 {
		return []group{{GroupSettings: scheduling.GroupSettings, path: schedulingPath}}
	}
	for i, entry := range scheduling.ReplicatedJobs {
		targets := strings.Join(entry.Targets, "-")
		g := group{entry.GroupSettings, fmt.Sprint(i, "-", targets), append([]string{}, entry.Targets...), schedulingPath.Child("replicatedJobs").Index(i)}
		if entry.Job != nil {
			g.GroupSettings, g.template, g.path = *entry.Job, targets+"-0", g.path.Child("job")
		}
		if len(g.template) > validation.DNS1123LabelMaxLength {
			g.template = withHash(g.template, g.template)
		}
		groups = append(groups, g)
	}
	return groups
}

// withHash returns a DNS label that starts with as much of prefix as fits.
func withHash(prefix, identity string) string {
	sum := sha1.Sum([]byte(identity)) //nolint:gosec // As above.
	suffix := fmt.Sprintf("-%x", sum[:5])
	return prefix[:min(len(prefix), validation.DNS1123LabelMaxLength-len(suffix))] + suffix
}

func workloadName(job *api.TrainJob) string { return withHash(job.Name, string(job.UID)) }

// names returns the names of the group's template and of its PodGroup.
func (g group) names(job *api.TrainJob) (template, podGroup string) {
	workload := workloadName(job)
	if g.template == "" || g.template == job.Name {
		return job.Name, withHash(workload, workload+"/"+job.Name)
	}
	return g.template, withHash(workload+"-"+g.template, workload+"/"+g.template)
}

// jobs returns the indexes of the group's replicated jobs.
func (g group) jobs(spec *api.JobSetSpec) (indexes []int) {
	for i := range spec.ReplicatedJobs {
		if g.targets == nil || slices.Contains(g.targets, spec.ReplicatedJobs[i].Name) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// WorkloadNames returns the name of a job's Workload and then those of its PodGroups, or nil if it gets none.
func WorkloadNames(job *api.TrainJob, runtime *api.Runtime) (names []string) {
	for i, g := range groupsOf(runtime) {
		if i == 0 {
			names = append(names, workloadName(job))
		}
		_, name := g.names(job)
		names = append(names, name)
	}
	return names
}

// joinGroups has each pod template name its PodGroup.
func (b *builder) joinGroups() {
	for _, g := range groupsOf(b.runtime) {
		_, name := g.names(b.job)
		for _, i := range g.jobs(b.spec) {
			j := &b.spec.ReplicatedJobs[i]
			if was := j.Pod().Spec.SchedulingGroup; was != nil && was.PodGroupName != name {
				b.collide(byScheduling, "schedulingGroup", fmt.Sprintf("job %q", j.Name), userLoses)
			}
			j.Pod().Spec.SchedulingGroup = &api.SchedulingGroup{PodGroupName: name}
		}
	}
}

// size returns how many Pods of a gang are created together, and how many Trainer counts. A job that waits for another
// of the gang, as an MPI launcher waits for its workers, gets its Pods only once the gang has been scheduled.
func (g group) size(spec *api.JobSetSpec) (pods, trainers int64) {
	members := g.jobs(spec)
	isMember := func(name string) bool {
		return slices.ContainsFunc(members, func(i int) bool { return spec.ReplicatedJobs[i].Name == name })
	}
	// JobSet lets a job depend only on earlier ones.
	held := map[string]bool{}
	for i, j := range spec.ReplicatedJobs {
		for wait := range waitsFor(spec, i) {
			name, _, _ := strings.Cut(wait, "/")
			held[j.Name] = held[j.Name] || held[name] || isMember(name)
		}
		if !isMember(j.Name) {
			continue
		}
		if !held[j.Name] {
			pods += j.Pods()
		}
		if !slices.ContainsFunc(j.DependsOn, func(d api.Dependency) bool { return isMember(d.Name) }) {
			trainers += j.Pods() * j.NumReplicas()
		}
	}
	return max(pods, 1), trainers // The API server refuses zero.
}

// Workload returns the objects that [WorkloadNames] names, in the same order, for a JobSet.
func (p *Plan) Workload(set *api.JobSet) []metav1.Object {
	groups := groupsOf(p.runtime)
	if len(groups) == 0 {
		return nil
	}
	workload := &api.Workload{TypeMeta: api.TypeMeta(api.WorkloadKind), ObjectMeta: p.job.ChildMeta(workloadName(p.job))}
	workload.Spec.ControllerRef = corev1.TypedLocalObjectReference{APIGroup: new(api.Group), Kind: api.TrainJobKind.Kind, Name: p.job.Name}
	objects := []metav1.Object{workload}
	for _, g := range groups {
		template, name := g.names(p.job)
		podGroup := &api.WorkloadGroup{TypeMeta: api.TypeMeta(api.WorkloadGroupKind), ObjectMeta: p.job.ChildMeta(name)}
		spec := &podGroup.Spec
		spec.GroupSettings, spec.WorkloadRef.WorkloadName, spec.WorkloadRef.TemplateName = g.GroupSettings, workload.Name, template
		if jobs := g.jobs(&set.Spec); len(jobs) > 0 {
			spec.PriorityClassName = set.Spec.ReplicatedJobs[jobs[0]].Pod().Spec.PriorityClassName
		}
		if g.Policy.Basic == nil {
			pods, trainers := g.size(&set.Spec)
			if spec.Policy.Gang = (&api.Gang{MinCount: pods}); pods != trainers {
				annotate(&podGroup.ObjectMeta, []string{diffGangSize})
				annotate(&workload.ObjectMeta, []string{diffGangSize})
			}
		}
		workload.Spec.Templates = append(workload.Spec.Templates, api.GroupTemplate{GroupSettings: spec.GroupSettings, Name: template, PriorityClassName: spec.PriorityClassName})
		objects = append(objects, podGroup)
	}
	return objects
}

// checkScheduling applies the rules for spec.scheduling that the CRD lacks.
func checkScheduling(runtime *api.Runtime, spec *api.JobSetSpec) (errs field.ErrorList) {
	groups := groupsOf(runtime)
	for k, g := range groups {
		if g.Policy.Basic != nil && g.DisruptionMode["all"] != nil {
			errs = append(errs, field.Forbidden(g.path.Child("disruptionMode"), `"all" needs the gang policy`))
		}
		if n := len(g.Constraints.Topology); n > 1 {
			errs = append(errs, field.TooMany(g.path.Child("schedulingConstraints", "topology"), n, 1))
		}
		for i, t := range g.Constraints.Topology {
			errs = append(errs, metavalidation.ValidateLabelName(t.Key, g.path.Child("schedulingConstraints", "topology").Index(i).Child("key"))...)
		}
		for i, name := range g.targets {
			if spec.Job(name) == nil {
				errs = append(errs, field.Invalid(schedulingPath.Child("replicatedJobs").Index(k).Child("targetReplicatedJobs").Index(i), name, "the template has no such job"))
			}
		}
		errs = append(errs, g.checkJobs(spec, g.targets != nil && runtime.Spec.Scheduling.ReplicatedJobs[k].Job != nil)...)
	}
	for i, j := range spec.ReplicatedJobs {
		if len(groups) > 0 && !slices.ContainsFunc(groups, func(g group) bool { return g.targets == nil || slices.Contains(g.targets, j.Name) }) {
			errs = append(errs, field.Invalid(templatePath.Child("replicatedJobs").Index(i).Child("name"), j.Name, "must be a target of an entry in spec.scheduling.replicatedJobs"))
		}
	}
	return errs
}

func (g group) checkJobs(spec *api.JobSetSpec, oneJob bool) (errs field.ErrorList) {
	jobs := g.jobs(spec)
	for _, i := range jobs {
		j, first := &spec.ReplicatedJobs[i], &spec.ReplicatedJobs[jobs[0]]
		if class := j.Pod().Spec.PriorityClassName; class != first.Pod().Spec.PriorityClassName {
			errs = append(errs, field.Invalid(podSpecPath(templatePath.Child("replicatedJobs").Index(i)).Child("priorityClassName"), class,
				fmt.Sprintf("must equal that of job %q, because %s puts both in one PodGroup", first.Name, g.path)))
		}
		if oneJob && j.NumReplicas() > 1 {
			errs = append(errs, field.Forbidden(g.path, fmt.Sprintf("needs job %q to have 1 replica", j.Name)))
		}
		for k, claim := range g.ResourceClaims {
			if !slices.ContainsFunc(j.Pod().Spec.ResourceClaims, func(c api.PodClaim) bool { return reflect.DeepEqual(c, claim) }) {
				errs = append(errs, field.Invalid(g.path.Child("resourceClaims").Index(k), claim.Name, fmt.Sprintf("the pod of job %q must have the same claim", j.Name)))
			}
		}
	}
	return errs
}

// hasGroupClaims reports whether a PodGroup has resource claims, which its Pods' must go on matching.
func hasGroupClaims(runtime *api.Runtime) bool {
	return slices.ContainsFunc(groupsOf(runtime), func(g group) bool { return len(g.ResourceClaims) > 0 })
}
