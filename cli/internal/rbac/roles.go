package rbac

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Account is the service account that is given the roles. They and their bindings take its name.
type Account struct {
	Namespace, Name string
}

// Roles returns a role and a binding for each namespace among rights, which must be in the order of [Rights].
// Those for all namespaces are a ClusterRole and a ClusterRoleBinding.
func Roles(rights []Right, account Account) (objects []any) {
	for len(rights) > 0 {
		namespace := rights[0].Namespace
		var here []Right
		here, rights = cut(rights, func(r Right) bool { return r.Namespace == namespace })
		kind := "Role"
		if namespace == "" {
			kind = "ClusterRole"
		}
		version, meta := rbacv1.SchemeGroupVersion.String(), metav1.ObjectMeta{Namespace: namespace, Name: account.Name}
		// The cluster-wide kinds are written just as the namespaced ones are.
		objects = append(objects, rbacv1.Role{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}, ObjectMeta: meta, Rules: rules(here),
		}, rbacv1.RoleBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "Binding"}, ObjectMeta: meta,
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: account.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name}},
		})
	}
	return objects
}

// rules gives each resource its own rule, which keeps a diff readable. Names with the same verbs share one.
func rules(rights []Right) (all []rbacv1.PolicyRule) {
	for len(rights) > 0 {
		first := rights[0]
		var same []Right
		same, rights = cut(rights, func(r Right) bool { r.Verb = first.Verb; return r == first })
		rule := rbacv1.PolicyRule{APIGroups: []string{first.Group}, Resources: []string{first.Resource}}
		for _, r := range same {
			rule.Verbs = append(rule.Verbs, r.Verb)
		}
		if first.Name == "" {
			all = append(all, rule)
			continue
		}
		i := slices.IndexFunc(all, func(other rbacv1.PolicyRule) bool {
			return other.ResourceNames != nil && other.APIGroups[0] == first.Group && other.Resources[0] == first.Resource &&
				slices.Equal(other.Verbs, rule.Verbs)
		})
		if i < 0 {
			i, all = len(all), append(all, rule)
		}
		all[i].ResourceNames = append(all[i].ResourceNames, first.Name)
	}
	return all
}

// cut splits off the leading rights that match.
func cut(rights []Right, match func(Right) bool) (leading, rest []Right) {
	n := 0
	for n < len(rights) && match(rights[n]) {
		n++
	}
	return rights[:n], rights[n:]
}
