package childrentest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Check returns an error unless an object is as it should be.
type Check func(*unstructured.Unstructured) error

// Has checks a field as it prints. An absent one is "<nil>".
func Has(want string, path ...string) Check {
	return func(obj *unstructured.Unstructured) error {
		if got, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...); fmt.Sprint(got) != want {
			return fmt.Errorf("%v is %v, want %s", path, got, want)
		}
		return nil
	}
}

// Replaces checks that the object is not the old one.
func Replaces(old *unstructured.Unstructured) Check {
	return func(obj *unstructured.Unstructured) error {
		if obj.GetUID() == old.GetUID() {
			return errors.New("it is still the same object")
		}
		return nil
	}
}

// UpToDate checks status.observedGeneration.
func UpToDate(obj *unstructured.Unstructured) error {
	return Has(fmt.Sprint(obj.GetGeneration()), "status", "observedGeneration")(obj)
}

// Checks of an object's metadata.
var (
	NoOwner     = Has("<nil>", "metadata", "ownerReferences")
	NoFinalizer = Has("<nil>", "metadata", "finalizers")
)

// Equal returns an error unless got is want.
func Equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// WantText fails unless the text contains each part.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// Runs checks the image of a Pod's first container.
func Runs(image string) Check {
	return func(pod *unstructured.Unstructured) error {
		containers, _, _ := unstructured.NestedSlice(pod.Object, "spec", "containers")
		return Equal("image", fmt.Sprint(containers[0].(map[string]any)["image"]), image)
	}
}

// Updated checks the Updated condition, as "status reason: message".
func Updated(want string) Check {
	return func(obj *unstructured.Unstructured) error {
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		var got []string
		for _, item := range conditions {
			if c := item.(map[string]any); c["type"] == "Updated" {
				got = append(got, fmt.Sprint(c["status"], " ", c["reason"], ": ", c["message"]))
			}
		}
		return Equal("the Updated condition", strings.Join(got, "; "), want)
	}
}

// RolledOut checks that a rollout is over.
var RolledOut = Updated("True OnLatestRevision: no child is outdated")
