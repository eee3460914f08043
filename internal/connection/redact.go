package connection

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/redact"
)

// redactSecret removes values from the error of a write to a Secret.
func redactSecret(kind schema.GroupVersionKind, err error) error {
	if kind.GroupKind() != (schema.GroupKind{Kind: "Secret"}) {
		return err
	}
	return redact.Rejection("the Secret", err)
}
