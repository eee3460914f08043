package e2e

import (
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestSelectorsGoToTheServer(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.run(`
watches:
  - {name: picked, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], labelSelector: ours, fieldSelector: metadata.name!=skipped, handlers: [first]}`)
	r.object("ConfigMap", "stranger")
	r.object("ConfigMap", "skipped", "labels: {ours: x}")
	r.object("ConfigMap", "kept", "labels: {ours: x}")
	r.expect("kept")
	equal(t, "cached objects", r.Metrics().Sum("watchwright_cache_objects", "watch", "picked"), 1)
	r.noRequests(func(q cluster.Request) bool {
		return q.Verb != "discovery" && (q.Namespace != r.ns || q.Query.Get("labelSelector") != "ours" || q.Query.Get("fieldSelector") != "metadata.name!=skipped")
	})

	// Leaving the selector looks like a delete, but the handler must still find the object.
	r.object("ConfigMap", "kept")
	r.expect("kept")
	r.WaitObjects("picked", 0)
}

func TestNamespaceSelectorIsFollowedLive(t *testing.T) {
	t.Parallel()
	r, late := newRecordedEngine(t), newRecordedEngine(t)
	label := func(namespace, labels string) {
		r.apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: " + namespace + ", labels: {" + labels + "}}")
	}
	label(r.ns, "team: $NS")
	r.object("ConfigMap", "early")
	late.object("ConfigMap", "late")
	r.run(`
watches:
  - {name: team, apiVersion: v1, kind: ConfigMap, namespaceSelector: team=$NS, handlers: [first]}`)
	r.expect("early")
	r.WaitObjects("team", 1)

	label(late.ns, "team: $NS")
	r.expect("late")
	r.WaitObjects("team", 2)

	label(r.ns, "")
	r.WaitObjects("team", 1)
	r.object("ConfigMap", "unseen")
	late.object("ConfigMap", "seen")
	r.first.wait("seen")
	r.WaitIdle()
	equal(t, "runs in the namespace that left", r.first.count("unseen"), 0)
	equal(t, "false deletes", r.first.count("early gone"), 0)
}

func TestAnnotationSelector(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"metadataOnly: true", "metadataOnly: false"} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			leaves, joins := r.object("ConfigMap", "leaves", "annotations: {share: 'yes'}"), r.object("ConfigMap", "joins")
			r.run("watches: [{name: shared, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], annotationSelector: share=yes, handlers: [first], " + form + "}]")
			r.expect("leaves")

			r.object("ConfigMap", "never", "annotations: {share: 'no'}")
			r.patch(leaves, `{"metadata":{"annotations":null}}`)
			r.patch(joins, `{"metadata":{"annotations":{"share":"yes"}}}`)
			r.expect("leaves", "joins")
			equal(t, "cached objects", r.Watch("shared").Objects, 1)
			equal(t, "a list", r.names(engine.Query{Kind: configMaps, Namespace: r.ns}), "joins leaves never")
			for name, want := range map[string]bool{"leaves": false, "joins": true, "never": false} {
				selected, err := r.first.client().Selected(t.Context(), r.ref(configMaps, name))
				cluster.Must(t, err)
				equal(t, name+" is selected", selected, want)
			}
		})
	}
}

func TestWhen(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.run(`
watches:
  - name: picky
    apiVersion: v1
    kind: ConfigMap
    namespaces: [$NS]
    when: "oldObject == null ? object.metadata.name.startsWith('yes') : object.data.key != oldObject.data.key"
    handlers: [first]`)
	dropped := r.object("ConfigMap", "dropped")
	yes := r.object("ConfigMap", "yes-1")
	r.expect("yes-1")
	r.WaitObjects("picky", 2)

	r.patch(yes, `{"data":{"other":"x"}}`)
	r.patch(dropped, `{"data":{"key":"changed"}}`)
	r.expect("dropped")

	r.patch(yes, `{"data":{"key":null}}`) // the rule now fails, which lets the event pass
	r.expect("yes-1")

	r.remove(dropped)
	r.expect("dropped gone")
}

func TestResyncQueuesFromTheCache(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.object("ConfigMap", "a")
	r.start(`
watches:
  - {name: again, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], resync: 1s, handlers: [first]}
  - {name: once, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [second]}`)
	r.second.wait("a")
	r.proxy.Reset()
	r.until("two resyncs ran", func() bool { return r.first.count("a") >= 3 })
	equal(t, "runs with no resync", r.second.count("a"), 1)
	r.noRequests(nil)
}
