package hook

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

const (
	composite = "composite"
	decorator = "decorator"

	// The versions of Metacontroller's protocol.
	v1 = "v1"
	v2 = "v2"

	// anyNamespace in relatedNamespaces allows every namespace.
	anyNamespace = "*"
)

type config struct {
	URL          string `json:"url"`
	FinalizeURL  string `json:"finalizeURL"`
	CustomizeURL string `json:"customizeURL"`
	Mode         string `json:"mode"`
	TakeOver     string `json:"takeOver"`

	Version          string `json:"version"`
	FinalizeVersion  string `json:"finalizeVersion"`
	CustomizeVersion string `json:"customizeVersion"`

	Children         []childRule `json:"children"`
	GenerateSelector bool        `json:"generateSelector"`
	// Related is used only by Permissions, which cannot know in advance what a customize hook will ask for.
	Related []kindRule `json:"related"`
	// RelatedNamespaces are those in which a namespaced parent may have related objects, besides its own.
	RelatedNamespaces []string `json:"relatedNamespaces"`
	AllowSecrets      bool     `json:"allowSecrets"`

	Timeout         string `json:"timeout"`
	BearerTokenFile string `json:"bearerTokenFile"`
	CAFile          string `json:"caFile"`
	CertFile        string `json:"certFile"`
	KeyFile         string `json:"keyFile"`

	timeout    time.Duration
	childKinds []schema.GroupVersionKind
	policies   map[schema.GroupKind]rollout.Policy
	// rolling is set if some kind has a rolling strategy.
	rolling bool
	// seesSecrets is set if the hook can be sent a Secret, even if only its own child.
	seesSecrets bool
}

type kindRule struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

type childRule struct {
	kindRule       `json:",inline"`
	rollout.Policy `json:",inline"`
}

func (r kindRule) gvk() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(r.APIVersion, r.Kind)
}

func (r kindRule) check() error {
	if kind := r.gvk(); kind.Version == "" || kind.Kind == "" || kind.Kind == "*" {
		return errors.New("needs an apiVersion, such as v1 or apps/v1, and a kind by its name")
	}
	return nil
}

// complete fills in the defaults and returns every problem.
func (c *config) complete(parents []schema.GroupVersionKind) error {
	var problems []error
	note := func(field string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("config.%s: %w", field, err))
		}
	}
	if c.URL == "" {
		note("url", errors.New("is required"))
	}
	note("url", checkURL(c.URL))
	note("finalizeURL", checkURL(c.FinalizeURL))
	note("customizeURL", checkURL(c.CustomizeURL))
	if c.Mode != composite && c.Mode != decorator {
		note("mode", fmt.Errorf("%q is neither composite nor decorator", c.Mode))
	}
	if c.TakeOver != "" && len(validation.IsDNS1123Subdomain(c.TakeOver)) > 0 {
		note("takeOver", fmt.Errorf("%q is not the metadata.name of a CompositeController or a DecoratorController", c.TakeOver))
	}
	note("version", completeVersion(&c.Version, v1))
	note("finalizeVersion", completeVersion(&c.FinalizeVersion, c.Version))
	note("customizeVersion", completeVersion(&c.CustomizeVersion, c.Version))
	if (c.CertFile == "") != (c.KeyFile == "") {
		note("certFile", errors.New("a client certificate needs both certFile and keyFile"))
	}
	for i, namespace := range c.RelatedNamespaces {
		if namespace != anyNamespace && len(validation.IsDNS1123Label(namespace)) > 0 {
			note(fmt.Sprintf("relatedNamespaces[%d]", i), fmt.Errorf(`%q is neither a namespace's name nor "*"`, namespace))
		}
	}
	c.timeout = 10 * time.Second
	if c.Timeout != "" {
		var err error
		if c.timeout, err = time.ParseDuration(c.Timeout); err != nil || c.timeout <= 0 {
			note("timeout", fmt.Errorf("%q is not a positive duration, such as 10s", c.Timeout))
		}
	}
	c.policies = map[schema.GroupKind]rollout.Policy{}
	for i, rule := range c.Children {
		note(fmt.Sprintf("children[%d]", i), c.declare(rule))
	}
	c.seesSecrets = c.AllowSecrets || slices.Contains(c.childKinds, wellknown.Secret)
	needsSecrets := func(field string, kind schema.GroupVersionKind) {
		if kind.GroupKind() == wellknown.Secret.GroupKind() && !c.AllowSecrets {
			note(field, errors.New("Secrets would be sent to the hook; set allowSecrets to permit that")) //nolint:staticcheck // A kind's name.
		}
	}
	for i, rule := range c.Related {
		note(fmt.Sprintf("related[%d]", i), rule.check())
		needsSecrets(fmt.Sprintf("related[%d]", i), rule.gvk())
	}
	for _, kind := range parents {
		needsSecrets("allowSecrets", kind)
	}
	return errors.Join(problems...)
}

func completeVersion(version *string, byDefault string) error {
	switch *version {
	case "":
		*version = byDefault
	case v1, v2:
	default:
		return fmt.Errorf("%q is neither v1 nor v2", *version)
	}
	return nil
}

// allowsNamespace reports whether a parent may have related objects in a namespace, or in all if namespace is empty.
func (c *config) allowsNamespace(parentNamespace, namespace string) bool {
	return parentNamespace == "" || namespace == parentNamespace ||
		slices.Contains(c.RelatedNamespaces, namespace) || slices.Contains(c.RelatedNamespaces, anyNamespace)
}

func (c *config) prunePolicy(child engine.Key, _ string) children.PrunePolicy {
	return c.policies[schema.GroupKind{Group: child.Group, Kind: child.Kind}].Prune
}

func (c *config) declare(rule childRule) error {
	if err := rule.check(); err != nil {
		return err
	}
	kind := rule.gvk()
	if _, twice := c.policies[kind.GroupKind()]; twice {
		return fmt.Errorf("%s is declared twice", rule.Kind)
	}
	rule.UpdateStrategy = cmp.Or(rule.UpdateStrategy, children.OnDelete)
	c.childKinds, c.policies[kind.GroupKind()], c.rolling = append(c.childKinds, kind), rule.Policy, c.rolling || rule.Rolling()
	return rule.Validate(kind.GroupKind())
}

// checkURL never quotes the address, which may hold a credential.
func checkURL(address string) error {
	if address == "" {
		return nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return errors.New("must be an http:// or https:// URL")
	}
	if u.User != nil {
		return errors.New("must not hold a user or a password; use bearerTokenFile")
	}
	return nil
}
