package template_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

// twoTemplates is a spec whose handlers NS-a and NS-b have one watch.
func twoTemplates(watch, a, b string) string {
	return "watches: [{name: w, namespaces: [NS], handlers: [NS-a, NS-b], " + watch + "}]\n" +
		"handlers: [{name: NS-a, type: template, config: {" + a + "}}, {name: NS-b, type: template, config: {" + b + "}}]"
}

func TestTwoTemplatesThatFightSlowDown(t *testing.T) {
	t.Parallel()
	for field, config := range map[string]string{
		"metadata.labels.tier": "patch: {metadata: {labels: {tier: VALUE}}}",
		"status.tier":          "status: {tier: VALUE}",
	} {
		t.Run(field, func(t *testing.T) {
			t.Parallel()
			r := NewScenario(t)
			r.Run(twoTemplates("apiVersion: children.test/v1, kind: Thing", strings.Replace(config, "VALUE", "a", 1), strings.Replace(config, "VALUE", "b", 1)), r.Cluster.Config)
			r.Apply(thingWith("x", "{}"))
			r.Warned("x", "WriteUndone", `the field manager "watchwright/`+r.NS)
			r.Warned("x", "WriteUndone", "keeps changing "+field+" of Thing")
			r.Settle()
			cluster.Must(t, Equal("flagged objects", r.Metrics().Sum("watchwright_handler_undone_writes"), 1))
			made := r.Proxy.Count(func(q cluster.Request) bool { return q.Verb == "patch" && q.Resource == "things" && q.Code == 200 })
			if made > 14 {
				t.Errorf("the object was changed %d times", made)
			}
		})
	}
}

func TestAChildThatAnotherControllerKeepsChangingSlowsDown(t *testing.T) {
	t.Parallel()
	for want, undo := range map[string]func(*Scenario){
		`the field manager "rival" keeps changing data.k of ConfigMap`: func(r *Scenario) {
			client, name := r.Locate("ConfigMap a")
			_, err := client.Patch(r.T.Context(), name, types.MergePatchType, ToJSON("data: {k: theirs}"), metav1.PatchOptions{FieldManager: "rival"})
			cluster.Must(r.T, err)
		},
		"someone keeps deleting ConfigMap": func(r *Scenario) { r.Delete("ConfigMap a") },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := startTemplate(t, strings.Replace(copies, `"1"`, `"${object.spec.k}"`, 1))
			r.Apply(thingWith("a", "{wanted: true, k: one}"))
			cluster.Eventually(t, func() error {
				client, name := r.Locate("ConfigMap a")
				if child, err := client.Get(t.Context(), name, metav1.GetOptions{}); err == nil && Has("one", "data", "k")(child) == nil {
					undo(r)
				}
				return Equal("it is flagged", strings.Contains(fmt.Sprint(r.Status().Handlers[0].UndoneWrites), want), true)
			})
			r.Warned("a", "SyncFailed", want)
			if n := r.Proxy.Count(cluster.On("apply", "configmaps")); n < 6 || n > 7 {
				t.Errorf("the child was written %d times", n)
			}
			if strings.Contains(want, "changing") { // A new value is not a repeat.
				r.Patch("Thing a", "spec: {k: two}")
				r.Await("ConfigMap a", Has("two", "data", "k"))
			}
		})
	}
}

func TestAChildIsNeverItsTemplatesParent(t *testing.T) {
	t.Parallel()
	copying := func(suffix string) string {
		return `children: {c: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-` + suffix +
			`", labels: "${object.metadata.labels}"}}}}`
	}
	r := NewScenario(t)
	r.Run(twoTemplates("apiVersion: v1, kind: ConfigMap, labelSelector: copied", copying("a"), copying("b")), r.Cluster.Config)
	r.Apply(ConfigMap("x, labels: {copied: 'yes'}", "1"))
	r.Await("ConfigMap x-a-b")
	r.Await("ConfigMap x-b-a")
	r.RestsAcrossRestart()
	client, _ := r.Locate("ConfigMap x")
	all, err := client.List(t.Context(), metav1.ListOptions{LabelSelector: "copied"})
	cluster.Must(t, err)
	cluster.Must(t, Equal("ConfigMaps", len(all.Items), 5))
}

func TestAChildThatKeepsDriftingIsNotLeftDeleted(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, "\nchildren: {c: {updateStrategy: Recreate, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: ours}}}}")
	r.Apply(thingWith("a", "{}"))
	cluster.Eventually(t, func() error {
		client, name := r.Locate("ConfigMap a")
		_, _ = client.Patch(t.Context(), name, types.MergePatchType, ToJSON("data: {k: theirs}"), metav1.PatchOptions{FieldManager: "rival"}) // It may be missing.
		return Equal("it is flagged", len(r.Status().Handlers[0].UndoneWrites), 1)
	})
	r.Warned("a", "SyncFailed", `the field manager "rival" keeps changing data.k of ConfigMap`)
	r.Alive("ConfigMap a")
	if n := r.Proxy.Count(cluster.On("delete", "configmaps")); n > 7 {
		t.Errorf("the child was deleted %d times", n)
	}
}
