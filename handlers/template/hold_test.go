package template_test

import (
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// copies gives each Thing that wants one a ConfigMap.
const copies = `
children:
  copy:
    when: object.spec.?wanted.orValue(false)
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}"}, data: {k: "1"}}`

func selecting(label, config string) string {
	return strings.Replace(templateSpec(config), "namespaces: [NS]", "namespaces: [NS], labelSelector: "+label, 1)
}

func render(r *Scenario, spec string) string {
	r.T.Helper()
	out, _ := watchwright(r.T, "render", "--spec", testengine.SpecFile(r.T, r.Fill(spec)), "--kubeconfig", r.Cluster.Kubeconfig)
	return strings.ReplaceAll(out, r.NS, "NS")
}

func TestAnEditDeletesNothingUntilItIsConfirmed(t *testing.T) {
	t.Parallel()
	original := selecting("managed", copies)
	for name, edited := range map[string]string{
		"a misspelt field":       strings.Replace(original, "?wanted", "?wantd", 1),
		"a misspelt selector":    selecting("manged", copies),
		"no child":               selecting("managed", " {children: {}}"),
		"another spec, one name": selecting("managed", "\npatch: {metadata: {annotations: {seen: 'yes'}}}"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := NewScenario(t)
			r.Run(original, r.LeastRights(original))
			r.Apply(Parent("Thing", "a", "{wanted: true}"))
			r.Apply(Parent("Thing", "b", "{wanted: true}"))
			a, b := r.Await("ConfigMap a"), r.Await("ConfigMap b")
			r.Settle()

			before := render(r, edited)
			r.Edit(edited)
			r.Holds(2)
			line := "confirm: " + r.Digest()
			for _, out := range []string{before, render(r, edited)} {
				WantText(t, out, "hold the deletion of ConfigMap NS/a\n", "hold the deletion of ConfigMap NS/b\n", "\n"+line+"\n")
			}
			r.Warned("a", "DeletionHeld", line)
			WantText(t, r.Status().Summary().Problems[0].Detail, "\n"+line)

			r.RestsAcrossRestart()
			r.Holds(2)
			r.Untouched(a, b)

			r.Edit(original)
			r.Holds(0)
			r.Untouched(a, b)

			// The line for one edit is void after the next.
			r.Edit(edited)
			digest := r.Digest()
			r.Edit(WithConfirm(strings.Replace(edited, "namespaces: [NS]", "namespaces: [NS, NS-other]", 1), digest))
			r.Stop()
			r.Run(r.Spec, r.Cluster.Config)
			r.Holds(2)
			r.Untouched(a, b)

			r.Edit(WithConfirm(edited, digest))
			r.Gone("ConfigMap a", "ConfigMap b")
			r.Holds(0)
		})
	}
}

func TestTheClusterStillDecidesWhileAnEditIsHeld(t *testing.T) {
	t.Parallel()
	const dropped = `
  dropped: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-dropped"}}}`
	r := startTemplate(t, copies+dropped)
	r.Apply(thingWith("a", "{wanted: true}"))
	r.Apply(thingWith("deleted", "{}"))
	held := r.Await("ConfigMap a-dropped")
	r.Await("ConfigMap deleted-dropped")

	r.Edit(templateSpec(strings.Replace(copies, `k: "1"`, `k: "2"`, 1)))
	r.Holds(2)
	r.Await("ConfigMap a", Has("2", "data", "k"))
	r.Apply(thingWith("new", "{wanted: true}"))
	r.Await("ConfigMap new")
	r.Patch("Thing a", "spec: {wanted: false}")
	r.Delete("Thing deleted")
	r.Gone("ConfigMap a", "ConfigMap deleted-dropped")
	r.Holds(1)
	r.Untouched(held)
}

func TestAConfirmedEditWaitsForTheSuccessor(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	spec := WithConfirm(templateSpec("\nchildren: {app: {object: "+strings.Replace(Deployment, ", creationTimestamp: null", "", 1)+"}}"), "always")
	r.Run(spec, r.Cluster.Config)
	r.Apply(thingWith("a", "{}"))
	app := r.Await("Deployment app")
	for _, c := range []struct{ reason, message, old, replacement string }{
		{"TemplateFailed", "does not serve apps/v1 Deploymnet", "kind: Deployment", "kind: Deploymnet"},
		{"TemplateFailed", "does not serve app/v1", "{app: {object: {apiVersion: apps/v1", "{renamed: {object: {apiVersion: app/v1"},
		{"SyncFailed", "is invalid", "{name: app}", "{name: Not_Valid}"},
	} {
		r.Edit(strings.Replace(spec, c.old, c.replacement, 1))
		r.Warned("a", c.reason, c.message)
		r.WaitIdle()
		r.Untouched(app)
	}
	r.Edit(strings.Replace(spec, "{name: app}", "{name: successor}", 1))
	r.Await("Deployment successor")
	r.Gone("Deployment app")
}

func TestAnInventoryWithNoDigestCountsAsEdited(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, copies)
	for _, name := range []string{"wanted", "unwanted"} {
		r.Apply(thingWith(name, "{wanted: true}"))
	}
	wanted, unwanted := r.Await("ConfigMap wanted"), r.Await("ConfigMap unwanted")
	r.Settle()
	r.Stop()
	for _, name := range []string{"Thing wanted", "Thing unwanted"} {
		released := strings.Replace(r.Await(name).GetAnnotations()[r.InventoryKey()], `"digest":"`+r.Digest()+`",`, "", 1)
		r.Patch(name, "metadata: {annotations: {"+r.InventoryKey()+": '"+released+"'}}")
	}
	r.Patch("Thing unwanted", "spec: {wanted: false}")
	r.Start()
	r.Holds(1)
	r.Untouched(wanted, unwanted)
	r.Patch("Thing wanted", "spec: {wanted: false}")
	r.Gone("ConfigMap wanted")
}

func TestDeleteAtActsOnlyWhileItIsConfirmed(t *testing.T) {
	t.Parallel()
	const config = "\nwhen: object.spec.temporary == true\ndeleteAt: timestamp('2020-01-01T00:00:00Z')"
	r := startTemplate(t, config)
	r.Apply(thingWith("temporary", "{temporary: true}"))
	r.Apply(thingWith("permanent", "{temporary: false}"))
	r.Apply(thingWith("unmarked", "{}"))
	r.Holds(1)
	WantText(t, render(r, r.Spec), "hold the deletion of Thing.children.test NS/temporary, due since 2020", "confirm: "+r.Digest())
	r.Settle()
	r.Alive("Thing temporary")

	r.Confirm()
	r.Gone("Thing temporary")
	r.Edit(strings.Replace(r.Spec, "== true", "!= true", 1))
	r.Holds(1)
	r.Alive("Thing permanent", "Thing unmarked")
	cluster.Must(t, explains(r, "Thing", r.NS, "unmarked", "when: at column 12 of the expression: no such key: temporary"))
	if events := r.Events(); strings.Contains(events, "unmarked") {
		t.Errorf("an object that the rule does not fit has an Event:\n%s", events)
	}
}

func TestASlipDoesNotReviveAConfirmLine(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, copies)
	r.Apply(thingWith("a", "{wanted: true}"))
	r.Confirm()
	confirmed := r.Spec
	r.Edit(WithConfirm(templateSpec(copies+"\n  added: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: added}}}"), r.Digest()))
	added := r.Await("ConfigMap added")
	r.Settle()

	// Without its last line, the spec is the one that was confirmed.
	before := render(r, confirmed)
	r.Edit(confirmed)
	r.Holds(1)
	r.RestsAcrossRestart()
	r.Holds(1)
	r.Untouched(added)

	next := r.Status().Handlers[0].Confirm
	WantText(t, before, "hold the deletion of ConfigMap NS/added\n", "\nconfirm: "+next+"\n")
	r.Warned("a", "DeletionHeld", "confirm: "+next)
	r.Edit(WithConfirm(confirmed, next))
	r.Gone("ConfigMap added")
}
