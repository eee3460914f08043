package kfdef

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/handlers/kfdef/internal/repo"
)

type config struct {
	AllowedRepos      []string `json:"allowedRepos"`
	AllowedNamespaces []string `json:"allowedNamespaces"`
	// ServiceAccount is "namespace/name", or a name in each KfDef's own namespace.
	ServiceAccount string               `json:"serviceAccount"`
	MaxArchiveSize *resource.Quantity   `json:"maxArchiveSize"`
	CAFile         string               `json:"caFile"`
	Prune          children.PrunePolicy `json:"prune"`
}

const defaultMaxArchiveSize = 128 << 20

// opener validates the config and returns an Opener for the allowed repos.
func (c *config) opener() (*repo.Opener, error) {
	var problems []error
	note := func(format string, args ...any) { problems = append(problems, fmt.Errorf("config."+format, args...)) }
	if len(c.AllowedRepos) == 0 {
		note("allowedRepos is required: a KfDef installs the contents of its repos with the controller's RBAC permissions")
	}
	var allowed []*url.URL
	for i, prefix := range c.AllowedRepos {
		u, err := repo.Parse(prefix)
		if err != nil {
			note("allowedRepos[%d]: %w", i, err)
		}
		allowed = append(allowed, u)
	}
	if len(c.AllowedNamespaces) == 0 {
		note("allowedNamespaces is required: anyone who can write a KfDef there can use the controller's RBAC permissions")
	}
	for i, namespace := range c.AllowedNamespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			note("allowedNamespaces[%d]: %q is not a namespace's name", i, namespace)
		}
	}
	if namespace, name := c.account("default"); c.ServiceAccount != "" &&
		len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		note("serviceAccount: %q is neither a name nor namespace/name", c.ServiceAccount)
	}
	if c.Prune != "" && c.Prune != children.PruneDelete {
		note("prune can only be Delete, not %q", c.Prune)
	}
	limit := int64(defaultMaxArchiveSize)
	if c.MaxArchiveSize != nil {
		if limit = c.MaxArchiveSize.Value(); limit <= 0 {
			note("maxArchiveSize must be positive")
		}
	}
	return repo.NewOpener(allowed, limit, c.CAFile), errors.Join(problems...)
}

// account returns the service account to impersonate for a KfDef in this namespace.
func (c *config) account(own string) (namespace, name string) {
	if namespace, name, ok := strings.Cut(c.ServiceAccount, "/"); ok {
		return namespace, name
	}
	return own, c.ServiceAccount
}

func (c *config) prunePolicy(child engine.Key, _ string) children.PrunePolicy {
	// Deleting this CRD deletes every Profile, and with it every user's namespace.
	if child == (engine.Ref{Kind: wellknown.CRD, Name: "profiles.kubeflow.org"}).Key() {
		return children.PruneRelease
	}
	return c.Prune
}

func (c *config) allows(namespace string) bool {
	return slices.Contains(c.AllowedNamespaces, namespace)
}
