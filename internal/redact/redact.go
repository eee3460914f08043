// Package redact keeps the values of Secrets out of the API server's errors and warnings.
package redact

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// admissionDenial finds the webhook or policy that a message names, in kube-apiserver's words.
var admissionDenial = regexp.MustCompile(`admission webhook "[^"]*"|ValidatingAdmissionPolicy '[^']*'`)

// The parts of a field's path that cannot be a key of a map. The paths of built-in kinds put a key in brackets, and those of
// custom kinds put it after a dot like any field.
var (
	beforeKey = regexp.MustCompile(`^([^\[]|\[\d\d?\])*`)
	topField  = regexp.MustCompile(`^(metadata\.)?[^.\[]*`)
)

// withoutKeys cuts a field's path where a key may begin, since a key can come from a Secret too.
func withoutKeys(path, group string) string {
	known := beforeKey.FindString(path)
	if strings.Contains(group, ".") {
		known = topField.FindString(path)
	}
	if known != path {
		known += "…"
	}
	return known
}

// Rejection removes values from the error of a write. The server quotes what it rejects, sometimes the whole object. The
// reason and the names of the invalid fields stay. what names the object, as in "the Secret".
func Rejection(what string, err error) error {
	var api apierrors.APIStatus
	if !errors.As(err, &api) {
		return err
	}
	status := api.Status()
	status = *status.DeepCopy()
	// The server's own 403 quotes nothing, but a webhook or a policy may deny with any code and any words.
	quotesData := slices.Contains([]int32{http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError}, status.Code)
	denier := admissionDenial.FindString(status.Message)
	if !quotesData && denier == "" {
		return err
	}
	var faults []string
	if denier != "" {
		faults = append(faults, "denied by "+denier)
	}
	if status.Details != nil {
		for i, cause := range status.Details.Causes {
			cause.Field, cause.Message = withoutKeys(cause.Field, status.Details.Group), ""
			status.Details.Causes[i], faults = cause, append(faults, fmt.Sprintf("%s: %s", cause.Field, cause.Type))
		}
	}
	status.Message = fmt.Sprintf("the server rejected %s with status %d [%s]; its message is withheld, as it may quote data",
		what, status.Code, strings.Join(faults, ", "))
	return &apierrors.StatusError{ErrStatus: status}
}
