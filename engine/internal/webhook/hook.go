// Package webhook serves admission webhooks over TLS, with a certificate that it reads from a directory or issues
// itself.
//
// It depends on no watch and no Lease, so it answers on standbys and while watches sync. An error from a hook denies
// the request. A hook that panics or times out fails the call instead, which leaves the decision to the webhook's
// failurePolicy.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Hook is one webhook. Exactly one of Validate and Default is set.
type Hook struct {
	// Configuration is the webhook configuration that lists it, and Name is its name there.
	Configuration, Name string
	Kind                schema.GroupVersionKind
	// Validate returns warnings, and an error to refuse.
	Validate func(context.Context, *admissionv1.AdmissionRequest) ([]string, error)
	// Default returns a JSON patch or nil, or an error to refuse.
	Default func(context.Context, *admissionv1.AdmissionRequest) ([]byte, error)
}

// path is where controller-runtime would serve the hook, so that a configuration written for it fits.
func (h Hook) path() string {
	verb := "/validate-"
	if h.Default != nil {
		verb = "/mutate-"
	}
	return verb + strings.ToLower(strings.ReplaceAll(h.Kind.Group, ".", "-")+"-"+h.Kind.Version+"-"+h.Kind.Kind)
}

func (h Hook) target() Target {
	return Target{Mutating: h.Default != nil, Configuration: h.Configuration, Name: h.Name}
}

// Check reports every reason why these hooks cannot be served together. It needs no cluster.
func Check(hooks []Hook) error {
	var errs []error
	paths, listed := map[string]string{}, map[Target]bool{}
	for _, h := range hooks {
		fail := func(format string, args ...any) {
			errs = append(errs, fmt.Errorf("webhook %q: %s", h.Name, fmt.Sprintf(format, args...)))
		}
		if len(validation.IsFullyQualifiedName(field.NewPath("name"), h.Name)) > 0 {
			fail("the name must be a domain in lower case with at least three parts")
		}
		if len(validation.IsDNS1123Subdomain(h.Configuration)) > 0 {
			fail("%q cannot be the name of its configuration", h.Configuration)
		}
		if (h.Validate == nil) == (h.Default == nil) {
			fail("it must either validate or default")
		}
		if h.Kind.Version == "" || h.Kind.Kind == "" || strings.ContainsAny(h.path()[1:], "/ ") {
			fail("it needs a group, a version and a kind, and has %q", h.Kind)
		} else if other, taken := paths[h.path()]; taken {
			fail("path %s is taken by webhook %q", h.path(), other)
		} else if listed[h.target()] {
			fail("the name is used twice in configuration %s", h.Configuration)
		}
		paths[h.path()], listed[h.target()] = h.Name, true
	}
	return errors.Join(errs...)
}
