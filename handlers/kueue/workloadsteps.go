package kueue

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

func (h *handler) create(j *job) *step {
	return &step{"CreateWorkload", func(ctx context.Context) error {
		w, err := j.desiredWorkload()
		if err != nil {
			return err
		}
		if w.Spec.PriorityClassRef, w.Spec.Priority, err = h.priority(ctx, j); err != nil {
			return err
		}
		err = h.client.Create(ctx, w, engine.WriteOptions{})
		if apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("the name %s is taken by a Workload that this job does not own", w.Metadata.Name)
		} else if err != nil {
			return err
		}
		h.note(ctx, j, "CreatedWorkload", fmt.Sprintf("Created Workload %s in queue %s", w.Metadata.Name, j.queue()))
		return nil
	}}
}

// adopt brings a Workload that the job owns into the cache, and claims it.
func (h *handler) adopt(j *job, w *workload) *step {
	return &step{"AdoptWorkload", func(ctx context.Context) error {
		return h.patchWorkload(ctx, w, workloadPatch{Metadata: patchMetadata{Labels: j.workloadLabels(), Annotations: j.claim(w)}})
	}}
}

// discard returns the next step in getting rid of a Workload, or nil if it waits for someone else's
// finalizer. The job may be nil.
func (h *handler) discard(j *job, w *workload, why string) *step {
	if w.inUse() {
		return h.dropFinalizer(w)
	}
	if w.DeletionTimestamp != nil {
		return nil
	}
	return &step{"DeleteWorkload", func(ctx context.Context) error {
		// Since it was read, it may have been admitted or claimed.
		err := h.client.Delete(ctx, w.ref(), w.UID, engine.DeleteOptions{ResourceVersion: w.ResourceVersion})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err == nil && j != nil {
			h.note(ctx, j, "DeletedWorkload", fmt.Sprintf("Deleted Workload %s because %s", w.Name, why))
		}
		return err
	}}
}

// inUseFinalizer is on the Workloads that Kueue's own integration made. Ours have none, so that nothing
// hangs while we are down.
const inUseFinalizer = "kueue.x-k8s.io/resource-in-use"

func (w *workload) inUse() bool { return slices.Contains(w.Finalizers, inUseFinalizer) }

func (h *handler) dropFinalizer(w *workload) *step {
	return &step{"DropFinalizer", func(ctx context.Context) error {
		rest := slices.DeleteFunc(slices.Clone(w.Finalizers), func(f string) bool { return f == inUseFinalizer })
		return h.patchWorkload(ctx, w, workloadPatch{Metadata: patchMetadata{Finalizers: &rest}})
	}}
}

// release ends an eviction by giving the quota back.
func (h *handler) release(w *workload) *step {
	return &step{"ReleaseQuota", func(ctx context.Context) error {
		status := &statusPatch{Conditions: slices.Clone(w.Status.Conditions), Admission: &null{}}
		if admitted := meta.FindStatusCondition(w.Status.Conditions, conditionAdmitted); w.is(conditionAdmitted) {
			status.PastSeconds = w.Status.PastSeconds + max(0, int64(time.Since(admitted.LastTransitionTime.Time).Seconds()))
		}
		evicted := meta.FindStatusCondition(w.Status.Conditions, conditionEvicted)
		// After any other eviction it is Kueue that sets Requeued, when the back-off or the stop is over.
		requeued := metav1.ConditionFalse
		if evicted.Reason == "Preempted" || evicted.Reason == "NodeFailures" {
			requeued = metav1.ConditionTrue
		}
		status.set(w, conditionQuotaReserved, metav1.ConditionFalse, "Pending", evicted.Message)
		status.set(w, conditionAdmitted, metav1.ConditionFalse, "NoReservation", "The quota was released after an eviction")
		status.set(w, conditionRequeued, requeued, evicted.Reason, evicted.Message)
		if meta.FindStatusCondition(w.Status.Conditions, conditionPodsReady) != nil {
			status.set(w, conditionPodsReady, metav1.ConditionFalse, "WaitForStart", "The job was stopped")
		}
		return h.patchWorkload(ctx, w, workloadPatch{Status: status})
	}}
}

// reportReadiness keeps a running job's PodsReady condition true to its rule, or returns nil if it is.
// Kueue takes a missing condition for WaitForStart, and picks a timeout by the reason.
func (h *handler) reportReadiness(j *job, w *workload) *step {
	if j.kind.ready == nil || j.ready == w.is(conditionPodsReady) {
		return nil
	}
	return &step{"ReportReadiness", func(ctx context.Context) error {
		const recovering = "WaitForRecovery"
		status := &statusPatch{Conditions: slices.Clone(w.Status.Conditions)}
		switch before := meta.FindStatusCondition(w.Status.Conditions, conditionPodsReady); {
		case !j.ready:
			status.set(w, conditionPodsReady, metav1.ConditionFalse, recovering, "The job's pods are no longer all ready")
		case before != nil && before.Reason == recovering:
			status.set(w, conditionPodsReady, metav1.ConditionTrue, "Recovered", "The job's pods are ready again")
		default:
			status.set(w, conditionPodsReady, metav1.ConditionTrue, "Started", "The job's pods are ready")
		}
		return h.patchWorkload(ctx, w, workloadPatch{Status: status})
	}}
}

// finish gives the quota back for good.
func (h *handler) finish(j *job, w *workload) *step {
	return &step{"FinishWorkload", func(ctx context.Context) error {
		reason, message := "Succeeded", "The job has finished"
		if j.failed {
			reason, message = "Failed", "The job has failed"
		}
		status := &statusPatch{Conditions: slices.Clone(w.Status.Conditions)}
		status.set(w, conditionFinished, metav1.ConditionTrue, reason, message)
		return h.patchWorkload(ctx, w, workloadPatch{Status: status})
	}}
}

// workloadPatch is a merge patch.
type workloadPatch struct {
	Metadata patchMetadata `json:"metadata"`
	Status   *statusPatch  `json:"status,omitempty"`
}

type patchMetadata struct {
	ResourceVersion string            `json:"resourceVersion"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	Finalizers      *[]string         `json:"finalizers,omitempty"`
}

type statusPatch struct {
	Conditions  []metav1.Condition `json:"conditions"`
	Admission   *null              `json:"admission,omitempty"`
	PastSeconds int64              `json:"accumulatedPastExecutionTimeSeconds,omitempty"`
}

// null removes a field.
type null struct{}

func (null) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

func (p *statusPatch) set(w *workload, condition string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&p.Conditions, metav1.Condition{
		Type: condition, Status: status, Reason: reason, Message: message, ObservedGeneration: w.Generation,
	})
}

// patchWorkload fails with a conflict if w has changed since it was read.
func (h *handler) patchWorkload(ctx context.Context, w *workload, patch workloadPatch) error {
	patch.Metadata.ResourceVersion = w.ResourceVersion
	var opts engine.WriteOptions
	if patch.Status != nil {
		opts.Subresource = "status"
	}
	err := h.client.Patch(ctx, w.ref(), types.MergePatchType, patch, opts)
	if apierrors.IsNotFound(err) {
		return nil // Its deletion brings the next run.
	}
	return err
}
