package hook_test

import (
	"strings"
	"testing"

	"github.com/watchwright/watchwright/handlers/template"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// rendered returns the actions that render lists for the running spec, with their targets.
func rendered(r *HookScenario) (actions string) {
	spec, err := watchconfig.Parse([]byte(testengine.Spec(r.Spec)))
	cluster.Must(r.T, err)
	changes, err := template.Diff(r.T.Context(), spec, "template", r.Cluster.Config, "hook")
	cluster.Must(r.T, err)
	for _, c := range changes {
		actions += string(c.Action) + " " + c.Target + c.Digest + "; "
	}
	return strings.ReplaceAll(actions, r.NS, "NS")
}

func TestAnEditHoldsPrunesAndTheFinalizeHook(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things+", labelSelector: managed", finalizing)
	original := r.Spec
	r.Apply(Parent("Thing", "p", "{sync: {children: ["+ConfigMap("a", "1")+"]}, other: {children: []}, finalize: {finalized: true, children: []}}"))
	r.Apply(Parent("Thing", "childless", "{sync: {children: []}, other: {children: []}, finalize: {finalized: true}}"))
	child := r.Await("ConfigMap a")
	r.Settle()

	r.Edit(strings.Replace(original, "/sync", "/other", 1))
	r.Holds(1)
	cluster.Must(t, Equal("render", rendered(r), "hold ConfigMap NS/a; confirm "+r.Digest()+"; "))

	r.Edit(strings.Replace(original, "labelSelector: managed", "labelSelector: manged", 1))
	r.Holds(2)
	r.RestsAcrossRestart()
	r.Holds(2)
	r.Warned("childless", "DeletionHeld", "the call of the finalize hook")
	cluster.Must(t, Equal("render", rendered(r), "hold Thing.children.test NS/childless; hold Thing.children.test NS/p; confirm "+r.Digest()+"; "))
	cluster.Must(t, Equal("calls of the finalize hook", len(r.CallsTo("/finalize")), 0))
	r.Untouched(child)

	r.Delete("Thing childless")
	r.Gone("Thing childless")
	r.Confirm()
	r.Gone("ConfigMap a")
	r.Await("Thing p", NoFinalizer)
}

func TestAHookPrunesDataOnlyIfItsEntrySaysSo(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Run(r.SpecFor(Things, "children: [{apiVersion: v1, kind: Namespace}]"), r.Cluster.Config)
	r.Apply(Parent("Thing", "p", Wanting(Namespace("NS-child"))))
	r.Await("Namespace NS-child")
	r.Patch("Thing p", "spec: "+Wanting())
	r.Warned("p", "ChildRetained", r.Fill("Namespace NS-child"))
	r.Alive("Namespace NS-child")
	r.Edit(WithConfirm(strings.Replace(r.Spec, "kind: Namespace", "kind: Namespace, prune: Delete", 1), "always"))
	r.Gone("Namespace NS-child")
}
