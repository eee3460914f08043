package engine

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

// Permissions returns the RBAC permissions that a spec's watches and handlers need, and those for issuing the
// webhooks' certificate. Each has ClusterWide or Namespaces set. They may overlap, and do not include the Lease's. It
// needs no cluster.
func (r *Registry) Permissions(spec *watchconfig.Spec, webhooks WebhookOptions) ([]Permission, error) {
	b, err := r.check(spec)
	if err != nil {
		return nil, err
	}
	all := b.permissions(spec)
	if webhooks.BindAddress != "" && webhooks.CertDir == "" {
		all = append(all, certificatePermissions(webhooks.Secret, b.instances)...)
	}
	return all, nil
}

func (b *build) permissions(spec *watchconfig.Spec) (all []Permission) {
	for _, w := range spec.Watches {
		all = append(all, watchPermissions(w)...)
		// These make the wait for an absent kind free of requests, but do not justify a ClusterRole by themselves.
		followsCRDs := w.AllKinds() && !kinds.IsBuiltInGroup(w.GroupVersionKind().Group)
		if (w.Optional || followsCRDs) && len(w.Namespaces) == 0 {
			for _, registry := range cache.APIRegistries {
				all = append(all, Permission{
					Kind: registry, Verbs: []string{"watch"}, ClusterWide: true, OptionalFor: "waiting for an absent kind without polling",
				})
			}
		}
	}
	for _, in := range b.instances {
		all = append(all, in.permissions()...)
	}
	// A team can grant only Roles.
	all = slices.DeleteFunc(all, func(p Permission) bool { return spec.Account() != "" && p.ClusterWide && p.OptionalFor != "" })
	return slices.Concat(all, kindPermissions(spec), witnessPermissions(spec))
}

func watchPermissions(w watchconfig.Watch) []Permission {
	var all []Permission
	need := func(kind schema.GroupVersionKind, verbs ...string) {
		all = append(all, Permission{Kind: kind, Verbs: verbs, Namespaces: w.Namespaces, ClusterWide: len(w.Namespaces) == 0})
	}
	need(w.GroupVersionKind(), "list", "watch")
	if w.NamespaceSelector != "" {
		need(cache.NamespaceKind, "list", "watch")
	}
	if w.Backfill != nil {
		need(w.GroupVersionKind(), "get", "patch")
	}
	// A handler reads the object that its key names, from the server if no cache can answer.
	if len(w.Handlers) > 0 || w.Backfill != nil {
		need(w.Subject(), "get")
		if w.Owner != nil {
			for _, hop := range w.Owner.Through {
				need(hop.GroupVersionKind(), "get")
			}
		}
	}
	return all
}

// permissions returns what the handler declares. By default each applies in the namespaces of the handler's watches.
func (in *instance) permissions() []Permission {
	requirer, ok := in.handler.(Requirer)
	if !ok {
		return nil
	}
	feeding := *in.inputs.watches.Load()
	everywhere := len(feeding) == 0
	var namespaces []string
	for _, w := range feeding {
		everywhere = everywhere || len(w.Namespaces) == 0
		namespaces = append(namespaces, w.Namespaces...)
	}
	slices.Sort(namespaces)
	namespaces = slices.Compact(namespaces)

	all := slices.Clone(requirer.Permissions())
	for i, p := range all {
		switch {
		case p.ClusterWide, len(p.Namespaces) > 0:
		case everywhere:
			all[i].ClusterWide = true
		default:
			all[i].Namespaces = namespaces
		}
	}
	return all
}

func certificatePermissions(secret string, instances []*instance) []Permission {
	keep := []string{"get", "list", "watch", "patch"}
	var all []Permission
	if namespace, name, ok := strings.Cut(secret, "/"); ok {
		kind := schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
		all = append(all,
			Permission{Kind: kind, Verbs: keep, Names: []string{name}, Namespaces: []string{namespace}},
			// RBAC cannot limit a create by name.
			Permission{Kind: kind, Verbs: []string{"create"}, Namespaces: []string{namespace}})
	}
	for _, hook := range hooks(instances...) {
		kind := schema.GroupVersionKind{Group: "admissionregistration.k8s.io", Version: "v1", Kind: "ValidatingWebhookConfiguration"}
		if hook.Default != nil {
			kind.Kind = "MutatingWebhookConfiguration"
		}
		all = append(all, Permission{Kind: kind, Verbs: keep, Names: []string{hook.Configuration}, ClusterWide: true})
	}
	return all
}
