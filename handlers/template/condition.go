package template

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
)

// The reasons of the ready condition, beside those of the Events.
const (
	reasonChildNotReady = "ChildNotReady"
	reasonReconciled    = "Reconciled"
)

// readiness sums up a pass that has ended with err.
func (r *reconciler) readiness(err error) (status metav1.ConditionStatus, reason, message string) {
	waits := slices.Concat(r.latest.waits, r.latest.unhealthy)
	switch mistakes := describe(waits, missing); {
	case errors.As(err, &limitError{}):
		return metav1.ConditionFalse, reasonTemplateFailed, err.Error()
	case err != nil:
		return metav1.ConditionFalse, reasonSyncFailed, err.Error()
	case mistakes != "":
		return metav1.ConditionFalse, reasonTemplateFailed, mistakes
	case len(waits) > 0:
		// The others only wait for the children that are not healthy.
		return metav1.ConditionFalse, reasonChildNotReady, cmp.Or(describe(r.latest.unhealthy, notReady), describe(waits, notReady))
	case len(r.outcome.Waiting) > 0:
		return metav1.ConditionFalse, reasonChildNotReady, "waiting for " + r.outcome.Waiting[0]
	case !r.rollout.Done():
		return metav1.ConditionFalse, reasonChildNotReady, r.rollout.Message
	}
	return metav1.ConditionTrue, reasonReconciled, "Every child is up to date and ready"
}

// setReadyCondition sets the condition in status, which is about to be written to object.
func (r *reconciler) setReadyCondition(status map[string]any, object *unstructured.Unstructured, resource engine.Resource, passErr error, now time.Time) {
	ready, reason, message := r.readiness(passErr)
	stamp := func(generation int64) {
		condition := map[string]any{"type": r.readyCondition, "status": string(ready), "reason": reason, "message": fmt.Sprintf("%.1000s", message)}
		if generation > 0 {
			condition["observedGeneration"] = generation
			// kstatus looks for the generation here. On a built-in kind the field belongs to that kind's own controller.
			if !kinds.IsBuiltInGroup(resource.Kind.Group) {
				status["observedGeneration"] = generation
			}
		}
		conditions, _ := status["conditions"].([]any)
		status["conditions"] = setCondition(conditions, r.readyCondition, condition, now)
	}
	stamp(object.GetGeneration())
	if !resource.HasStatus && !reflect.DeepEqual(status, object.Object["status"]) {
		stamp(object.GetGeneration() + 1) // Without a status subresource, this write itself increments the generation.
	}
}

// statusOf returns a copy of an object's status.
func statusOf(object map[string]any) map[string]any {
	if have, ok := object["status"].(map[string]any); ok {
		return runtime.DeepCopyJSON(have)
	}
	return map[string]any{}
}

func (r *reconciler) hasReadyCondition() bool {
	conditions, _ := statusOf(r.parent.Object.Object)["conditions"].([]any)
	return indexOfCondition(conditions, r.readyCondition) >= 0
}
