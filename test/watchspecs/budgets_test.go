package watchspecs_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
)

func TestATeamPastItsBudgetIsToldAndOthersGoOn(t *testing.T) {
	greedy, modest := newTeam(t), newTeam(t)
	c := startController(greedy, engine.WatchSpecs{MaxBytes: 64 << 10, MaxWatches: 4, MaxSeries: 2, QPS: 5, CPU: 0.01})
	modest.install("copier", copier)
	othersGoOn := func(name string) {
		t.Helper()
		modest.original(name, "1")
		modest.Await("ConfigMap " + name + "-copy")
		modest.awaitReady("copier", "Reconciled")
	}

	greedy.submit("wide", strings.Replace(gauge, "[NS]", "[NS, b, c, d, e]", 1))
	greedy.awaitReady("wide", "SpecRefused", "5 watches", "the budget for each is 4")

	for i := range 3 {
		greedy.original(fmt.Sprint("a", i), "1")
	}
	greedy.grant(copier)
	greedy.submit("gauge", strings.Replace(gauge, "config: {", "config: {maxSeries: 1000, ", 1))
	greedy.awaitReady("gauge", "ObjectsFailing", "maxSeries (2) is reached")
	c.awaitSeries(greedy, "gauge", 2)

	greedy.submit("long", strings.Replace(gauge, "value: object.data.k", "a: \"'"+strings.Repeat("x", 600)+"'\", b: \"'"+strings.Repeat("x", 600)+"'\"", 1))
	greedy.awaitReady("long", "ObjectsFailing", "more than the 1024 bytes")
	greedy.Delete("WatchSpec long")

	var noise strings.Builder
	for noise.Len() < 200<<10 {
		noise.WriteString(rand.Text())
	}
	greedy.original("large", noise.String())
	greedy.awaitReady("gauge", "OverBudget")
	othersGoOn("bytes")
	greedy.Delete("ConfigMap large")
	greedy.Delete("WatchSpec gauge")

	for i := range 20 {
		greedy.original(fmt.Sprint("b", i), "1")
	}
	greedy.submit("copier", copier)
	greedy.awaitCondition("copier", "Throttled", "RequestRate")
	othersGoOn("requests")

	const slow = "lists.range(300).map(i, lists.range(300).map(j, i * j).size()).size()"
	greedy.submit("slow", strings.Replace(gauge, "labels: {", "value: '"+slow+"', labels: {", 1))
	for i := range 100 {
		greedy.original(fmt.Sprint("c", i), "1")
	}
	greedy.awaitCondition("slow", "Throttled", "ExpressionCPU")
	othersGoOn("cpu")
}
