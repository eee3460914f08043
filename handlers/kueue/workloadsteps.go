package kueue

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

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
		switch existing, err := h.client.CreateOrGet(ctx, w, engine.WriteOptions{}); {
		case err != nil:
			return err
		case existing != nil && metav1.IsControlledBy(existing, j):
			return h.adopt(j, &workload{ObjectMeta: *existing}).run(ctx)
		case existing != nil:
			return fmt.Errorf("the name %s is taken by a Workload that this job does not own", w.Metadata.Name)
		}
		h.event(ctx, j, "CreatedWorkload", fmt.Sprintf("Created Workload %s in queue %s", w.Metadata.Name, j.queue()))
		return nil
	}}
}

// adopt labels a Workload that the job controls, so that it enters the cache, and updates its selector annotation.
func (h *handler) adopt(j *job, w *workload) *step {
	return h.patchWorkload("AdoptWorkload", w, workloadPatch{Metadata: metav1.ObjectMeta{Labels: j.workloadLabels(), Annotations: j.selectorAnnotation(w)}})
}

// deleteWorkload returns the next step in deleting a Workload, or nil if only another controller's finalizer is left.
// The job may be nil.
func (h *handler) deleteWorkload(j *job, w *workload, why string) *step {
	if w.hasKueueFinalizer() {
		return h.dropFinalizer(w)
	}
	if w.DeletionTimestamp != nil {
		return nil
	}
	return &step{"DeleteWorkload", func(ctx context.Context) error {
		// The precondition fails if Kueue has admitted the Workload, or another instance has adopted it, since the
		// read.
		err := h.client.Delete(ctx, w.ref(), w.UID, engine.DeleteOptions{ResourceVersion: w.ResourceVersion})
		if err == nil && j != nil {
			h.event(ctx, j, "DeletedWorkload", fmt.Sprintf("Deleted Workload %s because %s", w.Name, why))
		}
		return engine.IgnoreNotFound(err)
	}}
}

// inUseFinalizer is on the Workloads that Kueue's own integration made. This handler adds no finalizer, so that no
// deletion hangs while it is down.
const inUseFinalizer = "kueue.x-k8s.io/resource-in-use"

func (w *workload) hasKueueFinalizer() bool { return slices.Contains(w.Finalizers, inUseFinalizer) }

func (h *handler) dropFinalizer(w *workload) *step {
	return &step{"DropFinalizer", func(ctx context.Context) error { return h.client.RemoveFinalizer(ctx, workloadKind, w, inUseFinalizer) }}
}

// release completes an eviction by clearing the admission, which frees the quota.
func (h *handler) release(w *workload) *step {
	evicted := meta.FindStatusCondition(w.Status.Conditions, conditionEvicted)
	// After any other eviction, Kueue sets Requeued itself when its backoff ends or the queue resumes.
	requeued := metav1.ConditionFalse
	if evicted.Reason == "Preempted" || evicted.Reason == "NodeFailures" {
		requeued = metav1.ConditionTrue
	}
	status := w.statusWith(conditionQuotaReserved, metav1.ConditionFalse, "Pending", evicted.Message)
	status.set(conditionAdmitted, metav1.ConditionFalse, "NoReservation", "The quota was released after an eviction")
	status.set(conditionRequeued, requeued, evicted.Reason, evicted.Message)
	if meta.FindStatusCondition(w.Status.Conditions, conditionPodsReady) != nil {
		status.set(conditionPodsReady, metav1.ConditionFalse, "WaitForStart", "The job was stopped")
	}
	status.Admission = json.RawMessage("null")
	if admitted := meta.FindStatusCondition(w.Status.Conditions, conditionAdmitted); w.is(conditionAdmitted) {
		status.PastSeconds = w.Status.PastSeconds + max(0, int64(time.Since(admitted.LastTransitionTime.Time).Seconds()))
	}
	return h.patchWorkload("ReleaseQuota", w, workloadPatch{Status: status})
}

// reportReadiness copies the result of the ready rule to the PodsReady condition, or returns nil if they agree. Kueue
// treats a missing condition as WaitForStart, and chooses its timeout by the reason.
func (h *handler) reportReadiness(j *job, w *workload) *step {
	if j.kind.ready == nil || j.ready == w.is(conditionPodsReady) {
		return nil
	}
	const recovering = "WaitForRecovery"
	status := w.statusWith(conditionPodsReady, metav1.ConditionTrue, "Started", "The job's pods are ready")
	if before := meta.FindStatusCondition(w.Status.Conditions, conditionPodsReady); !j.ready {
		status.set(conditionPodsReady, metav1.ConditionFalse, recovering, "The job's pods are no longer all ready")
	} else if before != nil && before.Reason == recovering {
		status.set(conditionPodsReady, metav1.ConditionTrue, "Recovered", "The job's pods are ready again")
	}
	return h.patchWorkload("ReportReadiness", w, workloadPatch{Status: status})
}

// finish marks the Workload as finished, which frees its quota.
func (h *handler) finish(w *workload, reason, message string) *step {
	return h.patchWorkload("FinishWorkload", w, workloadPatch{Status: w.statusWith(conditionFinished, metav1.ConditionTrue, reason, message)})
}

// workloadPatch is a merge patch.
type workloadPatch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Status   *statusPatch      `json:"status,omitempty"`
}

type statusPatch struct {
	Conditions  []metav1.Condition `json:"conditions"`
	Admission   json.RawMessage    `json:"admission,omitempty"`
	PastSeconds int64              `json:"accumulatedPastExecutionTimeSeconds,omitempty"`
	generation  int64
}

// statusWith starts a patch that sets one condition and keeps the others.
func (w *workload) statusWith(condition string, status metav1.ConditionStatus, reason, message string) *statusPatch {
	p := &statusPatch{Conditions: slices.Clone(w.Status.Conditions), generation: w.Generation}
	p.set(condition, status, reason, message)
	return p
}

func (p *statusPatch) set(condition string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&p.Conditions, metav1.Condition{
		Type: condition, Status: status, Reason: reason, Message: message, ObservedGeneration: p.generation,
	})
}

// patchWorkload returns a step that fails with a conflict if the Workload has changed since it was read.
func (h *handler) patchWorkload(action string, w *workload, patch workloadPatch) *step {
	patch.Metadata.ResourceVersion = w.ResourceVersion
	var opts engine.WriteOptions
	if patch.Status != nil {
		// Each preemption releases quota in the same way, and the preemptor waits for that.
		opts.Subresource, opts.Urgent = "status", patch.Status.Admission != nil
	}
	return &step{action, func(ctx context.Context) error {
		// The deletion of a Workload triggers another reconcile.
		return engine.IgnoreNotFound(h.client.Patch(ctx, w.ref(), types.MergePatchType, patch, opts))
	}}
}
