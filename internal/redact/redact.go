// Package redact keeps the values of Secrets out of the API server's errors.
package redact

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Rejection removes values from the error of a write. The server quotes what it rejects, sometimes the whole object. The
// reason and the names of the invalid fields stay. what names the object, as in "the Secret".
func Rejection(what string, err error) error {
	var api apierrors.APIStatus
	if !errors.As(err, &api) {
		return err
	}
	status := api.Status()
	status = *status.DeepCopy()
	switch status.Code {
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError:
	default:
		return err
	}
	var faults []string
	if status.Details != nil {
		for i, cause := range status.Details.Causes {
			faults = append(faults, fmt.Sprintf("%s: %s", cause.Field, cause.Type))
			status.Details.Causes[i].Message = ""
		}
	}
	status.Message = fmt.Sprintf("the server rejected %s with status %d [%s]; its message is withheld, as it may quote data",
		what, status.Code, strings.Join(faults, ", "))
	return &apierrors.StatusError{ErrStatus: status}
}
