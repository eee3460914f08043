package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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
	// deadlineMessage tells the TrainJob's deadline from a JobSet's own, which has the same reason.
	deadlineMessage = "TrainJob exceeded its active deadline"
	reasonWaiting   = "WaitingForMPI"
	// maxMessage is far below the CRD's limit: an error can quote a whole pod template.
	maxMessage = 2048
	// longestDeadline keeps a duration from overflowing. It is over a century.
	longestDeadline = 1 << 32
)

func (r *run) setCondition(kind string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&r.status.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message,
		LastTransitionTime: metav1.NewTime(r.now).Rfc3339Copy(),
	})
}

// ending is how a JobSet ended. One with a time to live may be gone before the status can be written.
type ending struct {
	outcome metav1.Condition
	jobs    []api.JobStatus
}

// settleOutcome mirrors the JobSet, and ends the job if it is over. An outcome never changes.
func (r *run) settleOutcome() {
	if r.jobSet != nil && len(r.jobSet.Status.Jobs) > 0 {
		r.status.JobsStatus = slices.Clone(r.jobSet.Status.Jobs)
	}
	if r.status.Outcome() == nil {
		r.decideOutcome()
	} else {
		r.note.ended = nil
	}
	if r.expired() {
		for i := range r.status.JobsStatus {
			r.status.JobsStatus[i].Active, r.status.JobsStatus[i].Ready = 0, 0
		}
	}
}

func (r *run) decideOutcome() {
	if ref := r.Job.Spec.RuntimeRef; !ref.Supported() {
		r.setCondition(api.Failed, metav1.ConditionTrue, "TrainingRuntimeNotSupported", "unsupported runtime: "+ref.GroupKind().String())
		return
	}
	if r.jobSet != nil && r.note.ended == nil {
		for _, c := range r.jobSet.Status.Conditions {
			if final := map[string]string{"Completed": api.Complete, "Failed": api.Failed}[c.Type]; final != "" && c.Status == metav1.ConditionTrue {
				c.Type, c.ObservedGeneration = final, 0
				r.note.ended = &ending{outcome: c, jobs: r.status.JobsStatus}
				break
			}
		}
	}
	if ended := r.note.ended; ended != nil {
		r.settleSuspension() // The outcome comes last: kubectl shows the last condition.
		meta.SetStatusCondition(&r.status.Conditions, ended.outcome)
		r.status.JobsStatus = slices.Clone(ended.jobs)
		return
	}
	if at, running := r.deadline(); running && !r.now.Before(at) {
		r.setCondition(api.Failed, metav1.ConditionTrue, reasonDeadline, deadlineMessage)
	}
}

func (r *run) expired() bool {
	outcome := r.status.Outcome()
	return outcome != nil && outcome.Reason == reasonDeadline && outcome.Message == deadlineMessage
}

// settleSuspension says that a job is resumed only once its JobSet is.
func (r *run) settleSuspension() {
	held := r.jobSet != nil && r.jobSet.Spec.Suspend && r.status.Outcome() == nil
	switch {
	case r.Job.Spec.Suspend:
		r.setCondition(api.Suspended, metav1.ConditionTrue, "Suspended", "TrainJob is suspended")
	case !held && meta.IsStatusConditionTrue(r.status.Conditions, api.Suspended):
		r.setCondition(api.Suspended, metav1.ConditionFalse, "Resumed", "TrainJob is resumed")
	}
}

// deadline counts from the job's creation or its last resumption.
func (r *run) deadline() (at time.Time, running bool) {
	seconds, start := r.Job.Spec.ActiveDeadlineSeconds, r.Job.CreationTimestamp
	if seconds == nil || r.Job.Spec.Suspend {
		return at, false
	}
	if c := meta.FindStatusCondition(r.status.Conditions, api.Suspended); c != nil {
		if c.Status == metav1.ConditionTrue {
			return at, false
		}
		start = c.LastTransitionTime
	}
	return start.Add(time.Duration(min(*seconds, longestDeadline)) * time.Second), true
}

func (r *run) watchDeadline() {
	if at, running := r.deadline(); running && r.status.Outcome() == nil {
		r.wakeAt(at)
	}
}

// reasonFor names a problem for the Stalled condition.
func reasonFor(problem error) string {
	switch {
	case errors.Is(problem, ErrNoRuntime):
		return "RuntimeNotFound"
	case errors.Is(problem, ErrBadSnapshot):
		return "InvalidSnapshot"
	case errors.Is(problem, ErrNameTaken):
		return "NameTaken"
	case errors.As(problem, &invalidError{}):
		return "InvalidTrainJob"
	case errors.Is(problem, engine.ErrKindNotServed):
		return "KindNotServed"
	case errors.Is(problem, errJobSetGone):
		return "JobSetGone"
	case errors.Is(problem, errNoMPIHandler):
		return reasonWaiting
	}
	return "RequestFailed"
}

// settleProblem keeps the Stalled condition for exactly as long as there is a problem, and reports whether it is new.
// It is never Failed, which would end the job for Kueue, and it does not linger, which would hide Running from the SDK.
func (r *run) settleProblem(problem error) (message string, news bool) {
	if problem == nil || r.status.Outcome() != nil {
		meta.RemoveStatusCondition(&r.status.Conditions, api.Stalled)
		return "", false
	}
	if apierrors.IsConflict(problem) {
		return "", false
	}
	message = strings.ReplaceAll(problem.Error(), "\n", "; ")
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	was := meta.FindStatusCondition(r.Job.Status.Conditions, api.Stalled)
	r.setCondition(api.Stalled, metav1.ConditionTrue, reasonFor(problem), message)
	return message, was == nil || was.Message != message
}

func (r *run) writeStatus(ctx context.Context, problem error) error {
	message, news := r.settleProblem(problem)
	r.note.state = r.state()
	if equality.Semantic.DeepEqual(r.status.Conditions, r.Job.Status.Conditions) && slices.Equal(r.status.JobsStatus, r.Job.Status.JobsStatus) {
		return nil
	}
	// The version keeps a run that read an old TrainJob from taking its status backwards.
	patch := struct {
		Metadata metav1.ObjectMeta   `json:"metadata"`
		Status   *api.TrainJobStatus `json:"status"`
	}{Metadata: metav1.ObjectMeta{ResourceVersion: r.Job.ResourceVersion}}
	if len(r.status.Conditions) == 0 {
		r.status.Conditions = nil
	}
	// The CRD refuses a status with nothing in it.
	if len(r.status.Conditions)+len(r.status.JobsStatus) > 0 || len(r.Job.Status.TrainerStatus) > 0 {
		patch.Status = &r.status
	}
	ref := r.Ref(api.TrainJobKind, r.Job.Name)
	opts := engine.WriteOptions{FieldManager: api.FieldManager, Subresource: "status", Quiet: true}
	if err := r.Client.Patch(ctx, ref, types.MergePatchType, patch, opts); err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}

	switch outcome := r.status.Outcome(); {
	case news:
		r.warn(ctx, "TrainJobResourcesCreationFailed", message)
	case r.expired() && r.Job.Status.Outcome() == nil:
		r.warn(ctx, outcome.Reason, outcome.Message)
	}
	return nil
}

func (r *run) warn(ctx context.Context, reason, message string) {
	r.Client.Record(ctx, engine.Event{
		About: r.Ref(api.TrainJobKind, r.Job.Name), UID: r.Job.UID, Warning: true,
		Reason: reason, Message: message, Action: "Reconciling", Reporter: "trainer-trainjob-controller",
	})
}
