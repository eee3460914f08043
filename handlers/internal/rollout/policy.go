package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

const (
	rollingInPlace  children.UpdateStrategy = "RollingInPlace"
	rollingRecreate children.UpdateStrategy = "RollingRecreate"
)

// Policy is the part of a handler's config that says how children are updated and pruned.
type Policy struct {
	UpdateStrategy children.UpdateStrategy `json:"updateStrategy"`
	Prune          children.PrunePolicy    `json:"prune"`
	StatusChecks   struct {
		Conditions []Condition `json:"conditions"`
	} `json:"statusChecks"`
}

// Condition is a status condition. As a check, an empty status or reason matches any.
type Condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	Reason string `json:"reason"`
}

// Validate checks the policy for children of a kind.
func (p Policy) Validate(kind schema.GroupKind) error {
	switch method := p.Method(); {
	case method != children.OnDelete && method != children.InPlace && method != children.Recreate && method != children.CreateOnce:
		return fmt.Errorf("updateStrategy %q is not OnDelete, InPlace, Recreate, RollingInPlace, RollingRecreate or CreateOnce", p.UpdateStrategy)
	case method == children.Recreate && wellknown.IsNamespaceOrCRD(kind):
		return fmt.Errorf("updateStrategy %s would delete everything in a %s", p.UpdateStrategy, kind.Kind)
	case p.Prune != "" && p.Prune != children.PruneDelete && p.Prune != children.PruneAtOnce:
		return fmt.Errorf("prune can only be Delete or AtOnce, not %q", p.Prune)
	case len(p.StatusChecks.Conditions) > 0 && !p.Rolling():
		return errors.New("statusChecks needs the updateStrategy RollingInPlace or RollingRecreate")
	case slices.ContainsFunc(p.StatusChecks.Conditions, func(c Condition) bool { return c.Type == "" }):
		return errors.New("each of statusChecks.conditions needs a type")
	}
	return nil
}

// Rolling reports whether children are updated one at a time.
func (p Policy) Rolling() bool { return p.Method() != p.UpdateStrategy }

// Method returns how a child is updated when its turn comes.
func (p Policy) Method() children.UpdateStrategy {
	switch p.UpdateStrategy {
	case rollingInPlace:
		return children.InPlace
	case rollingRecreate:
		return children.Recreate
	}
	return p.UpdateStrategy
}

// unhealthy says why a child pauses a rollout, or returns "" if it does not.
func (p Policy) unhealthy(live *unstructured.Unstructured) string {
	if live == nil {
		return "does not exist yet"
	}
	if live.GetDeletionTimestamp() != nil {
		return "is terminating"
	}
	// After an update in place, the conditions describe the old spec until the child's controller catches up.
	observed, _, _ := unstructured.NestedInt64(live.Object, "status", "observedGeneration")
	if p.UpdateStrategy == rollingInPlace && observed > 0 && observed < live.GetGeneration() {
		return "has a status from before its last update"
	}
	for _, want := range p.StatusChecks.Conditions {
		switch have, found := findCondition(live, want.Type); {
		case !found:
			return fmt.Sprintf("has no %s condition", want.Type)
		case have.Status != cmp.Or(want.Status, have.Status):
			return fmt.Sprintf("has %s=%.100s, not %s", want.Type, have.Status, want.Status)
		case have.Reason != cmp.Or(want.Reason, have.Reason):
			return fmt.Sprintf("has %s with the reason %.100q, not %q", want.Type, have.Reason, want.Reason)
		}
	}
	return ""
}

func findCondition(obj *unstructured.Unstructured, conditionType string) (Condition, bool) {
	list, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	for _, item := range list {
		var c Condition
		fields, _ := item.(map[string]any)
		if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &c) == nil && c.Type == conditionType {
			return c, true
		}
	}
	return Condition{}, false
}
