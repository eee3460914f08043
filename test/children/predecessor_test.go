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

func (r *rig) runHolder(options children.Options) {
	registry := testengine.Registry(map[string]engine.Factory{"holder": func(setup engine.Setup) (engine.Handler, error) {
		manager, err := children.New(setup, options)
		return holder{manager}, err
	}})
	r.proxy = c.Proxy(r.t, c.Config)
	r.Engine = testengine.Start(r.t, r.fill("watches: [{name: parents, apiVersion: children.test/v1, handlers: [NS], "+things+"}]\n"+
		"handlers: [{name: NS, type: holder}]"), engine.Options{Config: r.proxy.Config, Registry: registry})
}

// controlledBy returns the field of metadata that makes a Thing an object's controller.
func controlledBy(thing metav1.Object) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: children.test/v1, kind: Thing, name: %s, controller: true, uid: %s}]", thing.GetName(), thing.GetUID())
}

func TestHeldChildrenAreNeitherUpdatedNorPruned(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.runHolder(children.Options{})
	r.apply(parent("Thing", "p", wanting(configMap("a", "1"), configMap("b", "1"))))
	r.await("Thing p", has("2 shown, 2 up to date", "status", "seen"))
	a, b := r.await("ConfigMap a"), r.await("ConfigMap b")

	r.patch("Thing p", "spec: {hold: true, sync: {children: ["+configMap("a", "2")+", "+configMap("b", "1")+", "+configMap("c", "2")+"]}}")
	r.await("Thing p", has("3 shown, 2 up to date", "status", "seen"))
	r.untouched(a, b)

	r.patch("Thing p", "spec: {hold: false}")
	r.await("ConfigMap a", has("2", "data", "k"))
	r.await("Thing p", has("3 shown, 3 up to date", "status", "seen"))
}

func TestPredecessorsChildrenAndFinalizerAreTakenOver(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const finalizer, theirs = ", finalizers: [old.test/controller]", ", annotations: {by: old}, "
	thing := r.apply(parent("Thing", "p"+finalizer, wanting(configMap("wanted", "1"))))
	wanted := r.apply(configMap("wanted"+theirs+controlledBy(thing), "1"))
	r.apply(configMap("dropped"+theirs+controlledBy(thing), "1"))
	ofAnother := r.apply(configMap("of-another, "+controlledBy(thing), "1"))
	unowned := r.apply(configMap("unowned, annotations: {by: old}", "1"))
	r.apply(configMap("of-deleted"+theirs+controlledBy(r.apply(parent("Thing", "deleted"+finalizer, "{}"))), "1"))
	r.delete("Thing deleted")

	r.runHolder(children.Options{Predecessor: &children.Predecessor{
		Finalizer: "old.test/controller", Created: func(child metav1.Object) bool { return child.GetAnnotations()["by"] == "old" },
	}})
	r.gone("ConfigMap dropped", "Thing deleted", "ConfigMap of-deleted")
	r.await("Thing p", has("1 shown, 1 up to date", "status", "seen"), has("[children.watchwright.dev/"+r.ns+"]", "metadata", "finalizers"))
	r.await("ConfigMap wanted", has(r.ns, "metadata", "labels", "watchwright.dev/handler"), has(string(wanted.GetUID()), "metadata", "uid"))
	r.untouched(ofAnother, unowned)
}
