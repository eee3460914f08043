package rbac

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
)

func TestRolesHaveLeastPrivilege(t *testing.T) {
	kind := schema.FromAPIVersionAndKind
	get, a := []string{"get"}, []string{"a"}
	grants, guessed, err := Grants(t.Context(), append(LeasePermissions("b", "lock", 2), []engine.Permission{
		{Kind: kind("v1", "Pod"), Verbs: get, ClusterWide: true},
		{Kind: kind("v1", "Pod"), Verbs: []string{"patch", "get"}, Namespaces: a},
		{Kind: kind("v1", "Pod"), Verbs: get, Names: []string{"covered"}, Namespaces: a},
		{Kind: kind("v1", "Node"), Verbs: get, Namespaces: a},
		{Kind: kind("x.io/v1", "Gateway"), Subresource: "status", Verbs: get, Namespaces: a},
		{Kind: kind("x.io/v1", "policies"), Verbs: get, Names: []string{"one"}, Namespaces: a},
		{Kind: kind("x.io/v2", "Policy"), Verbs: []string{"get", "patch"}, Names: []string{"two"}, Namespaces: a},
	}...), nil)
	if err != nil || fmt.Sprint(guessed) != "[Gateway.x.io Policy.x.io policies.x.io]" {
		t.Fatal(guessed, err)
	}
	var got []string
	for _, object := range Roles(grants, Account{Namespace: "home", Name: "me"}) {
		switch o := object.(type) {
		case rbacv1.Role:
			for _, rule := range o.Rules {
				got = append(got, fmt.Sprint(o.Kind, " ", o.Namespace, ": ", rule.Verbs, rule.APIGroups, rule.Resources, rule.ResourceNames))
			}
		case rbacv1.RoleBinding:
			got = append(got, fmt.Sprint(o.Kind, " ", o.Namespace, ": ", o.RoleRef.Kind, " to ", o.Subjects[0].Namespace, "/", o.Subjects[0].Name))
		}
	}
	want := []string{
		"ClusterRole : [get] [] [nodes] []",
		"ClusterRole : [get] [] [pods] []",
		"ClusterRoleBinding : ClusterRole to home/me",
		"Role a: [patch] [] [pods] []",
		"Role a: [get] [x.io] [gateways/status] []",
		"Role a: [get] [x.io] [policies] [one]",
		"Role a: [get patch] [x.io] [policies] [two]",
		"RoleBinding a: Role to home/me",
		"Role b: [create list] [coordination.k8s.io] [leases] []",
		"Role b: [get update] [coordination.k8s.io] [leases] [lock-0-of-2 lock-1-of-2]",
		"RoleBinding b: Role to home/me",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWildcardIsRefused(t *testing.T) {
	all := engine.Permission{Kind: schema.FromAPIVersionAndKind("v1", "Pod"), Verbs: []string{"*"}, ClusterWide: true}
	if grants, _, err := Grants(t.Context(), []engine.Permission{all}, nil); err == nil {
		t.Errorf("got %v", grants)
	}
}
