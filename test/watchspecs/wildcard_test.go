package watchspecs_test

import (
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestEachKindOfAGroupCountsAgainstTheBudget(t *testing.T) {
	a := newTeam(t)
	c := startController(a, engine.WatchSpecs{MaxWatches: 2})
	add := func(kind string) {
		rename := strings.NewReplacer("Widget", kind, "widgets", strings.ToLower(kind)+"s")
		a.Apply(rename.Replace(WidgetCRD))
		a.Apply(rename.Replace(Widget))
	}
	add("Second")
	add("Third")
	const spec = `
watches: [{name: all, apiVersion: NS.test/v1, kind: "*", namespaces: [NS], handlers: [count]}]
handlers: [{name: count, type: metrics, config: {gauges: [{name: team_info, labels: {kind: object.kind}}]}}]`
	a.install("all", spec)
	c.awaitSeries(a, "all", 2)

	// The kinds that were watched go on, although the new one sorts before them.
	add("First")
	a.awaitReady("all", "OverBudget", "leaves out 1 of the group's kinds")
	a.Apply("{apiVersion: NS.test/v1, kind: Third, metadata: {name: another}}")
	c.awaitSeries(a, "all", 3)
	cluster.Must(t, Equal("requests for CRDs", c.proxy.Count(cluster.On("watch", "customresourcedefinitions")), 0))
	a.Delete("CustomResourceDefinition seconds.NS.test")
	c.awaitSeries(a, "all", 1, "kind", "First")
	a.awaitReady("all", "Reconciled")

	a.submit("all", strings.Replace(spec, "namespaces:", "fieldSelector: metadata.name=w, namespaces:", 1))
	a.awaitReady("all", "Reconciled")
	c.awaitSeries(a, "all", 2)
}
