package children_test

import (
	"context"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// holder is a handler on package children. It wants the ConfigMaps in spec.sync.children, holds them while spec.hold is
// set, and reports how many it was shown and how many were up to date.
type holder struct{ *children.Manager }

func (h holder) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	return h.Manager.Handle(ctx, key, func(ctx context.Context, p *children.Parent) (engine.Result, error) {
		shown, err := p.Children(ctx, schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"})
		if err != nil {
			return engine.Result{}, err
		}
		if p.Deleting() {
			outcome, err := p.Remove(ctx)
			return outcome.Result(), err
		}
		wanted, _, _ := unstructured.NestedSlice(p.Object.Object, "spec", "sync", "children")
		hold, _, _ := unstructured.NestedBool(p.Object.Object, "spec", "hold")
		var desired []children.Child
		current := 0
		for _, obj := range wanted {
			child := children.Child{Object: obj, Hold: hold}
			desired = append(desired, child)
			if ok, err := p.UpToDate(ctx, child); err != nil {
				return engine.Result{}, err
			} else if ok {
				current++
			}
		}
		plan, err := p.Plan(ctx, desired, children.PlanOptions{})
		if err != nil {
			return engine.Result{}, err
		}
		outcome, err := p.Sync(ctx, plan)
		if err != nil || outcome.Changed {
			return engine.Result{RequeueAfter: 1}, err
		}
		return engine.Result{}, p.SetStatus(ctx, map[string]any{"seen": fmt.Sprintf("%d shown, %d up to date", len(shown), current)})
	})
}

func runHolder(r *Scenario, options children.Options, entry string) {
	registry := testengine.Registry(map[string]engine.Factory{"holder": func(setup engine.Setup) (engine.Handler, error) {
		manager, err := children.New(setup, options)
		return holder{manager}, err
	}})
	r.Proxy = r.Cluster.Proxy(r.T, r.Cluster.Config)
	r.Engine = testengine.Start(r.T, r.Fill("watches: [{name: parents, apiVersion: children.test/v1, handlers: [NS], "+Things+"}]\n"+
		"handlers: [{name: NS, type: holder"+entry+"}]"), engine.Options{Config: r.Proxy.Config, Registry: registry})
}

func TestHeldChildrenAreNeitherUpdatedNorPruned(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	runHolder(r, children.Options{}, "")
	r.Apply(Parent("Thing", "p", Wanting(ConfigMap("a", "1"), ConfigMap("b", "1"))))
	r.Await("Thing p", Has("2 shown, 2 up to date", "status", "seen"))
	a, b := r.Await("ConfigMap a"), r.Await("ConfigMap b")

	r.Patch("Thing p", "spec: {hold: true, sync: {children: ["+ConfigMap("a", "2")+", "+ConfigMap("b", "1")+", "+ConfigMap("c", "2")+"]}}")
	r.Await("Thing p", Has("3 shown, 2 up to date", "status", "seen"))
	r.Untouched(a, b)

	r.Patch("Thing p", "spec: {hold: false}")
	r.Await("ConfigMap a", Has("2", "data", "k"))
	r.Await("Thing p", Has("3 shown, 3 up to date", "status", "seen"))
}

func TestPredecessorsChildrenAndFinalizerAreTakenOver(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	const finalizer, theirs = ", finalizers: [old.test/controller]", ", annotations: {by: old}, "
	thing := r.Apply(Parent("Thing", "p"+finalizer, Wanting(ConfigMap("wanted", "1"))))
	wanted := r.Apply(ConfigMap("wanted"+theirs+ControlledBy(thing), "1"))
	r.Apply(ConfigMap("dropped"+theirs+ControlledBy(thing), "1"))
	ofAnother := r.Apply(ConfigMap("of-another, "+ControlledBy(thing), "1"))
	unowned := r.Apply(ConfigMap("unowned, annotations: {by: old}", "1"))
	r.Apply(ConfigMap("of-deleted"+theirs+ControlledBy(r.Apply(Parent("Thing", "deleted"+finalizer, "{}"))), "1"))
	r.Delete("Thing deleted")

	options := children.Options{Predecessor: &children.Predecessor{
		Finalizer: "old.test/controller", Created: func(child metav1.Object) bool { return child.GetAnnotations()["by"] == "old" },
	}}
	runHolder(r, options, "")
	r.Holds(1) // To take over is an edit.
	r.Alive("ConfigMap dropped")
	r.Stop()
	runHolder(r, options, ", confirm: always")
	r.Gone("ConfigMap dropped", "Thing deleted", "ConfigMap of-deleted")
	r.Await("Thing p", Has("1 shown, 1 up to date", "status", "seen"), Has("[children.watchwright.dev/"+r.NS+"]", "metadata", "finalizers"))
	r.Await("ConfigMap wanted", Has(r.NS, "metadata", "labels", "watchwright.dev/handler"), Has(string(wanted.GetUID()), "metadata", "uid"))
	r.Untouched(ofAnother, unowned)
}
