package rbac

import (
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DefaultNamespace is where the shipped manifests run the process.
const DefaultNamespace = "watchwright-system"

// Account is the service account that the roles are bound to.
type Account struct {
	Namespace, Name string
}

// roleName is the name of each of the account's roles and bindings. Accounts in two namespaces can have one name, so
// it also holds the namespace, unless that is the default one.
func (a Account) roleName() string {
	if a.Namespace == DefaultNamespace {
		return a.Name
	}
	return a.Name + ":" + a.Namespace
}

// Roles returns a role and a binding for each namespace among grants, which must be in the order of [Grants].
// Permissions in all namespaces become a ClusterRole and a ClusterRoleBinding.
func Roles(grants []Grant, account Account) (objects []any) {
	byNamespace := map[string][]Grant{}
	for _, g := range grants {
		byNamespace[g.Namespace] = append(byNamespace[g.Namespace], g)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		kind := "Role"
		if namespace == "" {
			kind = "ClusterRole"
		}
		version, meta := rbacv1.SchemeGroupVersion.String(), metav1.ObjectMeta{Namespace: namespace, Name: account.roleName()}
		// A ClusterRole and its binding have the same fields as the namespaced kinds, so one Go type serves both.
		objects = append(objects, rbacv1.Role{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}, ObjectMeta: meta, Rules: rules(byNamespace[namespace]),
		}, rbacv1.RoleBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "Binding"}, ObjectMeta: meta,
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name}},
		})
	}
	return objects
}

// rules writes one rule for each resource, which keeps diffs readable. Named objects with the same verbs share a rule.
func rules(grants []Grant) (all []rbacv1.PolicyRule) {
	var verbs []string
	for i, g := range grants {
		verbs = append(verbs, g.Verb)
		if next := i + 1; next < len(grants) && grants[next].Group == g.Group && grants[next].Resource == g.Resource && grants[next].Name == g.Name {
			continue
		}
		rule := slices.IndexFunc(all, func(r rbacv1.PolicyRule) bool {
			return r.ResourceNames != nil && r.APIGroups[0] == g.Group && r.Resources[0] == g.Resource && slices.Equal(r.Verbs, verbs)
		})
		if rule < 0 {
			rule, all = len(all), append(all, rbacv1.PolicyRule{APIGroups: []string{g.Group}, Resources: []string{g.Resource}, Verbs: verbs})
		}
		if g.Name != "" {
			all[rule].ResourceNames = append(all[rule].ResourceNames, g.Name)
		}
		verbs = nil
	}
	return all
}
