package kinds

import (
	"context"
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/fake"
	clienttesting "k8s.io/client-go/testing"
)

// OpenShift serves the kind Template under two resources, and lists the create-only one first.
func TestAKindWithTwoResourcesResolvesToTheOneThatCanBeWatched(t *testing.T) {
	gv := schema.GroupVersion{Group: "template.openshift.io", Version: "v1"}
	resolver := NewResolver(&fake.FakeDiscovery{Fake: &clienttesting.Fake{Resources: []*metav1.APIResourceList{{
		GroupVersion: gv.String(),
		APIResources: []metav1.APIResource{
			{Name: "processedtemplates", Kind: "Template", Verbs: []string{"create"}},
			{Name: "templates", Kind: "Template", Verbs: []string{"create", "get", "list", "watch"}},
		},
	}}}})
	for name, want := range map[string]string{"Template": "templates", "templates": "templates", "processedtemplates": "processedtemplates"} {
		if got, err := resolver.Resolve(t.Context(), gv.WithKind(name)); err != nil || got.Plural != want {
			t.Errorf("%s resolves to %q, %v; want %q", name, got.Plural, err, want)
		}
	}
}

func TestInventedGroupsCostOnlyTheirInventor(t *testing.T) {
	discovery := &fake.FakeDiscovery{Fake: &clienttesting.Fake{}}
	charged := 0
	resolver := NewResolver(discovery).Limited(func(context.Context) error { charged++; return nil })
	for _, kind := range []schema.GroupVersionKind{{Group: "..", Version: "metrics"}, {Version: "v1/secrets"}, {Group: "invented.test", Version: "v1"}} {
		if _, err := resolver.Resolve(t.Context(), kind.GroupVersion().WithKind("Thing")); !errors.Is(err, ErrNotServed) {
			t.Errorf("%s: %v", kind, err)
		}
	}
	if sent := len(discovery.Actions()); sent != 1 || charged != 1 {
		t.Errorf("sent %d requests and charged for %d; want one, for the valid name", sent, charged)
	}
}
