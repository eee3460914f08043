package kinds

import (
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
