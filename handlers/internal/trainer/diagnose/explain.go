package diagnose

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// Explanation is the chain from a TrainJob to its Pods, and what it waits for.
type Explanation struct {
	Chain []Step `json:"chain"`
	// WaitingFor ends with what stopped or restarted the job, if anything did. It starts with "nothing" for a job that is running or has finished.
	WaitingFor string `json:"waitingFor"`
}

// Explain diagnoses a TrainJob, whichever controller runs it. With an error, it returns as much of the chain as it read.
func Explain(ctx context.Context, lister Lister, namespace, name string) (Explanation, error) {
	in := &inspection{lister: lister, namespace: namespace}
	waitingFor, err := in.explain(ctx, name)
	return Explanation{Chain: in.chain, WaitingFor: waitingFor}, err
}

func byName[T any](ctx context.Context, in *inspection, kind schema.GroupVersionKind, name string) (found *T, err error) {
	err = each(ctx, in, engine.Query{Kind: kind, FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}, func(object *T) { found = object })
	return found, err
}

func (in *inspection) explain(ctx context.Context, name string) (string, error) {
	job, err := byName[api.TrainJob](ctx, in, api.TrainJobKind, name)
	if err != nil {
		return "", err
	} else if job == nil {
		return "", fmt.Errorf("there is no TrainJob %q in namespace %q", name, in.namespace)
	}
	in.step(0, "TrainJob", name, stateOf(job.Status.Conditions, "Created"))
	if !job.ManagedHere() {
		return "the controller " + job.Spec.ManagedBy + ", which runs this job elsewhere", nil
	}

	set, err := byName[api.JobSetState](ctx, in, api.JobSetKind, name)
	if err != nil {
		return "", err
	}
	var report Report
	if set != nil && metav1.IsControlledBy(set, job) {
		state := "Pods not ready"
		if set.Ready() {
			state = "Pods ready"
		}
		in.step(1, "JobSet", name, stateOf(set.Status.Conditions, state))
		if report, err = in.inspectJobSet(ctx, set); err != nil {
			return "", err
		}
	} else {
		set = nil
		in.step(1, "JobSet", name, "does not exist")
	}
	waitingFor, err := in.conclude(ctx, job, set, report.Main)
	if report.Restarts.detail == lastCause+report.Main.String() || report.Failure.Severity != none {
		report.Restarts.detail = ""
	}
	for _, more := range []Cause{report.Failure, report.Restarts} {
		if more.Severity != none {
			waitingFor += ". " + more.String()
		}
	}
	return waitingFor, err
}

// stateOf returns the most significant condition that is true.
func stateOf(conditions []metav1.Condition, otherwise string) string {
	if c := api.FirstTrue(conditions, api.Complete, "Completed", api.Failed, api.Stalled, api.Suspended); c != nil {
		return c.Type
	}
	return otherwise
}

// conclude picks the one thing that the job waits for. set is nil if the job has no JobSet.
func (in *inspection) conclude(ctx context.Context, job *api.TrainJob, set *api.JobSetState, cause Cause) (string, error) {
	var detail string
	if cause.Severity > Waiting {
		detail = ". " + cause.String()
	}
	outcome, stalled := job.Status.Outcome(), meta.FindStatusCondition(job.Status.Conditions, api.Stalled)
	switch {
	case job.DeletionTimestamp != nil:
		return fmt.Sprintf("its finalizers %q: it is being deleted", job.Finalizers), nil
	case outcome != nil && outcome.Type == api.Complete:
		return "nothing: it has completed", nil
	case outcome != nil:
		return "nothing: it has failed: " + outcome.Message + detail, nil
	case set != nil && set.Ready() && !job.Spec.Suspend:
		return "nothing: its Pods are ready" + detail, nil
	case stalled != nil:
		return stalled.Reason + ": " + stalled.Message, nil
	case job.Spec.Suspend:
		return in.suspendedBy(ctx, job), nil
	case set == nil || set.Spec.Suspend:
		// Trainer's own controller reports its errors only in Events.
		found, err := in.obstacle(ctx, job.UID)
		if found.Reason == api.CreationFailedReason {
			return found.Message, err
		}
		return "the TrainJob controller, which has not started the JobSet. Is it running?", err
	case cause.Severity == none:
		return "the JobSet controller, which has not updated the JobSet's status. Is it running?", nil
	}
	return cause.String(), nil
}

// suspendedBy says what Kueue waits for, if the job is in one of its queues.
func (in *inspection) suspendedBy(ctx context.Context, job *api.TrainJob) string {
	queue := job.Labels["kueue.x-k8s.io/queue-name"]
	if queue == "" {
		return "someone to resume it: spec.suspend is true"
	}
	type workload struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	text := fmt.Sprintf("admission by Kueue, in the queue %q", queue)
	kind := schema.GroupVersionKind{Group: "kueue.x-k8s.io", Version: "v1beta2", Kind: "Workload"}
	err := each(ctx, in, engine.Query{Kind: kind, LabelSelector: "kueue.x-k8s.io/job-uid=" + string(job.UID)}, func(w *workload) {
		if c := meta.FindStatusCondition(w.Status.Conditions, "QuotaReserved"); c != nil && c.Status == metav1.ConditionFalse {
			text += ": " + c.Message
		}
	})
	if err != nil {
		text += fmt.Sprintf(" (%v)", err)
	}
	return text
}
