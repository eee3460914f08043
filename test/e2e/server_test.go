package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// These tests put the engine before a server that misbehaves, or that refuses part of what a watch asks for.

func TestWatchesThatEndInAnErrorBackOffAndAreReported(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusInternalServerError, http.StatusGone, http.StatusTooManyRequests} {
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			heal := r.proxy.Inject(cluster.Fault{Match: cluster.On("watch", "configmaps"), WatchError: code})
			r.start(configMapsSpec)
			r.until("the status has the error", func() bool {
				w := r.Status().Watches
				return len(w) > 0 && w[0].State == engine.Syncing && strings.Contains(w[0].Reason, cluster.InjectedWatchError)
			})
			r.until("the log has the error", func() bool { return strings.Contains(r.Log(), cluster.InjectedWatchError) })
			r.until("the errors are counted", func() bool { return r.Metrics().Sum("watchwright_watch_errors_total") >= 3 })
			heal()
			r.object("ConfigMap", "after")
			r.first.wait("after")
		})
	}
}

func TestWatchesThatCloseAtOnceAreReported(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.start(configMapsSpec)
	r.until("the log has the cause", func() bool {
		r.proxy.CutWatches(nil)
		return strings.Contains(r.Log(), "closed the watch at once")
	})
}

func TestAServerThatIgnoresSendInitialEventsIsListed(t *testing.T) {
	t.Parallel()
	for _, busy := range []bool{false, true} {
		t.Run(fmt.Sprint("busy=", busy), func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			existing := r.object("ConfigMap", "existing")
			r.proxy.Inject(cluster.Fault{Match: cluster.On("watch", ""), EditQuery: func(q url.Values) {
				q.Del("sendInitialEvents")
				q.Del("resourceVersionMatch")
				q.Del("allowWatchBookmarks") // With it, a watch that names no version gets the bookmark anyway.
			}})
			r.start(configMapsSpec)
			r.until("the object is reconciled", func() bool {
				if busy { // The stream never falls silent.
					r.patch(existing, fmt.Sprintf(`{"data":{"key":%q}}`, time.Now()))
				}
				return r.first.count("existing") > 0
			})
			contains(t, "the log", r.Log(), "does not stream lists")

			// The server is not asked to stream again.
			r.proxy.Reset()
			r.until("the watch is open", func() bool { return r.proxy.ExpireWatches(nil) > 0 })
			r.until("it has listed again", func() bool { return r.proxy.Count(cluster.On("list", "configmaps")) > 0 })
			r.noRequests(func(q cluster.Request) bool { return q.Query.Has("sendInitialEvents") })
		})
	}
}

func TestAForbiddenNamespaceHoldsBackOnlyItself(t *testing.T) {
	t.Parallel()
	for _, scope := range []string{"namespaceSelector: team=$NS", "namespaces: [$NS, $NS-b]"} {
		t.Run(scope[:11], func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			closed := r.ns + "-b"
			join := func(name string) {
				r.apply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {team: $NS}}}", name))
			}
			grant := r.proxy.Inject(cluster.Fault{Status: http.StatusForbidden, Match: func(q cluster.Request) bool {
				return q.Resource == "configmaps" && q.Namespace == closed
			}})
			join(r.ns)
			r.object("ConfigMap", "before")
			r.start(`
watches:
  - {name: maps, apiVersion: v1, kind: ConfigMap, handlers: [first], ` + scope + `}
  - {name: secrets, apiVersion: v1, kind: Secret, namespaces: [$NS, $NS-b], handlers: [first]}`)
			r.expect("before")

			join(closed)
			contains(t, "the reason", r.WaitState("maps", engine.Forbidden).Reason, "in namespace "+closed)
			r.until("the namespace is held", func() bool { return r.Metrics().Sum("watchwright_handler_held_namespaces", "handler", "first") == 1 })
			c.MustApply(t, closed, "{apiVersion: v1, kind: Secret, metadata: {name: held}}")
			r.WaitObjects("secrets", 1)
			r.object("ConfigMap", "served")
			r.expect("served")

			grant()
			r.expect("held")
			r.WaitState("maps", engine.Synced)
		})
	}
}

func TestAbsentKindsShareOneWatchOnEachRegistry(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	spec, names := "watches:", []string{"Ant", "Bee", "Cat"}
	for _, kind := range names {
		spec += fmt.Sprintf("\n  - {name: %s, apiVersion: $GROUP/v1, kind: %s, optional: true}", strings.ToLower(kind), kind)
	}
	r.start(spec)
	for _, kind := range names {
		r.WaitState(strings.ToLower(kind), engine.WaitingForKind)
	}
	for i, kind := range names {
		for _, registry := range []string{"customresourcedefinitions", "apiservices"} {
			r.until("one watch on "+registry, func() bool { return r.proxy.OpenWatches(cluster.On("watch", registry)) == 1 })
			equal(t, fmt.Sprint("requests for ", registry, " after ", i, " kinds came"), r.proxy.Count(cluster.On("", registry)), 1)
		}
		r.apply(crd(r.group, kind, "Namespaced", "v1"))
		r.WaitState(strings.ToLower(kind), engine.Synced)
	}
	r.until("the last waiter has closed the watches", func() bool {
		return r.proxy.OpenWatches(cluster.On("watch", "customresourcedefinitions")) == 0
	})
}

func TestABusyWatchIsRenewedWithoutAListOrALostEvent(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.run(configMapsSpec)
	const objects = 120
	for i := range objects {
		r.object("ConfigMap", fmt.Sprint("busy-", i))
	}
	r.until("every object is cached", func() bool { return r.Status().Watches[0].Objects == objects })
	equal(t, "lists", r.proxy.Count(listsOf("configmaps")), 1)
	equal(t, "watches", r.proxy.Count(cluster.On("watch", "configmaps")), 2)
	equal(t, "errors", r.Metrics().Sum("watchwright_watch_errors_total"), 0)
}
