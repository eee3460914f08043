package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

const (
	widget      = "apiVersion: $GROUP/v1\nkind: Widget\nmetadata: {name: w}"
	widgetsSpec = `
watches:
  - {name: widgets, apiVersion: $GROUP/v1, kind: Widget, handlers: [first]}`
	watchConfigMapsForSecond = `
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [second]}`
)

func (r *recordedEngine) widgets(version string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.group, Version: version, Kind: "Widget"}
}

// listError returns how a handler's List ends. An empty list is nil.
func (r *recordedEngine) listError(kind schema.GroupVersionKind) error {
	for _, err := range r.first.client().List(r.t.Context(), engine.Query{Kind: kind, Namespace: r.ns}) {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestCRDComesAndGoesFiveTimes(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.start(widgetsSpec)
	const rounds = 5
	for round := 1; round <= rounds; round++ {
		r.WaitState("widgets", engine.WaitingForKind)
		definition := r.apply(crd(r.group, "Widget", "Namespaced", "v1"))
		start := time.Now()
		r.WaitState("widgets", engine.Synced)
		t.Logf("the kind was noticed after %s", time.Since(start).Round(time.Millisecond))
		r.apply(widget)
		r.first.wait("w")

		r.remove(definition)
		start = time.Now()
		r.WaitState("widgets", engine.WaitingForKind)
		t.Logf("its removal was noticed after %s", time.Since(start).Round(time.Millisecond))
		equal(t, "adds", r.events("widgets", "add"), round)
		equal(t, "deletes", r.events("widgets", "delete"), round)
		r.first.reset()
	}
	if n := strings.Count(r.Log(), "level=WARN") + strings.Count(r.Log(), "level=ERROR"); n > 2*rounds {
		t.Errorf("%d warnings and errors in %d rounds", n, rounds)
	}
	r.proxy.Reset()
	time.Sleep(2 * time.Second) // The check is of a rate, so time must pass.
	if requests := r.proxy.Requests(nil); len(requests) > 5 {
		t.Errorf("waiting for the kind floods the server: %v", requests)
	}
}

func TestKindChangesScope(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	definition := r.apply(crd(r.group, "Widget", "Namespaced", "v1"))
	r.apply(widget)
	r.start(widgetsSpec)
	r.expect("w")

	r.remove(definition)
	r.apply(crd(r.group, "Widget", "Cluster", "v1"))
	r.apply(strings.Replace(widget, "name: w", "name: global", 1))
	r.first.wait("global")
	r.WaitObjects("widgets", 1)
	// A write shows that the client has learnt the new scope too.
	meta, err := r.first.client().GetMetadata(t.Context(), r.ref(r.widgets("v1"), "global"))
	cluster.Must(t, err)
	cluster.Must(t, r.first.client().Delete(t.Context(), r.ref(r.widgets("v1"), "global"), meta.UID, engine.DeleteOptions{}))
	r.first.wait("global gone")
}

func TestOneVersionStopsBeingServed(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.apply(crd(r.group, "Widget", "Namespaced", "v1", "v2"))
	w := r.apply(widget)
	r.run(`
watches:
  - {name: v2, apiVersion: $GROUP/v2, kind: Widget, handlers: [first]}
  - {name: v1, apiVersion: $GROUP/v1, kind: Widget, handlers: [second]}`)
	r.expect("w")

	r.apply(crd(r.group, "Widget", "Namespaced", "v1", "-v2"))
	r.WaitState("v2", engine.WaitingForKind)
	_, err := r.first.client().GetMetadata(t.Context(), r.ref(r.widgets("v2"), "w"))
	if !errors.Is(err, engine.ErrKindNotServed) || apierrors.IsNotFound(err) {
		t.Errorf("reading the unserved version: %v, want ErrKindNotServed", err)
	}
	before := r.second.count("w")
	r.patch(w, `{"spec":{"n":1}}`)
	r.until("the other version's handler ran", func() bool { return r.second.count("w") > before })
	equal(t, "state of the other watch", r.Watch("v1").State, engine.Synced)

	r.apply(crd(r.group, "Widget", "Namespaced", "v1", "v2"))
	r.expect("w")
	equal(t, "delete events", r.events("v1", "delete")+r.events("v2", "delete"), 0)
	equal(t, "false deletes", r.second.count("w gone"), 0)
}

func TestForbiddenKind(t *testing.T) {
	t.Parallel()
	user, err := c.NewUser(t.Context(), cluster.Rule("", "configmaps", "get", "list", "watch"))
	cluster.Must(t, err)
	r := newRecordedEngineIn(t, c.Namespace(t), user.Config)
	r.object("ConfigMap", "open")
	r.object("Secret", "locked")
	// Optional excuses a missing kind, but not a refusal.
	r.start(`
watches:
  - {name: secrets, apiVersion: v1, kind: Secret, namespaces: [$NS], optional: true, handlers: [first]}
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [first, second]}`)
	r.second.wait("open")
	contains(t, "the reason", r.WaitState("secrets", engine.Forbidden).Reason, "list", "secrets")
	equal(t, "state metric", r.Metrics().Sum("watchwright_watch_state", "watch", "secrets", "state", "Forbidden"), 1)
	cluster.Must(t, r.Ready())
	equal(t, "held by", fmt.Sprint(r.handler("first").HeldBy), "[secrets]")
	equal(t, "reconciles of the held handler", r.first.count("open"), 0)
	if _, err := r.first.client().GetMetadata(t.Context(), r.ref(secrets, "locked"), engine.TrustMiss()); !apierrors.IsForbidden(err) {
		t.Errorf("Get: %v, want Forbidden", err)
	}
	if err := r.listError(secrets); !apierrors.IsForbidden(err) {
		t.Errorf("List: %v, want Forbidden", err)
	}

	cluster.Must(t, user.Grant(t.Context(), r.ns, cluster.Rule("", "secrets", "get", "list", "watch")))
	r.expect("open", "locked")
}

func TestAggregatedAPIIsDown(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.object("ConfigMap", "a")
	// The Service does not exist, so the server answers 503 without calling anything.
	service := r.apply(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.$GROUP}
spec: {group: $GROUP, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: $NS, name: absent}}`)
	r.until("the group is unavailable", func() bool {
		_, err := c.Discover(r.widgets("v1"))
		return apierrors.IsServiceUnavailable(err)
	})
	r.start(`
watches:
  - {name: widgets, apiVersion: $GROUP/v1, kind: Widget, optional: true, handlers: [first]}` + watchConfigMapsForSecond)
	r.second.wait("a")
	r.until("the reason names the group", func() bool { return strings.Contains(r.Watch("widgets").Reason, r.group) })
	// Optional excuses a kind that is known to be absent, which this one is not.
	equal(t, "held by", fmt.Sprint(r.handler("first").HeldBy), "[widgets]")
	if err := r.listError(r.widgets("v1")); err == nil || errors.Is(err, engine.ErrKindNotServed) || apierrors.IsNotFound(err) {
		t.Errorf("List during the outage: %v", err)
	}

	r.remove(service)
	r.apply(crd(r.group, "Widget", "Namespaced", "v1"))
	r.apply(widget)
	r.expect("w")
}

func TestOnlyARequiredKindHoldsBack(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.object("ConfigMap", "a")
	r.start(widgetsSpec + `
  - {name: spare, apiVersion: $GROUP/v1, kind: Widget, optional: true, handlers: [second]}
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [first, second]}`)
	r.second.wait("a")
	r.WaitState("widgets", engine.WaitingForKind)
	equal(t, "reconciles of the held handler", r.first.count("a"), 0)
	equal(t, "held metric", r.Metrics().Sum("watchwright_handler_held", "handler", "first"), 1)

	r.apply(crd(r.group, "Widget", "Namespaced", "v1"))
	r.expect("a")
}
