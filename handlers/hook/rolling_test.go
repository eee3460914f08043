package hook_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestHookRollsOneChildAtATime(t *testing.T) {
	t.Parallel()
	for strategy, firstObstacle := range map[string]string{
		"RollingRecreate": "has no Ready condition", "RollingInPlace": "has a status from before its last update",
	} {
		t.Run(strategy, func(t *testing.T) {
			r := NewHookScenario(t, func(c Call, _ http.ResponseWriter, _ *http.Request) string {
				image := strings.Trim(c.Spec("image"), `"`)
				return fmt.Sprintf("{children: [%s, %s, %s, %s]}", PodRunning("c", image), PodRunning("b", image), PodRunning("a", image), ConfigMap("m", image))
			})
			r.Serve(Things, `children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}, {apiVersion: v1, kind: Pod,
  updateStrategy: `+strategy+`, statusChecks: {conditions: [{type: Ready, status: 'True', reason: Up}]}}]`)
			waitsFor := func(obstacle string) {
				t.Helper()
				r.Await("Thing p", Updated("False RolloutWaiting: "+obstacle))
				r.Settle()
			}
			r.Apply(Parent("Thing", "p", "{image: one}"))
			for _, pod := range []string{"Pod a", "Pod b", "Pod c"} {
				r.ReportReady(pod, "True", "Up")
			}
			r.Await("Thing p", RolledOut)
			r.Settle()
			a, b, first := r.Await("Pod a"), r.Await("Pod b"), r.Await("Pod c")

			// The order is the reply's, and a kind that does not roll does not wait.
			r.Patch("Thing p", "spec: {image: bad}")
			cluster.Must(t, Equal("the Pod is replaced", r.Await("Pod c", Runs("bad")).GetUID() != first.GetUID(), strategy == "RollingRecreate"))
			r.Await("ConfigMap m", Has("bad", "data", "k"))
			waitsFor("Pod c " + firstObstacle)
			r.ReportReady("Pod c", "False", "Up")
			waitsFor("Pod c has Ready=False, not True")
			r.Stop()
			r.Start()
			r.ReportReady("Pod c", "True", "Starting")
			waitsFor(`Pod c has Ready with the reason "Starting", not "Up"`)
			r.Untouched(a, b)

			r.Patch("Thing p", "spec: {image: two}")
			r.Await("Pod c", Runs("two"))
			waitsFor("Pod c " + firstObstacle)
			r.Untouched(a, b)
			r.ReportReady("Pod c", "True", "Up")
			r.Await("Pod b", Runs("two"))
			waitsFor("Pod b " + firstObstacle)
			r.Untouched(a)
			r.ReportReady("Pod b", "True", "Up")
			r.Await("Pod a", Runs("two"))
			r.Await("Thing p", RolledOut)
			r.RestsAcrossRestart()
		})
	}
}

func TestHookRolloutWaitsForATerminatingChild(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "children: [{apiVersion: v1, kind: Pod, updateStrategy: RollingRecreate}]")
	pods := func(image string) string {
		return Parent("Thing", "p", Wanting(PodRunning("a", image), PodRunning("b", image), PodRunning("c", image)))
	}
	r.Apply(pods("one"))
	r.Await("Thing p", UpToDate)
	r.Patch("Pod a", "metadata: {finalizers: [children.test/slow]}")
	b := r.Await("Pod b")
	r.Apply(pods("two"))
	r.Await("Thing p", Updated("False RolloutWaiting: Pod a is terminating"))
	r.Settle()
	r.Untouched(b)

	// With no status checks, nothing else holds the rollout up.
	r.Patch("Pod a", "metadata: {finalizers: null}")
	r.Await("Pod c", Runs("two"))
	r.Await("Thing p", RolledOut)
}
