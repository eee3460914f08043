package redact

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestADenialKeepsItsSourceAndLosesItsWords(t *testing.T) {
	for message, kept := range map[string]string{
		`admission webhook "check.example.com" denied the request: hunter2 is weak`:                           "check.example.com",
		`secrets "a" is forbidden: ValidatingAdmissionPolicy 'weak' with binding 'b' denied request: hunter2`: "'weak'",
		`secrets is forbidden: User "u" cannot create resource "secrets"`:                                     "cannot create",
	} {
		err := Rejection("the Secret", &apierrors.StatusError{ErrStatus: metav1.Status{Code: 403, Message: message}})
		if !apierrors.IsForbidden(err) || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), kept) {
			t.Errorf("%s became %v", message, err)
		}
	}
}

func TestAFieldsPathLosesItsKeys(t *testing.T) {
	for _, c := range []struct{ group, path, want string }{
		{"", "data[hunter2]!]", "data…"},
		{"", "data[123456]", "data…"},
		{"apps", "spec.template.spec.containers[0].resources.limits[hunter2]", "spec.template.spec.containers[0].resources.limits…"},
		{"", "spec.ports[1].name", "spec.ports[1].name"},
		{"example.com", "spec.users.hunter2", "spec…"},
		{"example.com", "metadata.labels", "metadata.labels"},
	} {
		details := &metav1.StatusDetails{Group: c.group, Causes: []metav1.StatusCause{{Field: c.path, Type: "Invalid"}}}
		err := Rejection("it", &apierrors.StatusError{ErrStatus: metav1.Status{Code: 422, Details: details}})
		if cause, _ := apierrors.StatusCause(err, "Invalid"); cause.Field != c.want || !strings.Contains(err.Error(), "["+c.want+": Invalid]") {
			t.Errorf("%s became %q in %v", c.path, cause.Field, err)
		}
	}
}
