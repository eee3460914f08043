package watchspecs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

const widgetsCRD = "CustomResourceDefinition widgets.NS.test"

// widgets declares a kind with a size and more fields, and puts one of them in a ConfigMap.
func widgets(moreFields, copied string) string {
	return `
kinds: [{apiVersion: NS.test/v1, kind: Widget, spec: {size: integer | default=1, ` + moreFields + `}}]
watches: [{name: widgets, apiVersion: NS.test/v1, kind: Widget, namespaces: [NS], handlers: [copy]}]
handlers:
  - name: copy
    type: template
    config:
      children:
        copy:
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}"}, data: {k: "${string(object.spec.` + copied + `)}"}}
`
}

func widget(group, name string) string {
	return "{apiVersion: " + group + ".test/v1, kind: Widget, metadata: {name: " + name + "}, spec: {}}"
}

// grantAll is grant for a spec that needs a ClusterRole.
func (a team) grantAll(name, spec string) {
	a.Cluster.MustApply(a.T, a.NS, a.watchwright("rbac", "--spec", testengine.SpecFile(a.T, a.document(name, spec))))
}

func TestAStandbyFollowsADeclaredKind(t *testing.T) {
	a := newTeam(t)
	leader := startReplica(a, "first")
	leader.WaitLeading(true)
	standby := startReplica(a, "second")
	a.grantAll("widgets", widgets("", "size"))
	a.submit("widgets", widgets("", "size"))
	a.awaitReady("widgets", "Reconciled")
	a.Apply(widget("NS", "a"))
	a.Await("ConfigMap a", Has("1", "data", "k"))
	standby.WaitObjects(a.NS+":widgets:widgets", 1)

	const colour = "colour: string | default=red"
	a.submit("widgets", widgets(colour, "colour"))
	a.Await("ConfigMap a", Has("red", "data", "k"))
	a.awaitReady("widgets", "Reconciled")
	// Only the API server can refuse this edit.
	a.submit("widgets", widgets(colour+", b: string | validation=(", "size"))
	a.awaitReady("widgets", "SpecRefused", "compilation failed", "Generation 2 is still running")
	standby.Wait(func() error {
		return Equal("the standby has refused it", strings.Contains(standby.Log(), "spec refused"), true)
	})

	leader.Stop()
	a.Apply(widget("NS", "b"))
	a.Await("ConfigMap b", Has("red", "data", "k"))
	a.Await("ConfigMap a", Has("red", "data", "k"))
	a.awaitReady("widgets", "SpecRefused", "Generation 2 is still running")
}

func TestShardsShareADeclaredKind(t *testing.T) {
	teams := []team{newTeam(t), newTeam(t), newTeam(t), newTeam(t)}
	a := teams[0]
	everywhere := func(spec string) string {
		return testengine.Spec(a.Fill(strings.Replace(spec, "namespaces: [NS], ", "", 1)))
	}
	var shards []*testengine.Engine
	for index := range 2 {
		shards = append(shards, testengine.Start(t, everywhere(widgets("", "size")), engine.Options{
			Config: a.Cluster.Config, Registry: registry(), Shard: engine.Shard{Index: index, Count: 2},
		}))
	}
	for _, shard := range shards {
		shard.WaitState("widgets", engine.Synced)
	}
	for _, each := range teams {
		each.Apply(widget(a.NS, "a"))
		each.Await("ConfigMap a", Has("1", "data", "k"))
	}
	grown, err := watchconfig.Parse([]byte(everywhere(widgets("colour: string | default=red", "colour"))))
	cluster.Must(t, err)
	for _, shard := range shards {
		cluster.Must(t, shard.Load(grown))
	}
	for _, each := range teams {
		each.Await("ConfigMap a", Has("red", "data", "k"))
	}
	a.Await(widgetsCRD, Has("2", "metadata", "generation"))
}

func TestARefusalEndsOnceTheCRDIsHandedOver(t *testing.T) {
	a := newTeam(t)
	startController(a, engine.WatchSpecs{})
	a.Apply(a.watchwright("crds", "--spec", testengine.SpecFile(t, a.document("other", widgets("", "size")))))
	grown := widgets("colour: string", "size")
	a.grantAll("widgets", grown)
	a.submit("widgets", grown)
	a.awaitReady("widgets", "SpecRefused", "is not this spec's")
	a.Patch(widgetsCRD, fmt.Sprintf("metadata: {annotations: {watchwright.dev/declared-by: %s/widgets}}", a.NS))
	a.awaitReady("widgets", "Reconciled")
}

func startReplica(a team, identity string) controller {
	return startController(a, engine.WatchSpecs{}, func(o *engine.Options) { o.LeaderElection = testengine.Election(a.NS, identity, 10*time.Second) })
}
