package kfdef

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/handlers/children"
)

// The condition types. Exactly one of them is true.
const (
	available   = "Available"
	progressing = "Progressing"
	degraded    = "Degraded"
)

const (
	reasonApplied      = "Applied"
	reasonApplying     = "Applying"
	reasonRemoving     = "Removing"
	reasonNotAllowed   = "NamespaceNotAllowed"
	reasonMoveHeld     = "MoveHeld"
	reasonBuildFailed  = "BuildFailed"
	reasonApplyFailed  = "ApplyFailed"
	reasonRemoveFailed = "RemoveFailed"
)

const (
	maxMessageBytes = 4096
	reportTimeout   = 10 * time.Second
)

type status struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions"`
}

// statusOf treats a malformed status as empty, so that the next report replaces it.
func statusOf(p *children.Parent) status {
	var s status
	stored, _ := p.Object.Object["status"].(map[string]any)
	if runtime.DefaultUnstructuredConverter.FromUnstructured(stored, &s) != nil {
		return status{}
	}
	return s
}

// isNewGeneration reports whether the status is for an earlier spec. Another project's CRD may prune observedGeneration.
func isNewGeneration(p *children.Parent) bool {
	s := statusOf(p)
	return len(s.Conditions) == 0 || s.ObservedGeneration != 0 && s.ObservedGeneration != p.Object.GetGeneration()
}

// report makes one condition true and the others false.
func report(ctx context.Context, p *children.Parent, state, reason, message string) error {
	if len(message) > maxMessageBytes {
		message = strings.ToValidUTF8(message[:maxMessageBytes], "")
	}
	states := []string{available, progressing, degraded}
	s := status{Conditions: slices.DeleteFunc(statusOf(p).Conditions, func(c metav1.Condition) bool { return !slices.Contains(states, c.Type) })}
	for _, name := range states {
		condition := metav1.Condition{Type: name, Status: metav1.ConditionFalse, Reason: reason}
		if name == state {
			condition.Status, condition.Message = metav1.ConditionTrue, message
		}
		meta.SetStatusCondition(&s.Conditions, condition)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&s)
	if err != nil {
		return err
	}
	return p.SetStatus(ctx, fields)
}
