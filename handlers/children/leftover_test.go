package children_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// namedTemplate is a spec whose children lie in the parent's namespace and outside it.
func namedTemplate(name string) string {
	return `watches: [{name: things, apiVersion: children.test/v1, kind: Thing, namespaces: [NS], handlers: [` + name + `]}]
handlers: [{name: ` + name + `, type: template, config: {children: {
  near: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}"}, data: "${object.spec}"}},
  far: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "NS-${object.metadata.name}", namespace: default}}},
  space: {object: {apiVersion: v1, kind: Namespace, metadata: {name: "NS-${object.metadata.name}"}}}}}}]`
}

func TestAdoptMovesTheChildrenOfARenamedHandler(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.Run(namedTemplate("NS-old"), r.Cluster.Config)
	r.Apply(Parent("Thing", "p", "{a: '1', b: '1'}"))
	near := r.Await("ConfigMap p")
	r.Settle()
	r.Edit(namedTemplate("NS"))
	r.Warned("p", "SyncFailed", r.Fill(`it is a child of the handler NS-old, so it is left alone. If that handler is now named NS, run "watchwright adopt --rename NS-old=NS"`))

	user := r.Cluster.Proxy(t, r.Cluster.Config)
	for value, want := range map[string]string{"NS-old": "old and new names", "NS=NS": "still has a handler", "NS-old=other": "has no handler"} {
		if _, err := adopt(r, user, "--rename", r.Fill(value)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--rename %s: %v", value, err)
		}
	}
	out, err := adopt(r, user, "--rename", r.Fill("NS-old=NS"))
	cluster.Must(t, err)
	WantText(t, out, "ConfigMap NS/p ", "ConfigMap default/NS-p ", "Namespace NS-p ", "move to NS", "Nothing was changed")
	r.Untouched(near)

	// The first run ends after it has moved the children, and before the parent knows.
	remove := user.Inject(cluster.Fault{Match: cluster.On("patch", "things"), Status: 403})
	if _, err := adopt(r, user, "--rename", r.Fill("NS-old=NS"), "--apply"); err == nil {
		t.Error("a failed write was not reported")
	}
	remove()
	_, err = adopt(r, user, "--rename", r.Fill("NS-old=NS"), "--apply")
	cluster.Must(t, err)
	r.Await("Thing p", Has(r.Fill("[children.watchwright.dev/NS]"), "metadata", "finalizers"), Has("<nil>", "metadata", "annotations", r.InventoryKey()+"-old"))

	// The new handler owns the old one's fields too.
	r.Patch("Thing p", "spec: {b: null}")
	r.Await("ConfigMap p", Has("map[a:1]", "data"), Has(string(near.GetUID()), "metadata", "uid"))
	r.Delete("Thing p")
	r.Gone("Thing p", "ConfigMap default/NS-p", "Namespace NS-p")
}

func TestReleaseLetsGoOfARemovedHandler(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.Run(namedTemplate("NS"), r.Cluster.Config)
	for _, name := range []string{"released", "pruned", "deleted"} {
		r.Apply(Parent("Thing", name, "{}"))
		r.Await("ConfigMap " + name)
	}
	r.Settle()
	r.Stop()
	r.Delete("Thing deleted")
	user := r.Cluster.Proxy(t, r.Cluster.Config)
	release := func(args ...string) string {
		out, err := runCommand(r, user, append([]string{"release", r.NS}, args...)...)
		cluster.Must(t, err)
		return strings.Join(strings.Fields(out), " ")
	}
	WantText(t, release("--prune"), "NS/pruned ConfigMap NS/pruned delete", "NS/pruned Namespace NS-pruned release", "Nothing was changed")
	cluster.Must(t, Equal("writes", user.Count(cluster.Writes), 0))

	release("--apply", "--prune", r.NS+"/pruned")
	r.Gone("ConfigMap pruned", "ConfigMap default/NS-pruned")
	WantText(t, release("--apply"), "Done for 2 of 2 parents")
	r.Gone("Thing deleted")
	for _, parent := range []string{"Thing released", "Thing pruned"} {
		if fields := r.Await(parent, NoFinalizer, Has("<nil>", "metadata", "annotations")).GetManagedFields(); strings.Contains(fmt.Sprint(fields), "witness") {
			t.Errorf("%s still has %v", parent, fields)
		}
	}
	for _, child := range []string{"ConfigMap released", "ConfigMap default/NS-released", "ConfigMap deleted", "Namespace NS-released", "Namespace NS-pruned"} {
		r.Alive(child)
		r.Await(child, NoOwner, Has("<nil>", "metadata", "labels", "watchwright.dev/handler"))
	}
}

func TestReleasePrunesAnOperatorAfterItsCustomObjects(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.Run(`watches: [{name: things, apiVersion: children.test/v1, kind: Thing, namespaces: [NS], handlers: [NS]}]
handlers: [{name: NS, type: template, config: {children: {
  operator: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: operator}}},
  crd: {object: {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: leftovers.NS.test}, spec: {
    group: NS.test, scope: Namespaced, names: {kind: Leftover, plural: leftovers},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}},
  custom: {dependsOn: [crd], object: {apiVersion: NS.test/v1, kind: Leftover, metadata: {name: custom}}}}}}]`, r.Cluster.Config)
	r.Apply(Parent("Thing", "p", "{}"))
	custom := r.Cluster.Dynamic.Resource(schema.GroupVersionResource{Group: r.NS + ".test", Version: "v1", Resource: "leftovers"}).Namespace(r.NS)
	setFinalizers := func(list string) error {
		_, err := custom.Patch(t.Context(), "custom", types.MergePatchType, []byte(`{"metadata":{"finalizers":`+list+`}}`), metav1.PatchOptions{})
		return err
	}
	cluster.Eventually(t, func() error { return setFinalizers(`["example.com/operator"]`) })
	r.Settle()
	r.Stop()

	user := r.Cluster.Proxy(t, r.Cluster.Config)
	if _, err := runCommand(r, user, "release", r.NS, "--prune", "--apply"); err == nil || !strings.Contains(err.Error(), "run the command again") {
		t.Errorf("while the custom object is terminating: %v", err)
	}
	r.Alive("ConfigMap operator")
	cluster.Must(t, setFinalizers("null"))
	_, err := runCommand(r, user, "release", r.NS, "--prune", "--apply")
	cluster.Must(t, err)
	r.Gone("ConfigMap operator")
	r.Await("Thing p", NoFinalizer)
}

func TestASuccessorsConfirmLineDoesNotCoverTheChildrenThatItIsGiven(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.Run(namedTemplate("NS-old"), r.Cluster.Config)
	r.Apply(Parent("Thing", "p", "{}"))
	r.Await("ConfigMap default/NS-p")
	r.Settle()
	successor := strings.Replace(namedTemplate("NS"), "far: {", `far: {when: "false", `, 1)
	spec, err := watchconfig.Parse([]byte("apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\n" + r.Fill(successor)))
	cluster.Must(t, err)
	r.Edit(strings.Replace(successor, "type: template", `type: template, confirm: "`+spec.Handlers[0].Digest(spec.Watches)+`"`, 1))
	_, err = adopt(r, r.Cluster.Proxy(t, r.Cluster.Config), "--rename", r.Fill("NS-old=NS"), "--apply")
	cluster.Must(t, err)
	r.Warned("p", "DeletionHeld", r.Fill("ConfigMap default/NS-p"))
	r.Alive("ConfigMap default/NS-p")
}
