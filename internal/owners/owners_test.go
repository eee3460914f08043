package owners

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Clusters store these values.
func TestLabelValueIsStable(t *testing.T) {
	for name, want := range map[string]string{
		"job":                   "job",
		strings.Repeat("a", 63): strings.Repeat("a", 63),
		strings.Repeat("a", 64): strings.Repeat("a", 52) + "-ffe054fe7a",
		"system:view":           "system-view-0e3af99db7",
	} {
		if got := LabelValue(name); got != want {
			t.Errorf("LabelValue(%q) = %q, want %q", name, got, want)
		}
	}
}

func FuzzLabelValueIsValid(f *testing.F) {
	for _, seed := range []string{":", "-a", "é", strings.Repeat("a.", 126), strings.Repeat("a", 51) + "." + strings.Repeat("b", 20)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if problems := validation.IsValidLabelValue(LabelValue(name)); len(problems) > 0 {
			t.Errorf("LabelValue(%q) = %q: %v", name, LabelValue(name), problems)
		}
	})
}
