package engine

import (
	"context"
	"crypto/tls"
	"errors"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Webhook names one admission webhook. It is served at /mutate-GROUP-VERSION-KIND or
// /validate-GROUP-VERSION-KIND, in lower case and with dashes for dots, as controller-runtime does.
type Webhook struct {
	// Configuration is the name of the Mutating- or ValidatingWebhookConfiguration that lists it.
	Configuration string
	// Name is its name in that list.
	Name string
	Kind schema.GroupVersionKind
}

// Validator is a handler that can refuse a write. It is called on every replica, leading or not, and
// before caches have synced. It may read through its client, but not write.
type Validator interface {
	ValidatingWebhooks() []Webhook
	// Validate refuses the request by returning an error. An API status error is passed on as it is.
	Validate(ctx context.Context, req *admissionv1.AdmissionRequest) (warnings []string, err error)
}

// Defaulter is a handler that can change an object as it is written. It is called as a [Validator] is.
type Defaulter interface {
	MutatingWebhooks() []Webhook
	// Default returns a JSON patch for req.Object, or nil to leave it alone.
	Default(ctx context.Context, req *admissionv1.AdmissionRequest) (jsonPatch []byte, err error)
}

// WebhookOptions says where admission is served and where its certificate comes from.
type WebhookOptions struct {
	// BindAddress is host:port. Default: webhooks are not served.
	BindAddress string
	// CertDir holds tls.crt and tls.key, which are reloaded when they change.
	CertDir string
	// Secret, as namespace/name, is where the engine issues and rotates a certificate when there is no
	// CertDir. It then keeps each webhook's caBundle up to date.
	Secret string
	// Hosts are the DNS names and IP addresses that an issued certificate is valid for.
	Hosts []string
}

// WebhookCertificate returns the certificate that the webhooks are served with now, so that another listener
// of the process can share it. It fails if webhooks are off, or the certificate has not been read yet.
func (e *Engine) WebhookCertificate() (*tls.Certificate, error) {
	if e.webhooks == nil {
		return nil, errors.New("webhooks are not served")
	}
	return e.webhooks.Certificate()
}
