package hookcmd

import (
	"cmp"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var metacontrollerAPI = schema.GroupVersion{Group: "metacontroller.k8s.io", Version: "v1alpha1"}

const (
	compositeKind = "CompositeController"
	decoratorKind = "DecoratorController"
)

// The types below hold only the fields of Metacontroller's API that a spec can express. Strict decoding names the others.

type compositeSpec struct {
	commonSpec       `json:",inline"`
	ParentResource   parentRule  `json:"parentResource"`
	ChildResources   []childRule `json:"childResources"`
	GenerateSelector bool        `json:"generateSelector"`
}

type decoratorSpec struct {
	commonSpec  `json:",inline"`
	Resources   []decoratedRule `json:"resources"`
	Attachments []childRule     `json:"attachments"`
}

type commonSpec struct {
	ResyncPeriodSeconds int32 `json:"resyncPeriodSeconds"`
	Hooks               struct {
		Sync      *hook `json:"sync"`
		Finalize  *hook `json:"finalize"`
		Customize *hook `json:"customize"`
	} `json:"hooks"`
}

type resourceRule struct {
	APIVersion string `json:"apiVersion"`
	Resource   string `json:"resource"`
}

type parentRule struct {
	resourceRule  `json:",inline"`
	LabelSelector metav1.LabelSelector `json:"labelSelector"`
}

type decoratedRule struct {
	parentRule         `json:",inline"`
	AnnotationSelector struct {
		MatchAnnotations map[string]string                 `json:"matchAnnotations"`
		MatchExpressions []metav1.LabelSelectorRequirement `json:"matchExpressions"`
	} `json:"annotationSelector"`
}

type childRule struct {
	resourceRule   `json:",inline"`
	UpdateStrategy struct {
		Method       string       `json:"method"`
		StatusChecks statusChecks `json:"statusChecks"`
	} `json:"updateStrategy"`
}

// statusChecks is the same in a controller and in a spec.
type statusChecks struct {
	Conditions []struct {
		Type   string `json:"type" yaml:"type"`
		Status string `json:"status" yaml:"status,omitempty"`
		Reason string `json:"reason" yaml:"reason,omitempty"`
	} `json:"conditions" yaml:"conditions,omitempty"`
}

type hook struct {
	Version string `json:"version"`
	Webhook struct {
		URL     string          `json:"url"`
		Timeout metav1.Duration `json:"timeout"`
		Path    string          `json:"path"`
		Service struct {
			Name      string `json:"name"`
			Namespace string `json:"namespace"`
			Port      int32  `json:"port"`
			Protocol  string `json:"protocol"`
		} `json:"service"`
	} `json:"webhook"`
}

// url returns the address that Metacontroller calls.
func (h *hook) url() (string, error) {
	w := h.Webhook
	switch {
	case w.URL != "":
		return w.URL, nil
	case w.Service.Name == "" || w.Service.Namespace == "":
		return "", errors.New("webhook needs a url, or a service with a name and a namespace")
	}
	return fmt.Sprintf("%s://%s.%s:%d%s", cmp.Or(w.Service.Protocol, "http"), w.Service.Name, w.Service.Namespace, cmp.Or(w.Service.Port, 80), w.Path), nil
}

const connectionAdvice = "mount the credentials, and set caFile, certFile and keyFile, or bearerTokenFile"

// advice says what to do about each known field that a spec cannot express.
var advice = map[string]string{
	"revisionHistory":        "every change to a rolling child is rolled out, and a deleted child comes back in the new version",
	"ignoreStatusChanges":    "the hook is called for changes of status too, unless the watch gets a when rule",
	"etag":                   "the hook is always asked for a whole reply",
	"responseUnMarshallMode": "unknown fields in a sync or finalize reply are ignored",
	"caBundle":               "mount the certificates, and set caFile",
	"clientTLS":              "mount the Secret, and set certFile and keyFile",
	"authorization":          "mount the Secret, and set bearerTokenFile; only the Bearer scheme is supported",
	"basicAuth":              "use a bearer token or a client certificate",
	"endpointConfigs":        connectionAdvice,
	"connections":            connectionAdvice,
}
