package template_test

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

const notBroken = "readyWhen: self.data.k != 'broken-' + self.metadata.name && !('broken' in self.data)"

func rollingSpec(size int, check string) string {
	return fmt.Sprintf(`
children:
  c:
    forEach: lists.range(%d)
    updateStrategy: RollingInPlace
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "c${item}"}, data: {k: "${object.spec.k}"}}
    %s`, size, check)
}

// startRolling makes six children with the value "one", and returns the last two.
func startRolling(t *testing.T, check string) (r *Scenario, c4, c5 *unstructured.Unstructured) {
	r = startTemplate(t, rollingSpec(6, check))
	r.Apply(thingWith("a", "{k: one}"))
	c4, c5 = r.Await("ConfigMap c4"), r.Await("ConfigMap c5")
	r.Settle()
	return r, c4, c5
}

func updateOf(name string) cluster.Match {
	return func(q cluster.Request) bool { return q.Verb == "apply" && q.Name == name && !q.Query.Has("dryRun") }
}

func TestARollingUpdateKeepsItsOrderAndStopsAtAFailure(t *testing.T) {
	t.Parallel()
	r, c4, c5 := startRolling(t, "")
	remove := r.Proxy.Inject(cluster.Fault{Status: 500, Match: updateOf("c3")})
	r.Apply(thingWith("a", "{k: two}"))
	r.Warned("a", "SyncFailed", "c3")
	r.Await("ConfigMap c2", Has("two", "data", "k"))
	r.Untouched(c4, c5)
	remove()
	r.Await("ConfigMap c5", Has("two", "data", "k"))
}

func TestARollingUpdateStopsAtAChildThatItsUpdateMakesUnready(t *testing.T) {
	t.Parallel()
	r, c4, c5 := startRolling(t, notBroken)
	r.Apply(thingWith("a", "{k: broken-c3}"))
	r.Await("ConfigMap c3", Has("broken-c3", "data", "k"))
	r.Settle()
	r.Untouched(c4, c5)

	r.Proxy.Reset()
	r.Apply(thingWith("a", "{k: two}"))
	r.Await("ConfigMap c5", Has("two", "data", "k"))
	r.Settle()
	if dryRuns := r.Proxy.Count(func(q cluster.Request) bool { return q.Query.Has("dryRun") }); dryRuns > 2 {
		t.Errorf("%d dry runs, so each step had a plan of its own", dryRuns)
	}
}

func TestARollingUpdateHeedsWhatHappensDuringAStep(t *testing.T) {
	t.Parallel()
	for name, change := range map[string][2]string{
		"an earlier child breaks": {"ConfigMap c0", "data: {broken: 'yes'}"},
		"the object is paused":    {"Thing a", "metadata: {annotations: {watchwright.dev/paused: 'true'}}"},
		"the edit is undone":      {"Thing a", "spec: {k: one}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, c4, c5 := startRolling(t, notBroken)
			step, resume := context.WithCancel(t.Context())
			defer resume()
			reached := make(chan struct{})
			r.Proxy.Inject(cluster.Fault{Times: 1, Match: updateOf("c3"), Before: func(cluster.Request) {
				close(reached)
				<-step.Done()
			}})
			events := func() float64 { return r.Metrics().Sum("watchwright_events_total") }
			before := events()
			r.Apply(thingWith("a", "{k: two}"))
			<-reached
			cluster.Eventually(t, func() error { return Equal("events", events(), before+4) }) // The edit, and three steps.
			r.Patch(change[0], change[1])
			r.Patch(change[0], "metadata: {labels: {second: event}}") // Once this has come, the first has been queued.
			cluster.Eventually(t, func() error { return Equal("events", events(), before+6) })
			resume()
			r.Settle()
			r.Untouched(c4, c5)
		})
	}
}
