package cluster

import (
	"context"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// User is a service account's way in.
type User struct {
	// Name is the one that the server knows: system:serviceaccount:NAMESPACE:NAME.
	Name       string
	Config     *rest.Config
	Kubeconfig string

	cluster *Cluster
}

// NewUser returns a new user who has only these RBAC permissions, in every namespace, and discovery.
func (c *Cluster) NewUser(ctx context.Context, rules ...rbacv1.PolicyRule) (*User, error) {
	account, err := c.Kube.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(ctx,
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{GenerateName: "user-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	user, err := c.ServiceAccount(ctx, account.Namespace, account.Name)
	if err != nil {
		return nil, err
	}
	return user, user.Grant(ctx, "", rules...)
}

// ServiceAccount returns the user of an account that exists, such as one from deploy/.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (*User, error) {
	token, err := c.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	user := &User{Name: "system:serviceaccount:" + namespace + ":" + name, Config: rest.CopyConfig(c.Config), cluster: c}
	user.Config.BearerToken = token.Status.Token
	user.Kubeconfig, err = c.WriteKubeconfig(user.Config)
	return user, err
}

// Grant adds RBAC permissions in one namespace, or everywhere if that is empty. It returns once they are in force.
func (u *User) Grant(ctx context.Context, namespace string, rules ...rbacv1.PolicyRule) error {
	if len(rules) == 0 {
		return nil
	}
	rbac := u.cluster.Kube.RbacV1()
	role, err := rbac.ClusterRoles().Create(ctx,
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "grant-"}, Rules: rules}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	meta := metav1.ObjectMeta{Name: role.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: u.Name}}
	ref := rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}
	if namespace == "" {
		_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}, metav1.CreateOptions{})
	} else {
		_, err = rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	for _, rule := range rules {
		if err := u.waitFor(ctx, namespace, rule); err != nil {
			return err
		}
	}
	return nil
}

// waitFor outlasts the lag of the authorizer's own cache.
func (u *User) waitFor(ctx context.Context, namespace string, rule rbacv1.PolicyRule) error {
	if len(rule.Resources) == 0 {
		return nil
	}
	attributes := &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
	attributes.Resource, attributes.Subresource, _ = strings.Cut(rule.Resources[0], "/")
	if len(rule.ResourceNames) > 0 {
		attributes.Name = rule.ResourceNames[0]
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: u.Name, ResourceAttributes: attributes}}
	return Poll(ctx, Patience, func() error {
		reply, err := u.cluster.Kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err == nil && !reply.Status.Allowed {
			err = fmt.Errorf("%s may not %s %s", u.Name, attributes.Verb, attributes.Resource)
		}
		return err
	})
}

// Rule returns the RBAC rule for some verbs on one resource.
func Rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}
