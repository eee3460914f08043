package apiclient

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// redact removes values from the error of a write to a Secret. The server quotes what it rejects, sometimes the whole
// object. The reason and the names of the invalid fields stay.
func redact(kind schema.GroupVersionKind, err error) error {
	var api apierrors.APIStatus
	if kind.GroupKind() != (schema.GroupKind{Kind: "Secret"}) || !errors.As(err, &api) {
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
	status.Message = fmt.Sprintf("the server rejected the Secret with status %d [%s]; its message is withheld, as it may quote data",
		status.Code, strings.Join(faults, ", "))
	return &apierrors.StatusError{ErrStatus: status}
}
