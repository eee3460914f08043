package suggest

import "testing"

func TestHint(t *testing.T) {
	known := []string{"name", "namespaces", "labelSelector", "kind"}
	for word, want := range map[string]string{
		"knid":           `did you mean "kind"?`,
		"namespace":      `did you mean "namespaces"?`,
		"LABEL_SELECTOR": `did you mean "labelSelector"?`,
		"colour":         "expected one of: kind, labelSelector, name, namespaces",
		"":               "expected one of: kind, labelSelector, name, namespaces",
	} {
		if got := Hint(word, known); got != want {
			t.Errorf("Hint(%q) = %s, want %s", word, got, want)
		}
	}
}
