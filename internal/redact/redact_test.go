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
