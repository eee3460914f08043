package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// maxPodsShown is the most Pods of one Job in the chain.
const maxPodsShown = 10

// batchJob has the fields of a Job that a diagnosis reads, and a summary of its Pods.
type batchJob struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Parallelism *int32 `json:"parallelism"`
		Completions *int32 `json:"completions"`
		Suspend     bool   `json:"suspend"`
	} `json:"spec"`
	Status struct {
		Active     int32              `json:"active"`
		Ready      int32              `json:"ready"`
		Succeeded  int32              `json:"succeeded"`
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`

	pods []podSummary
}

// JobSet returns the main reason why the Pods of a JobSet are not ready, or why they failed.
func JobSet(ctx context.Context, lister Lister, set *api.JobSetState) (Cause, error) {
	return (&inspection{lister: lister, namespace: set.Namespace}).inspectJobSet(ctx, set)
}

func (in *inspection) inspectJobSet(ctx context.Context, set *api.JobSetState) (Cause, error) {
	jobs, err := in.readJobs(ctx, set)
	if err != nil {
		return Cause{}, err
	}
	for _, replicated := range set.Spec.ReplicatedJobs {
		var found int32
		for _, job := range jobs {
			if job.Labels[api.ReplicatedJobLabel] == replicated.Name {
				found++
				in.inspectJob(job)
			}
		}
		if found >= replicated.NumReplicas() {
			continue
		}
		name := set.Name + "-" + replicated.Name
		if waits := set.UnmetDependency(replicated); waits != nil {
			in.step(2, "Job", name, fmt.Sprintf("not created until %s is %s", waits.Name, waits.Status))
			continue
		}
		in.step(2, "Job", name, "not created")
		if !set.Finished() {
			in.causes = append(in.causes, Cause{
				Severity: Waiting, Object: "JobSet " + set.Name, eventsOf: set.UID,
				Message: fmt.Sprintf("the JobSet controller has not created the Jobs of %q", replicated.Name),
			})
		}
	}
	return in.mainCause(ctx)
}

// readJobs returns the JobSet's Jobs and their Pods, sorted by name. A label finds them, and an owner's UID confirms them.
func (in *inspection) readJobs(ctx context.Context, set *api.JobSetState) ([]*batchJob, error) {
	var jobs []*batchJob
	byUID := map[types.UID]*batchJob{}
	selector := api.JobSetNameLabel + "=" + set.Name
	err := each(ctx, in, engine.Query{Kind: api.JobKind, LabelSelector: selector}, func(job *batchJob) {
		if metav1.IsControlledBy(job, set) && job.DeletionTimestamp == nil {
			jobs, byUID[job.UID] = append(jobs, job), job
		}
	})
	if err != nil || len(jobs) == 0 {
		return nil, err
	}
	slices.SortFunc(jobs, func(a, b *batchJob) int { return cmp.Compare(a.Name, b.Name) })
	return jobs, each(ctx, in, engine.Query{Kind: api.PodKind, LabelSelector: selector}, func(p *pod) {
		if owner := metav1.GetControllerOfNoCopy(p); owner != nil && byUID[owner.UID] != nil {
			byUID[owner.UID].pods = append(byUID[owner.UID].pods, p.summary())
		}
	})
}

func (in *inspection) inspectJob(job *batchJob) {
	wanted := ptr.Deref(job.Spec.Parallelism, 1)
	if job.Spec.Completions != nil {
		wanted = min(wanted, *job.Spec.Completions-job.Status.Succeeded)
	}
	state := fmt.Sprintf("%d of %d Pods exist, %d ready", job.Status.Active, wanted, job.Status.Ready)
	own := Cause{Object: "Job " + job.Name}
	complete, failed := job.condition("Complete"), cmp.Or(job.condition("Failed"), job.condition("FailureTarget"))
	switch {
	case complete != nil:
		state = "Complete"
	case failed != nil:
		state, own.Severity, own.Reason, own.Message = "Failed: "+failed.Reason, crashed, failed.Reason, failed.Message
	case job.Spec.Suspend:
		state, own.Severity, own.Message = "Suspended", Waiting, "it is suspended"
	case job.Status.Active < wanted:
		own.Severity, own.eventsOf = Waiting, job.UID
		own.Message = fmt.Sprintf("the Job controller has created %d of its %d Pods", job.Status.Active, wanted)
	}
	in.step(2, "Job", job.Name, state)

	slices.SortFunc(job.pods, func(a, b podSummary) int {
		return cmp.Or(cmp.Compare(b.cause.Severity, a.cause.Severity), a.cause.at.Compare(b.cause.at), cmp.Compare(a.name, b.name))
	})
	for _, p := range job.pods[:min(len(job.pods), maxPodsShown)] {
		in.step(3, "Pod", p.name, p.state)
	}
	if more := len(job.pods) - maxPodsShown; more > 0 {
		in.step(3, "Pod", "...", fmt.Sprintf("and %d more", more))
	}
	if complete != nil {
		return
	}
	// The worst Pod stands for the rest. So does one that is starting, whose Events may show something worse.
	if starting := slices.IndexFunc(job.pods, func(p podSummary) bool { return p.cause.eventsOf != "" }); starting > 0 {
		in.causes = append(in.causes, job.pods[0].cause, job.pods[starting].cause)
	} else if len(job.pods) > 0 {
		in.causes = append(in.causes, job.pods[0].cause)
	}
	in.causes = append(in.causes, own)
}

// condition returns a condition if it is true.
func (j *batchJob) condition(kind string) *metav1.Condition {
	if !meta.IsStatusConditionTrue(j.Status.Conditions, kind) {
		return nil
	}
	return meta.FindStatusCondition(j.Status.Conditions, kind)
}
