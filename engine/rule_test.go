package engine_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// The order shows it, and not the time: the other watch has handled a later object while the rule's backlog is still there.
func TestASlowRuleDelaysNoOtherWatch(t *testing.T) {
	t.Parallel()
	var e atomic.Pointer[engine.Engine]
	quick, slow, registry := &probe{}, &probe{}, &engine.Registry{}
	quick.act = func(_ context.Context, _ *engine.Client, key engine.Key) error {
		if key.Name == "last" && e.Load().Status().Handlers[1].QueueDepth < 2 {
			t.Error("the other watch went on only after the rule")
		}
		return nil
	}
	registry.Register("quick", quick.factory)
	registry.Register("slow", slow.factory)
	e.Store(start(t, engine.Options{Clients: fakes(t), Registry: registry}, parse(t, `
- {name: quick, apiVersion: v1, kind: ConfigMap, handlers: [quick]}
- name: slow
  apiVersion: v1
  kind: ConfigMap
  when: object.metadata.name == 'map' || lists.range(300).all(i, lists.range(300).all(j, j >= 0)) && object.metadata.name == 'last'
  handlers: [slow]`)))
	slow.await(t, "map", 1)

	for i := range 30 {
		cluster.Must(t, quick.client().Create(t.Context(), configMap("ns", fmt.Sprint("dropped-", i), ""), engine.WriteOptions{}))
	}
	cluster.Must(t, quick.client().Create(t.Context(), configMap("ns", "last", ""), engine.WriteOptions{}))
	quick.await(t, "last", 1)
	slow.await(t, "last", 1)
	if runs := slow.runs("dropped-0"); runs > 0 {
		t.Errorf("an object that the rule drops was handled %d times", runs)
	}
}
