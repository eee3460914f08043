package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

func TestPlanAndStatusAgreeOnBytes(t *testing.T) {
	t.Parallel()
	const text = `
watches:
  - {name: custom, apiVersion: e2e.test/v1, kind: Parent, namespaces: [$NS]}
  - {name: fields, apiVersion: batch/v1, kind: Job, namespaces: [$NS], fields: [spec.template]}
  - {name: metadata, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], metadataOnly: true}
  - {name: secrets, apiVersion: v1, kind: Secret, namespaces: [$NS]}
  - {name: whole, apiVersion: batch/v1, kind: Job, namespaces: [$NS]}`
	for _, listed := range []bool{true, false} {
		t.Run(fmt.Sprint("listed=", listed), func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			if !listed { // The objects arrive as events, in another order than a list's, and are then changed.
				r.run(text)
			}
			for _, kind := range []string{"ConfigMap", "Secret", "Parent", "Job"} {
				for i, name := range []string{"z", "m", "a"} {
					obj := r.object(kind, name, "labels: {name: "+name+"}")
					r.patch(obj, fmt.Sprintf(`{"metadata":{"annotations":{"note":%q}}}`, strings.Repeat(string(obj.GetUID()), 20*i)))
				}
			}
			if listed {
				r.run(text)
			}
			spec, err := watchconfig.Parse([]byte(testengine.Spec(r.expand(text))))
			cluster.Must(t, err)
			plans, err := engine.Plan(t.Context(), c.Config, spec, nil)
			cluster.Must(t, err)
			cluster.Eventually(t, func() error {
				if slices.ContainsFunc(plans, func(p engine.WatchPlan) bool { return r.Watch(p.Name).Bytes != p.Bytes }) {
					return fmt.Errorf("the plan is %+v, and the status %+v", plans, r.Status().Watches)
				}
				return nil
			})
		})
	}
}
