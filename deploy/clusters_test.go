package deploy_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

const fluxSubstitute = "kustomize.toolkit.fluxcd.io/substitute"

var kustomizations = []string{"base", "monitoring", "overlays/beside-trainer", "overlays/shards", "overlays/trainer", "overlays/trainer-status", "overlays/trainer-workloads", "overlays/watch-specs"}

// wantAccess waits until the account watchwright in a namespace may, or may not, do each "VERB RESOURCE [NAMESPACE]".
func wantAccess(t *testing.T, home string, allowed bool, requests ...string) {
	t.Helper()
	for _, request := range requests {
		words := append(strings.Fields(request), "")
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + home + ":watchwright",
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: words[0], Resource: words[1], Namespace: words[2], Group: map[string]string{"leases": "coordination.k8s.io"}[words[1]],
			},
		}}
		cluster.Eventually(t, func() error {
			reply, err := c.Kube.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
			if err == nil && reply.Status.Allowed != allowed {
				err = fmt.Errorf("the account in %s may %s: %t", home, request, !allowed)
			}
			return err
		})
	}
}

func TestRolesForTwoNamespacesDoNotReplaceEachOther(t *testing.T) {
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	shared, homes := c.Namespace(t), []string{c.Namespace(t), c.Namespace(t)}
	spec, err := c.WriteFile("spec-*.yaml", []byte(`{apiVersion: watchwright.dev/v1alpha1, kind: WatchSpec, watches: [
		{name: nodes, apiVersion: v1, kind: Node}, {name: pods, apiVersion: v1, kind: Pod, namespaces: [`+shared+`, `+homes[0]+`]}]}`))
	cluster.Must(t, err)
	for _, home := range homes {
		roles, err := printed(t, binary, "rbac", "--spec", spec, "--leader-elect", "-n", home)
		cluster.Must(t, err)
		for _, o := range roles {
			cluster.Must(t, c.ApplyObjects(t.Context(), "", o))
		}
	}
	wantAccess(t, homes[1], true, "list nodes", "list pods "+shared, "list pods "+homes[0], "create leases "+homes[1])
	wantAccess(t, homes[0], true, "list nodes", "list pods "+shared, "list pods "+homes[0], "create leases "+homes[0])
	wantAccess(t, homes[1], false, "create leases "+homes[0])
}

func TestBaseAndTrainerOverlayShareNoObject(t *testing.T) {
	base := index(build(t, "base"))
	for key := range index(build(t, "overlays/trainer-status")) {
		if base[key] != nil {
			t.Errorf("both have %s", key)
		}
	}
}

// OpenShift's restricted SCC refuses an ID outside the range that it has given the namespace.
func TestPodsNameNoUserOrGroup(t *testing.T) {
	fixed := regexp.MustCompile(`runAsUser|runAsGroup|fsGroup|supplementalGroups|seLinuxOptions`)
	for _, dir := range kustomizations {
		for key, o := range index(build(t, dir)) {
			if field := fixed.FindString(fmt.Sprint(o)); field != "" {
				t.Errorf("%s: %s sets %s", dir, key, field)
			}
		}
	}
}

func TestFluxSubstitutesNothing(t *testing.T) {
	for _, dir := range kustomizations {
		for key, o := range index(build(t, dir)) {
			if (o.GetName() == "watchwright-spec" || strings.Contains(fmt.Sprint(o), "${")) && o.GetAnnotations()[fluxSubstitute] != "disabled" {
				t.Errorf("%s: %s does not opt out", dir, key)
			}
		}
	}
}
