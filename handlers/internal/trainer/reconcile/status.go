package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

const (
	reasonDeadline = "DeadlineExceeded"
	// deadlineMessage distinguishes the TrainJob's deadline from a JobSet's own, which has the same reason.
	deadlineMessage = "TrainJob exceeded its active deadline"
	// maxMessage is far below the CRD's limit: an error can quote a whole pod template.
	maxMessage = 2048
)

func (r *jobReconcile) setCondition(kind string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&r.status.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message,
		LastTransitionTime: metav1.NewTime(r.now).Rfc3339Copy(),
	})
}

// jobSetOutcome is how a JobSet finished. One with a TTL may be deleted before the status can be written.
type jobSetOutcome struct {
	outcome metav1.Condition
	jobs    []api.JobStatus
}

// updateOutcome copies the JobSet's counts, and sets Complete or Failed if the job has finished. An outcome never changes.
func (r *jobReconcile) updateOutcome(ctx context.Context) {
	if r.jobSet != nil && len(r.jobSet.Status.Jobs) > 0 {
		r.status.JobsStatus = slices.Clone(r.jobSet.Status.Jobs)
	}
	if r.status.Outcome() == nil {
		r.decideOutcome(ctx)
	} else {
		r.state.ended = nil
	}
	if r.deadlineExceeded() {
		for i := range r.status.JobsStatus {
			r.status.JobsStatus[i].Active, r.status.JobsStatus[i].Ready = 0, 0
		}
	}
}

func (r *jobReconcile) decideOutcome(ctx context.Context) {
	if ref := r.job.Spec.RuntimeRef; !ref.Supported() {
		r.setCondition(api.Failed, metav1.ConditionTrue, "TrainingRuntimeNotSupported", "unsupported runtime: "+ref.GroupKind().String())
		return
	}
	if r.jobSet != nil && r.state.ended == nil && r.jobSet.Outcome() != nil {
		c := *r.jobSet.Outcome()
		if c.ObservedGeneration = 0; c.Type != api.Failed {
			c.Type = api.Complete
		}
		r.state.ended = &jobSetOutcome{outcome: c, jobs: r.status.JobsStatus}
	}
	if ended := r.state.ended; ended != nil {
		r.updateSuspended(ctx) // The outcome comes last: kubectl shows the last condition.
		meta.SetStatusCondition(&r.status.Conditions, ended.outcome)
		r.status.JobsStatus = slices.Clone(ended.jobs)
		return
	}
	if at, running := r.deadline(); running && !r.now.Before(at) {
		r.setCondition(api.Failed, metav1.ConditionTrue, reasonDeadline, deadlineMessage)
	}
}

func (r *jobReconcile) deadlineExceeded() bool {
	outcome := r.status.Outcome()
	return outcome != nil && outcome.Reason == reasonDeadline && outcome.Message == deadlineMessage
}

// updateSuspended sets or removes the Suspended condition. A job counts as resumed only once its JobSet is.
func (r *jobReconcile) updateSuspended(ctx context.Context) {
	jobSetSuspended := r.jobSet != nil && r.jobSet.Spec.Suspend && r.status.Outcome() == nil
	switch {
	case r.job.Spec.Suspend:
		r.setCondition(api.Suspended, metav1.ConditionTrue, "Suspended", "TrainJob is suspended")
	case jobSetSuspended || !meta.IsStatusConditionTrue(r.status.Conditions, api.Suspended):
	case r.job.Spec.ActiveDeadlineSeconds != nil && r.status.Outcome() == nil && !r.recordResumption(ctx):
		// The deadline then counts from this condition's time, as Trainer's does.
		r.setCondition(api.Suspended, metav1.ConditionFalse, "Resumed", "TrainJob is resumed")
	default:
		// kubectl prints the type of the last condition whatever its status, and the SDK shows Running only if there is none.
		meta.RemoveStatusCondition(&r.status.Conditions, api.Suspended)
	}
}

// reasonFor returns the reason of the Stalled condition.
func reasonFor(failure error) string {
	switch {
	case errors.Is(failure, errNoRuntime):
		return "RuntimeNotFound"
	case errors.Is(failure, errBadSnapshot):
		return "InvalidSnapshot"
	case errors.Is(failure, errNameTaken):
		return "NameTaken"
	case errors.As(failure, &invalidError{}):
		return "InvalidTrainJob"
	case errors.As(failure, &invalidPodsError{}):
		return "InvalidPodTemplate"
	case errors.Is(failure, engine.ErrKindNotServed):
		return "KindNotServed"
	case errors.Is(failure, errJobSetGone):
		return "JobSetGone"
	}
	return "RequestFailed"
}

// updateStalled sets or removes the Stalled condition, and reports whether its message changed. Failed would end the job
// for Kueue. The condition is removed rather than set to False, because the SDK shows Running only without conditions.
func (r *jobReconcile) updateStalled(failure error) (message string, changed bool) {
	if failure == nil || r.status.Outcome() != nil {
		meta.RemoveStatusCondition(&r.status.Conditions, api.Stalled)
		return "", false
	}
	if apierrors.IsConflict(failure) {
		return "", false
	}
	message = strings.ReplaceAll(failure.Error(), "\n", "; ")
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	was := meta.FindStatusCondition(r.job.Status.Conditions, api.Stalled)
	r.setCondition(api.Stalled, metav1.ConditionTrue, reasonFor(failure), message)
	return message, was == nil || was.Message != message
}

func (r *jobReconcile) writeStatus(ctx context.Context, failure error) error {
	message, changed := r.updateStalled(failure)
	r.state.phase = r.phase()
	if equality.Semantic.DeepEqual(r.status.Conditions, r.job.Status.Conditions) && slices.Equal(r.status.JobsStatus, r.job.Status.JobsStatus) {
		return nil
	}
	// The resourceVersion keeps a reconcile that read a stale TrainJob from overwriting a newer status.
	patch := struct {
		Metadata metav1.ObjectMeta   `json:"metadata"`
		Status   *api.TrainJobStatus `json:"status"`
	}{Metadata: metav1.ObjectMeta{ResourceVersion: r.job.ResourceVersion}}
	if len(r.status.Conditions) == 0 {
		r.status.Conditions = nil
	}
	// The CRD refuses a status with nothing in it.
	if len(r.status.Conditions)+len(r.status.JobsStatus) > 0 || len(r.job.Status.TrainerStatus) > 0 {
		patch.Status = &r.status
	}
	ref := r.ref(api.TrainJobKind, r.job.Name)
	opts := engine.WriteOptions{FieldManager: api.FieldManager, Subresource: "status", Quiet: true}
	if err := r.client.Patch(ctx, ref, types.MergePatchType, patch, opts); err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}

	switch outcome := r.status.Outcome(); {
	case changed:
		r.warn(ctx, api.CreationFailedReason, message)
	case r.deadlineExceeded() && r.job.Status.Outcome() == nil:
		r.warn(ctx, outcome.Reason, outcome.Message)
	}
	return nil
}

func (r *jobReconcile) warn(ctx context.Context, reason, message string) {
	r.client.Record(ctx, engine.Event{
		About: r.ref(api.TrainJobKind, r.job.Name), UID: r.job.UID, Warning: true,
		Reason: reason, Message: message, Action: "Reconciling", Reporter: "trainer-trainjob-controller",
	})
}
