package kueue_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

const priorityWatch = "kueue/priority-classes"

// A list costs the server every object in the namespace, so the cost of a job is flat only if it takes none.
func TestRequestsForEachNewJob(t *testing.T) {
	w := newWorld(t)
	w.Create(JobText("first", "")).WaitWorkload()
	w.Engine.WaitState(priorityWatch, engine.Synced)
	w.WaitEvent("CreatedWorkload", "first")
	w.Engine.WaitIdle()

	const jobs = 20
	// createAll returns the number of requests of each type, once all the jobs have a Workload.
	createAll := func(prefix, suspend string) map[string]int {
		w.Proxy.Reset()
		var created []*Job
		for i := range jobs {
			created = append(created, w.Create(strings.Replace(JobText(fmt.Sprint(prefix, i), ""), "suspend: true", suspend, 1)))
		}
		for _, j := range created {
			j.WaitWorkload()
		}
		w.Engine.WaitIdle()
		sent := map[string]int{}
		for _, r := range w.Proxy.Requests(func(r cluster.Request) bool { return r.Verb != "discovery" && r.Verb != "watch" }) {
			sent[r.Verb+" "+r.Resource]++
		}
		return sent
	}
	wanted := map[string]int{"get jobs": jobs, "get workloads": 2 * jobs, "create workloads": jobs, "create events": jobs}
	if diff := cmp.Diff(wanted, createAll("suspended-", "suspend: true")); diff != "" {
		t.Errorf("requests for %d suspended jobs (-want +got):\n%s", jobs, diff)
	}
	// Without the webhook, a job arrives unsuspended and is stopped first.
	for request := range maps.Keys(createAll("running-", "suspend: false")) {
		if strings.HasPrefix(request, "list") {
			t.Errorf("unsuspended jobs caused the request %q", request)
		}
	}
}

func TestWorksWithoutPermissionToWatchPriorityClasses(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, c, fakeKueue{}, "kueue", func(permissions []engine.Permission) {
		i := slices.IndexFunc(permissions, func(p engine.Permission) bool { return p.Kind.Kind == "PriorityClass" && p.OptionalFor != "" })
		permissions[i].Verbs = []string{"get", "list"}
	})
	c.MustApply(t, "", `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: unwatched}, value: 9}`)
	want(t, "the priority", w.Create(JobText("named", "priorityClassName: unwatched")).WaitWorkload().Spec.Priority, 9)
	w.Create(JobText("default", Own)).Run(OnA, "pool-a")
	want(t, "the state of the watch", w.Engine.Watch(priorityWatch).State, "")
	want(t, "the number of attempts to watch", w.Proxy.Count(cluster.On("watch", "priorityclasses")), 0)
}
