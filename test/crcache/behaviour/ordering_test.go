package behaviour

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/test/cluster"
)

// These tests hold requests back, to show that neither events nor reads go back in time.

// block holds the next matching request. await returns once it has come, and release lets it go on.
func (r *rig) block(match cluster.Match) (await, release func()) {
	arrived, proceed := make(chan struct{}), make(chan struct{})
	r.proxy.Inject(cluster.Fault{Match: match, Times: 1, Before: func(cluster.Request) {
		close(arrived)
		<-proceed
	}})
	release = sync.OnceFunc(func() { close(proceed) })
	r.t.Cleanup(release)
	return func() {
		r.t.Helper()
		select {
		case <-arrived:
		case <-time.After(cluster.Patience):
			r.t.Fatal("the request to block did not come")
		}
	}, release
}

func scoped(req cluster.Request) bool {
	return req.Resource == "configmaps" && req.Query.Get("labelSelector")+req.Query.Get("fieldSelector") != ""
}

func scopedWatches(req cluster.Request) bool   { return watches(req) && scoped(req) }
func unscopedWatches(req cluster.Request) bool { return watches(req) && !scoped(req) }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// reloadBehind reloads to a scope whose list is older than the events that the handler has had. The events that follow
// that list are held until release is called.
func (r *rig) reloadBehind(scope string, catchUpLimit time.Duration) (events *recorder, release func()) {
	// The server answers the new scope's list at once, but the cache gets the answer late.
	proceed := make(chan struct{})
	deliverList := sync.OnceFunc(func() { close(proceed) })
	defer deliverList()
	direct, err := rest.TransportFor(r.proxy.Config)
	cluster.Must(r.t, err)
	r.options.HTTPClient = &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		reply, err := direct.RoundTrip(req)
		if query := req.URL.Query(); strings.Contains(req.URL.RawQuery, "Selector=") && !query.Has("watch") {
			<-proceed
		}
		return reply, err
	})}
	for _, name := range []string{"recreated", "changed", "deleted"} {
		r.create(r.configMap(name, "keep", "yes"))
	}
	r.writeSpec(specHeader + "watches: []")
	r.start().Cache.(interface{ SetCatchUpLimit(time.Duration) }).SetCatchUpLimit(catchUpLimit)
	events = r.record()
	events.expect("listed recreated:1", "listed changed:1", "listed deleted:1")

	// Unlike a streamed list, a plain one can be let through while the events after it are held.
	r.proxy.Inject(cluster.Fault{Status: http.StatusBadRequest, Match: func(req cluster.Request) bool { return scopedWatches(req) && cluster.Lists(req) }})
	release = r.proxy.HoldEvents(scopedWatches)
	r.scope(scope)
	waitFor(r.t, "the new scope's list", func() bool {
		return r.proxy.Count(func(req cluster.Request) bool { return scoped(req) && req.Verb == "list" && req.Code == http.StatusOK }) > 0
	})
	r.delete("recreated")
	r.create(r.configMap("recreated", "keep", "yes"))
	r.patch("changed", `{"data": {"v": "2"}}`)
	r.patch("changed", `{"data": {"v": "3"}}`)
	r.delete("deleted")
	events.expect("deleted recreated:1", "added recreated:1", "updated changed:1>2", "updated changed:2>3", "deleted deleted:1")
	deliverList()
	waitFor(r.t, "the new scope's watch", func() bool { return r.proxy.OpenWatches(scopedWatches) == 1 })
	return events, release
}

func TestAReloadWaitsForTheNewScopeToCatchUp(t *testing.T) {
	t.Parallel()
	for name, scope := range map[string]string{"labels": "labelSelector: keep", "fields": "fieldSelector: metadata.name!=other"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			events, release := r.reloadBehind(scope, time.Hour)
			r.create(r.configMap("marker", "keep", "yes"))
			events.expect("added marker:1") // Only the old scope can have heard of it.
			release()
			waitFor(t, "the old watch to end", func() bool { return r.proxy.OpenWatches(unscopedWatches) == 0 })
			r.patch("changed", `{"data": {"v": "4"}}`)
			events.expect("updated changed:3>4")
		})
	}
}

func TestAReloadThatCannotCatchUpDeletesNothing(t *testing.T) {
	r := newRig(t)
	events, _ := r.reloadBehind("labelSelector: keep", 100*time.Millisecond)
	waitFor(t, "the old watch to end", func() bool { return r.proxy.OpenWatches(unscopedWatches) == 0 })
	events.expect("added deleted:1") // Its delete is among the events that are held.
	equal(t, "the list", r.names(r, client.HasLabels{"keep"}), "changed:3 recreated:1")
	// With the events held, only another reload can bring a marker.
	r.create(r.configMap("marker", "marker", "yes"))
	r.scope("labelSelector: marker")
	events.expect("added marker:1")
}

func TestReadsDoNotGoBackDuringARelist(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep").start()
	r.create(r.configMap("changed", "keep", "yes"), r.configMap("deleted", "keep", "yes"))
	r.record()
	waitFor(t, "the watch", func() bool { return r.proxy.OpenWatches(watches) == 1 })
	r.proxy.HoldEvents(watches)
	r.patch("changed", `{"data": {"v": "2"}}`)
	r.delete("deleted")
	equal(t, "the live list", r.names(r), "changed:2")

	awaitRelist, _ := r.block(cluster.Lists)
	r.proxy.ExpireWatches(watches)
	awaitRelist()
	obj, err := r.get("changed")
	cluster.Must(t, err)
	equal(t, "the data", obj.Data["v"], "2")
	_, err = r.get("deleted")
	equal(t, "not found", apierrors.IsNotFound(err), true)
}
