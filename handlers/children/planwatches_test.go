package children_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// planned returns a line for each row that plan has for the handlers' own watches, and the bytes of all.
func planned(r *Scenario, text string) (rows string, bytes int64) {
	r.T.Helper()
	spec, err := watchconfig.Parse([]byte(testengine.Spec(r.Fill(text))))
	cluster.Must(r.T, err)
	plans, err := Registry().PlanHandlers(r.T.Context(), r.Cluster.Config, spec, nil)
	cluster.Must(r.T, err)
	for _, p := range plans {
		rows, bytes = rows+fmt.Sprintln(p.Name, p.Objects, p.Problems, p.Uncounted), bytes+p.Bytes
	}
	return strings.ReplaceAll(rows, r.NS, "NS"), bytes
}

func TestPlanCountsTheChildrenThatAHookWouldTakeOver(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	parent := r.Apply(Parent("Thing", "p", "{}"))
	r.Apply(ConfigMap("inherited, "+ControlledBy(parent), strings.Repeat(string(parent.GetUID()), 3)))
	r.Apply(ConfigMap("unrelated", "1"))
	rows, bytes := planned(r.Scenario, r.SpecFor(Things, "children: [{apiVersion: v1, kind: ConfigMap}, {apiVersion: v1, kind: Secret}]"))
	WantText(t, rows, "NS/children.configmap 1 []", "NS/children.secret 0 []", "NS 0 [] children that the hook has yet to ask for\n")
	cluster.Must(t, Equal("the child has a size", bytes > 0, true))
	cluster.Must(t, Equal("calls", len(r.CallsTo("/sync")), 0))
}

func TestPlanCountsWhatAKfDefHasApplied(t *testing.T) {
	r := NewKfDefScenario(t)
	r.App("app", ConfigMap("a", "1"), ConfigMap("b", "1"))
	r.Apply(ConfigMap("unrelated", "1"))
	r.ApplyKfDef("k", "app")
	rows, _ := planned(r.Scenario, r.SpecFor("NS", Allowed))
	cluster.Must(t, Equal("the rows before the first run", rows, "NS 0 [] the metadata of objects that it has yet to apply\n"))
	r.Serve()
	r.Await("ConfigMap b")
	r.Settle()
	rows, _ = planned(r.Scenario, r.Spec)
	WantText(t, rows, "NS/children.configmap 2 []")
}
