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
		Failed     int32              `json:"failed"`
		StartTime  metav1.Time        `json:"startTime"`
		Conditions []metav1.Condition `json:"conditions"`
		Uncounted  struct {
			Failed []types.UID `json:"failed"`
		} `json:"uncountedTerminatedPods"`
	} `json:"status"`

	pods []podSummary
}

// JobSet says why the Pods of a JobSet are not ready, or why they failed.
func JobSet(ctx context.Context, lister Lister, set *api.JobSetState) (Report, error) {
	return (&inspection{lister: lister, namespace: set.Namespace}).inspectJobSet(ctx, set)
}

func (in *inspection) inspectJobSet(ctx context.Context, set *api.JobSetState) (Report, error) {
	jobs, err := in.readJobs(ctx, set)
	if err != nil {
		return Report{}, err
	}
	for _, replicated := range set.Spec.ReplicatedJobs {
		var found int32
		for _, job := range jobs {
			if job.Labels[api.ReplicatedJobLabel] == replicated.Name && job.DeletionTimestamp == nil {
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
		if set.Outcome() == nil {
			in.causes = append(in.causes, Cause{
				Severity: Waiting, Object: "JobSet " + set.Name, eventsOf: set.UID,
				Message: fmt.Sprintf("the JobSet controller has not created the Jobs of %q", replicated.Name),
			})
		}
	}
	return in.report(ctx, set, jobs)
}

// report returns as much as it could find out, even with an error.
func (in *inspection) report(ctx context.Context, set *api.JobSetState, jobs []*batchJob) (r Report, _ error) {
	first, past, failureErr := in.firstFailure(ctx, jobs)
	current := first.Severity != none && (!past || set.Outcome() != nil)
	if current {
		in.causes = slices.Insert(in.causes, 0, first)
	}
	var mainErr, restartsErr error
	if r.Main, mainErr = in.mainCause(ctx); current && r.Main != first {
		r.Failure = first
	}
	r.Restarts, restartsErr = in.restarts(ctx, set, jobs, first)
	return r, cmp.Or(failureErr, mainErr, restartsErr)
}

// readJobs returns the JobSet's Jobs and their Pods, sorted by name, including those that a restart is deleting.
// A label finds them, and an owner's UID confirms them.
func (in *inspection) readJobs(ctx context.Context, set *api.JobSetState) ([]*batchJob, error) {
	var jobs []*batchJob
	byUID := map[types.UID]*batchJob{}
	selector := api.JobSetNameLabel + "=" + set.Name
	err := each(ctx, in, engine.Query{Kind: api.JobKind, LabelSelector: selector}, func(job *batchJob) {
		if metav1.IsControlledBy(job, set) {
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
	complete, failed := job.complete(), job.failed()
	switch {
	case complete:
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
		return cmp.Or(cmp.Compare(b.worst().Severity, a.worst().Severity), a.worst().at.Compare(b.worst().at), cmp.Compare(a.name, b.name))
	})
	for _, p := range job.pods[:min(len(job.pods), maxPodsShown)] {
		in.step(3, "Pod", p.name, p.state)
	}
	if more := len(job.pods) - maxPodsShown; more > 0 {
		in.step(3, "Pod", "...", fmt.Sprintf("and %d more", more))
	}
	if complete {
		return
	}
	// The worst Pod stands for the rest. So does one that is starting, whose Events may show something worse.
	var worst Cause
	for _, p := range job.pods {
		worst = worse(worst, p.cause)
	}
	in.causes = append(in.causes, worst)
	if starting := slices.IndexFunc(job.pods, func(p podSummary) bool { return p.cause.eventsOf != "" }); starting >= 0 && worst.eventsOf == "" {
		in.causes = append(in.causes, job.pods[starting].cause)
	}
	in.causes = append(in.causes, own)
}

func (j *batchJob) failed() *metav1.Condition {
	return api.FirstTrue(j.Status.Conditions, "Failed", "FailureTarget")
}

func (j *batchJob) complete() bool {
	return meta.IsStatusConditionTrue(j.Status.Conditions, "Complete")
}
