package children

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/client-go/applyconfigurations/core/v1"
)

func TestPlanRefusesInvalidChildren(t *testing.T) {
	for want, child := range map[string]Child{
		"needs an apiVersion":     {},
		"does not encode":         {Object: "text"},
		`"Rolling" is not`:        {Object: corev1.Pod("a", "b"), UpdateStrategy: "Rolling"},
		"would delete everything": {Object: corev1.Namespace("a"), UpdateStrategy: Recreate},
	} {
		_, err := (&Parent{}).Plan(t.Context(), []Child{child}, PlanOptions{})
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrInvalid with %q", err, want)
		}
	}
}
