package command

import "testing"

func TestAWhenRuleThatLooksLikeASelectorIsRecognised(t *testing.T) {
	for when, want := range map[string]string{
		`object.metadata.annotations["bind"] == "yes"`:        "annotationSelector",
		`object.metadata.?labels.?app.orValue("") == "web"`:   "labelSelector",
		`object.metadata.labels != oldObject.metadata.labels`: "",
		`object.status.phase == "Failed"`:                     "",
	} {
		if got := selectorFor(when); got != want {
			t.Errorf("%s: got %q, want %q", when, got, want)
		}
	}
}
