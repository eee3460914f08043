package reconcile

import (
	"cmp"
	"net"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// The status server's defaults are those of Trainer's manifests.
const (
	defaultStatusServerURL     = "https://kubeflow-trainer-controller-manager.kubeflow-system.svc:10443"
	defaultStatusServerAddress = ":10443"
	defaultStatusServerSecret  = "kubeflow-system/kubeflow-trainer-webhook-cert"
)

// config is the handler's entry in the spec.
type config struct {
	api.Options
	leaseConfig

	// TTLSecondsAfterFinished deletes a job this long after it ends. Default: never.
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished"`
	// DiagnoseAfterSeconds is how long a job's Pods may be unready before the handler looks for the cause, and the
	// time between further attempts. Zero turns that off. Default: 20.
	DiagnoseAfterSeconds *int32 `json:"diagnoseAfterSeconds"`

	FeatureGates api.FeatureGates `json:"featureGates"`
	// StatusServerAddress is where the status server listens.
	StatusServerAddress string `json:"statusServerAddress"`
	// StatusServerSecret, as namespace/name, holds its tls.crt, tls.key and ca.crt.
	StatusServerSecret string `json:"statusServerSecret"`
}

func (c config) diagnoseAfter() time.Duration {
	return time.Duration(ptr.Deref(c.DiagnoseAfterSeconds, 20)) * time.Second
}

// renderOptions returns the options for a new job.
func (c config) renderOptions() api.Options {
	options := c.Options
	options.StatusServerURL = ""
	if c.FeatureGates.Status {
		options.StatusServerURL = strings.TrimSuffix(cmp.Or(c.StatusServerURL, defaultStatusServerURL), "/")
	}
	return options
}

func (c config) statusServerAddress() string {
	return cmp.Or(c.StatusServerAddress, defaultStatusServerAddress)
}

func (c config) statusServerSecret() engine.Ref {
	namespace, name, _ := strings.Cut(cmp.Or(c.StatusServerSecret, defaultStatusServerSecret), "/")
	return engine.Ref{Kind: api.SecretKind, Namespace: namespace, Name: name}
}

func (c config) validate() error {
	errs := c.Validate()
	check := func(valid bool, name string, value any, rule string) {
		if !valid {
			errs = append(errs, field.Invalid(field.NewPath(name), value, rule))
		}
	}
	ttl := ptr.Deref(c.TTLSecondsAfterFinished, 0)
	check(ttl >= 0, "ttlSecondsAfterFinished", ttl, "must not be negative")
	check(c.diagnoseAfter() >= 0, "diagnoseAfterSeconds", c.diagnoseAfter().Seconds(), "must not be negative")
	u, err := url.Parse(cmp.Or(c.StatusServerURL, defaultStatusServerURL))
	check(err == nil && u.Scheme == "https" && u.Host != "", "statusServerURL", c.StatusServerURL, "must be an https URL")
	_, _, err = net.SplitHostPort(c.statusServerAddress())
	check(err == nil, "statusServerAddress", c.StatusServerAddress, "must be host:port, and the host may be empty")
	secret := c.statusServerSecret()
	check(len(validation.IsDNS1123Label(secret.Namespace))+len(validation.IsDNS1123Subdomain(secret.Name)) == 0, "statusServerSecret", c.StatusServerSecret, "must be namespace/name")
	return errs.ToAggregate()
}
