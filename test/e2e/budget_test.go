package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

func listing(streams bool) string {
	if streams {
		return "streamed"
	}
	return "paged"
}

// refuseStreamedLists answers as a server does whose WatchList gate is off.
func (r *recordedEngine) refuseStreamedLists() {
	r.proxy.Inject(cluster.Fault{Status: http.StatusUnprocessableEntity, Match: func(q cluster.Request) bool { return q.Query.Has("sendInitialEvents") }})
}

// fill makes ConfigMaps PREFIX-0 and so on. Each has these many bytes that do not compress in its data, and in its metadata.
func (r *recordedEngine) fill(prefix string, n, data, annotation int) {
	r.t.Helper()
	source := rand.NewChaCha8([32]byte{})
	noise := func(size int) string {
		b := make([]byte, size)
		_, _ = source.Read(b)
		return base64.StdEncoding.EncodeToString(b)
	}
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		cm := r.configMap(fmt.Sprint(prefix, "-", i), "value")
		cm.Data["noise"] = noise(data)
		cm.Annotations = map[string]string{"noise": noise(annotation)}
		group.Go(func() error {
			_, err := c.Kube.CoreV1().ConfigMaps(r.ns).Create(r.t.Context(), cm, metav1.CreateOptions{})
			return err
		})
	}
	cluster.Must(r.t, group.Wait())
}

func TestFields(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.fill("big", 4, 100<<10, 0)
	r.run(`
watches:
  - {name: slim, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], fields: [data.key], handlers: [first]}`)
	if bytes := r.Watch("slim").Bytes; bytes == 0 || bytes > 50<<10 {
		t.Errorf("the cache holds %d bytes", bytes)
	}
	r.proxy.Reset()
	equal(t, "a kept field", r.value("big-0", engine.Fields("data.key")), "value")
	r.noRequests(nil)

	for _, opts := range [][]engine.ReadOption{nil, {engine.Fields("data.noise")}} {
		var whole corev1.ConfigMap
		cluster.Must(t, r.first.client().Get(t.Context(), r.ref(configMaps, "big-0"), &whole, opts...))
		if whole.Data["noise"] == "" {
			t.Errorf("a read with %d options got the trimmed object", len(opts))
		}
	}
}

const (
	budget     = 256 << 10
	budgetSpec = `
watches:
  - {name: bounded, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], maxBytes: 256Ki, when: "false", handlers: [first]}
  - {name: secrets, apiVersion: v1, kind: Secret, namespaces: [$NS], handlers: [second]}`
)

func TestMaxBytes(t *testing.T) {
	t.Parallel()
	// Each way of passing the budget is given a function that makes too many objects.
	ways := map[string]func(r *recordedEngine, overflow func()){
		"first list": func(r *recordedEngine, overflow func()) {
			overflow()
			r.start(budgetSpec)
		},
		"paged first list": func(r *recordedEngine, overflow func()) {
			r.refuseStreamedLists()
			overflow()
			r.start(budgetSpec)
		},
		"growth": func(r *recordedEngine, overflow func()) {
			r.run(budgetSpec)
			overflow()
		},
		"relist": func(r *recordedEngine, overflow func()) {
			r.run(budgetSpec)
			r.until("both watches are open", func() bool { return r.proxy.OpenWatches(nil) == 2 })
			release := r.proxy.HoldEvents(nil)
			overflow()
			r.proxy.ExpireWatches(nil)
			release()
		},
	}
	for name, way := range ways {
		t.Run("Degraded on "+name, func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			way(r, func() { r.fill("big", 10, 64<<10, 0) })
			contains(t, "the reason", r.WaitState("bounded", engine.Degraded).Reason, "maxBytes")
			r.WaitObjects("bounded", 10)
			r.withinBudget()
			equal(t, "a live read", r.value("big-9"), "value")
			// No object is lost, and `when` drops nothing that it cannot see whole.
			r.object("ConfigMap", "later")
			r.first.wait("later", "big-0", "big-9")
			r.until("only metadata is watched", func() bool {
				return r.proxy.OpenWatches(func(q cluster.Request) bool { return q.Resource == "configmaps" && !q.MetadataOnly }) == 0
			})
		})
		t.Run("Failed on "+name, func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			way(r, func() { r.fill("big", 10, 0, 64<<10) })
			contains(t, "the reason", r.WaitState("bounded", engine.Failed).Reason, "maxBytes")
			r.withinBudget()
			r.until("the watch is closed", func() bool { return r.proxy.OpenWatches(cluster.On("", "configmaps")) == 0 })
			equal(t, "held by", fmt.Sprint(r.handler("first").HeldBy), "[bounded]")
			equal(t, "a list", r.names(engine.Query{Kind: configMaps, Namespace: r.ns}), "big-0 big-1 big-2 big-3 big-4 big-5 big-6 big-7 big-8 big-9")
			r.second.wait(r.object("Secret", "unaffected").GetName())

			r.load(strings.Replace(budgetSpec, "256Ki", "8Mi", 1))
			r.WaitState("bounded", engine.Synced)
			r.WaitObjects("bounded", 10)
		})
	}
}

func (r *recordedEngine) withinBudget() {
	r.t.Helper()
	m := r.Metrics()
	equal(r.t, "cache_max_bytes", m.Sum("watchwright_cache_max_bytes", "watch", "bounded"), budget)
	if bytes := m.Sum("watchwright_cache_bytes", "watch", "bounded"); bytes > budget {
		r.t.Errorf("the cache holds %.0f bytes", bytes)
	}
}

func TestListIsPagedWhereTheServerDoesNotStream(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	const objects = 520 // above client-go's own page size
	r.fill("small", objects, 0, 0)
	r.refuseStreamedLists()
	// A page's token can expire. The list must then start again, and must not fall back to one huge reply.
	r.proxy.Inject(cluster.Fault{Match: func(q cluster.Request) bool { return q.Query.Has("continue") }, Status: http.StatusGone, Times: 1})
	r.start(configMapsSpec + `
  - {name: metadata, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], metadataOnly: true, labelSelector: ours}`)
	r.WaitSynced()
	equal(t, "whole objects", r.Watch("configmaps").Objects, objects)
	equal(t, "metadata objects", r.Watch("metadata").Objects, objects)
	// At any resourceVersion the server may ignore the limit.
	r.noRequests(func(q cluster.Request) bool {
		return q.Verb == "list" && (!q.Query.Has("limit") || q.Query.Get("resourceVersion") != "")
	})
	if n := r.proxy.Count(cluster.On("list", "configmaps")); n < 5 {
		t.Errorf("%d list requests, want at least two pages of each cache and a retry", n)
	}
	r.first.wait(r.object("ConfigMap", "later").GetName())
}

func TestAListWhosePagesKeepExpiringSaysSo(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	const objects = 120
	r.fill("small", objects, 0, 0)
	r.refuseStreamedLists()
	allow := r.proxy.Inject(cluster.Fault{
		Match: func(q cluster.Request) bool { return q.Query.Has("continue") },
		Error: apierrors.NewResourceExpired("the provided continue parameter is too old"),
	})
	r.start(configMapsSpec)
	r.until("each expiry is counted and logged", func() bool {
		return r.Metrics().Sum("watchwright_watch_errors_total", "watch", "configmaps") >= 2 && strings.Contains(r.Log(), "expired before its last page")
	})
	equal(t, "the state", r.Watch("configmaps").State, engine.Syncing)
	contains(t, "the reason", r.Watch("configmaps").Reason, "expired before its last page")
	r.noRequests(func(q cluster.Request) bool { return q.Verb == "list" && q.Query.Get("limit") != "100" })

	allow()
	r.WaitSynced()
	equal(t, "objects", r.Watch("configmaps").Objects, objects)
}

func TestAWatchThatCanSpillStaysWhole(t *testing.T) {
	t.Parallel()
	r, dir := newRecordedEngine(t), t.TempDir()
	r.options.SpillDir = dir
	r.fill("big", 10, 64<<10, 0)
	r.run(budgetSpec)
	r.WaitState("bounded", engine.Synced)
	r.WaitObjects("bounded", 10)
	r.withinBudget()
	r.proxy.Reset()
	equal(t, "a read", r.value("big-9"), "value")
	r.noRequests(reads)
	equal(t, "the bodies are in the file", r.Metrics().Sum("watchwright_spill_bytes") >= 640<<10, true)
	r.Stop()
	left, err := os.ReadDir(dir)
	cluster.Must(t, err)
	equal(t, "files left", len(left), 0)
}
