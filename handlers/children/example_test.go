package children_test

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/watchconfig"
)

// sites gives each Site one ConfigMap for each entry in its spec.pages.
type sites struct{ manager *children.Manager }

func newSites(setup engine.Setup) (engine.Handler, error) {
	manager, err := children.New(setup, children.Options{})
	return sites{manager}, err
}

func (s sites) Run(ctx context.Context) error { return s.manager.Run(ctx) }

func (s sites) Permissions() []engine.Permission {
	return s.manager.Permissions(schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"})
}

func (s sites) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	return s.manager.Handle(ctx, key, reconcileSite)
}

func reconcileSite(ctx context.Context, site *children.Parent) (engine.Result, error) {
	if site.Deleting() {
		outcome, err := site.Remove(ctx)
		return outcome.Result(), err
	}
	if !site.Selected {
		return engine.Result{}, nil
	}
	pages, _, err := unstructured.NestedStringMap(site.Object.Object, "spec", "pages")
	if err != nil {
		return engine.Result{}, err
	}
	var desired []children.Child
	for page, text := range pages {
		configMap := corev1.ConfigMap(site.Ref.Name+"-"+page, site.Ref.Namespace).WithData(map[string]string{"index.txt": text})
		desired = append(desired, children.Child{Object: configMap})
	}
	plan, err := site.Plan(ctx, desired, children.PlanOptions{})
	if err != nil {
		return engine.Result{}, err
	}
	// Sync also deletes the ConfigMap of any page that was removed.
	outcome, err := site.Sync(ctx, plan)
	if err != nil {
		return engine.Result{}, err
	}
	return outcome.Result(), site.SetStatus(ctx, map[string]any{"published": plan.Len()})
}

const spec = `apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: sites, apiVersion: example.watchwright.dev/v1, kind: Site, handlers: [sites]}
handlers:
  - name: sites
`

// This is the controller in examples/hook, written in Go. A real program would give the registry to engine.New.
// This one needs no cluster, and prints the RBAC permissions that the children need.
func Example() {
	var registry engine.Registry
	registry.Register("sites", newSites)

	parsed, err := watchconfig.Parse([]byte(spec))
	if err != nil {
		panic(err)
	}
	permissions, err := registry.Permissions(parsed, engine.WebhookOptions{})
	if err != nil {
		panic(err)
	}
	for _, p := range permissions {
		if p.Kind.Kind == "ConfigMap" {
			fmt.Println(p.Kind.Kind, p.Verbs)
		}
	}
	// Output: ConfigMap [get list watch create patch delete]
}
