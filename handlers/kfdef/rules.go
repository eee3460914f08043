package kfdef

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/kfdef/internal/build"
)

// rulesAnnotation lets a user choose the build rules: "kfctl" or "legacy".
const rulesAnnotation = "kfdef.watchwright.dev/build-rules"

// kfctlRulesRecord is stored with a KfDef's first status, before anything is installed. A KfDef that is installed and
// lacks it was installed under the legacy rules, and kfctl's rules could move its objects to another namespace.
//
// It is a condition because that survives kubectl replace, and every KfDef CRD keeps conditions.
var kfctlRulesRecord = metav1.Condition{Type: "LegacyBuildRules", Status: metav1.ConditionFalse, Reason: "KfctlRules"}

// chooseRules returns the build rules that a KfDef should have. last is its latest build in this process, if any.
func chooseRules(p *children.Parent, last *rendering) (build.Rules, error) {
	switch choice := p.Object.GetAnnotations()[rulesAnnotation]; {
	case choice == "kfctl":
		return build.Kfctl, nil
	case choice == "legacy":
		return build.Legacy, nil
	case choice != "":
		return 0, fmt.Errorf(`annotation %s must be "kfctl" or "legacy", not %.80q`, rulesAnnotation, choice)
	case recordedRules(p) == build.Kfctl:
		return build.Kfctl, nil
	case last != nil:
		return last.rules, nil // This process has built it before, whatever has since been removed from the KfDef.
	case isInstalled(p):
		return build.Legacy, nil
	}
	return build.Kfctl, nil
}

func recordedRules(p *children.Parent) build.Rules {
	if meta.IsStatusConditionFalse(statusOf(p).Conditions, kfctlRulesRecord.Type) {
		return build.Kfctl
	}
	return build.Legacy
}

// isInstalled also looks at the status, because kubectl replace drops the inventory.
func isInstalled(p *children.Parent) bool {
	for key, inventory := range p.Object.GetAnnotations() {
		// A copy of a KfDef has the original's inventory, which names the original's UID.
		if strings.HasPrefix(key, "inventory.watchwright.dev/") && strings.Contains(inventory, string(p.Object.GetUID())) {
			return true
		}
	}
	return slices.ContainsFunc(statusOf(p).Conditions, func(c metav1.Condition) bool {
		return c.Reason == reasonApplied || c.Reason == reasonApplyFailed
	})
}

// reportStart sets the Progressing condition, and records the rules in the same write.
func reportStart(ctx context.Context, p *children.Parent, rules build.Rules) error {
	conditions := statusOf(p).Conditions
	if rules == build.Kfctl {
		meta.SetStatusCondition(&conditions, kfctlRulesRecord)
	} else {
		meta.RemoveStatusCondition(&conditions, kfctlRulesRecord.Type)
	}
	if err := writeConditions(ctx, p, conditions, progressing, reasonApplying, "Building and applying the applications"); err != nil {
		return err
	}
	if recordedRules(p) != rules && p.Object.GetAnnotations()[rulesAnnotation] == "" {
		return fail(ctx, p, reasonBuildFailed, fmt.Errorf("the KfDef CRD drops status.conditions, so the build rules cannot be recorded; "+
			"add that field to the CRD, or annotate the KfDef with %s: kfctl", rulesAnnotation))
	}
	return nil
}
