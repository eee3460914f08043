package kueue_test

import (
	"slices"
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	. "github.com/watchwright/watchwright/test/kueuetest"
)

const priorityWatch = "kueue/priority-classes"

func TestWorksWithoutPermissionToWatchPriorityClasses(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, c, fakeKueue{}, "kueue", func(permissions []engine.Permission) {
		i := slices.IndexFunc(permissions, func(p engine.Permission) bool { return p.Kind.Kind == "PriorityClass" })
		permissions[i].Verbs = []string{"get", "list"}
	})
	c.MustApply(t, "", `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: unwatched}, value: 9}`)
	want(t, "the priority", w.Create(JobText("named", "priorityClassName: unwatched")).WaitWorkload().Spec.Priority, 9)
	w.Create(JobText("default", Own)).Run(OnA, "pool-a")
	want(t, "the state of the watch", w.Engine.Watch(priorityWatch).State, "")
	want(t, "the number of attempts to watch", w.Proxy.Count(cluster.On("watch", "priorityclasses")), 0)
}
