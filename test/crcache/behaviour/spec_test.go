package behaviour

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/watchwright/watchwright/crcache"
	"github.com/watchwright/watchwright/test/cluster"
)

var watches = cluster.On("watch", "configmaps")

// Every scope, under every set of the manager's options, must read as the stock cache does with no spec.
func TestScopingChangesNoResult(t *testing.T) {
	t.Parallel()
	home, away := c.Namespace(t), c.Namespace(t)
	here := func(pairs ...string) map[string]string {
		set := map[string]string{"test": home}
		for pair := range slices.Chunk(pairs, 2) {
			set[pair[0]] = pair[1]
		}
		return set
	}
	for _, obj := range []*corev1.ConfigMap{
		{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "in", Labels: here("keep", "yes"), Annotations: map[string]string{"keep": "yes"}}, Data: map[string]string{"v": "1"}},
		{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "out", Labels: here()}, Data: map[string]string{"v": "1", "pad": incompressible(100_000)}},
		{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "hidden", Labels: here("hide", "yes")}, Data: map[string]string{"v": "1"}},
		{ObjectMeta: metav1.ObjectMeta{Namespace: away, Name: "far", Labels: here("keep", "yes")}, Data: map[string]string{"v": "2"}},
	} {
		cluster.Must(t, admin.Create(t.Context(), obj))
	}
	selector, err := labels.Parse("!hide,test=" + home)
	cluster.Must(t, err)
	mark := func(obj any) (any, error) {
		if data := obj.(*corev1.ConfigMap).Data; data["v"] == "1" {
			data["v"] = "transformed"
		}
		return obj, nil
	}
	results := func(r *rig, from cache.Cache) (out []string) {
		cluster.Must(r.t, from.IndexField(r.t.Context(), &corev1.ConfigMap{}, "v", indexByV))
		for _, key := range []string{home + "/in", home + "/out", home + "/hidden", home + "/none", away + "/far", away + "/in", home + "/", home + "/a/b"} {
			namespace, name, _ := strings.Cut(key, "/")
			var obj corev1.ConfigMap
			err := from.Get(r.t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &obj)
			out = append(out, fmt.Sprint(key, obj.Data["v"], len(obj.Data["pad"]), len(obj.ManagedFields), err))
		}
		for _, opts := range [][]client.ListOption{
			{}, {client.InNamespace(home)}, {client.InNamespace(away)}, {client.HasLabels{"keep"}}, {client.MatchingLabels{"hide": "yes"}},
			{client.MatchingFields{"v": "1"}}, {client.MatchingFields{"v": "transformed"}, client.InNamespace(home)},
			{client.MatchingFields{"v": "2"}, client.HasLabels{"keep"}}, {client.MatchingFields{"v": "2"}, client.Limit(1)},
		} {
			out = append(out, fmt.Sprint(opts, r.names(from, opts...)))
		}
		return out
	}
	for name, options := range map[string]cache.Options{
		"labels":     {DefaultLabelSelector: selector},
		"namespace":  {DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", home), DefaultTransform: mark},
		"namespaces": {DefaultNamespaces: map[string]cache.Config{home: {FieldSelector: fields.OneTermNotEqualSelector("metadata.name", "hidden")}, away: {}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.options = options
			want := results(r, r.run(cache.New))
			for _, scope := range []string{
				"labelSelector: keep", "annotationSelector: keep", "fieldSelector: metadata.name=in", "maxBytes: 32Ki",
				"namespaces: [" + away + "]", "namespaceSelector: kubernetes.io/metadata.name=" + home,
			} {
				r.ours.SpecFile = ""
				for at, got := range results(r, r.scope(scope).start()) {
					equal(t, scope, got, want[at])
				}
			}
		})
	}
}

func incompressible(size int) string {
	var text strings.Builder
	for state := uint64(size); text.Len() < size; {
		state = state*6364136223846793005 + 1442695040888963407
		fmt.Fprintf(&text, "%08x", state>>32)
	}
	return text.String()
}

func TestOnlyWhatTheCacheCannotAnswerGoesToTheServer(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep").start()
	r.create(r.configMap("in", "keep", "yes"), r.configMap("out"))
	r.record().expect("listed in:1")
	r.proxy.Reset()
	_, err := r.get("in")
	cluster.Must(t, err)
	equal(t, "a covered list", r.names(r, client.MatchingLabels{"keep": "yes"}), "in:1")
	equal(t, "live reads", r.liveReads(), 0)
	_, err = r.get("out")
	cluster.Must(t, err)
	equal(t, "a list that is not covered", r.names(r), "in:1 out:1")
	equal(t, "live reads", r.liveReads(), 2)

	r.proxy.Inject(cluster.Fault{Match: cluster.On("", "configmaps"), Status: http.StatusForbidden})
	_, err = r.get("out")
	equal(t, "a failed read is not a missing object", apierrors.IsForbidden(err), true)
}

func TestACachedReadIsNoOlderThanALiveOne(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep").start()
	r.create(r.configMap("changed", "keep", "yes"), r.configMap("deleted", "keep", "yes"))
	r.record()
	r.proxy.HoldEvents(watches)
	r.patch("changed", `{"data": {"v": "2"}}`)
	r.delete("deleted")
	equal(t, "the live list", r.names(r), "changed:2")
	obj, err := r.get("changed")
	cluster.Must(t, err)
	equal(t, "the data", obj.Data["v"], "2")
	_, err = r.get("deleted")
	equal(t, "not found", apierrors.IsNotFound(err), true)
}

func TestDropManagedFields(t *testing.T) {
	r := newRig(t).scope("dropManagedFields: true, labelSelector: keep").start()
	r.create(r.configMap("cached", "keep", "yes"), r.configMap("live"))
	for _, name := range []string{"cached", "live"} {
		obj, err := r.get(name)
		cluster.Must(t, err)
		equal(t, name, fmt.Sprint(obj.ManagedFields, obj.Data), "[] map[v:1]")
	}
}

func TestLeavingASelectorIsNoDeletion(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep")
	r.options.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"managed": "yes"})
	for _, name := range []string{"leaves", "deleted", "unmanaged", "returns", "other"} {
		r.create(r.configMap(name, "keep", "yes", "managed", "yes"))
	}
	events := r.start().record()
	events.expect("listed leaves:1", "listed deleted:1", "listed unmanaged:1", "listed returns:1", "listed other:1")

	// While the server will not say which it was, nothing is reported and other events go on.
	allow := r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "configmaps"), Status: http.StatusInternalServerError})
	r.patch("leaves", `{"metadata": {"labels": {"keep": null}}, "data": {"v": "2"}}`)
	r.delete("deleted")
	r.patch("unmanaged", `{"metadata": {"labels": {"managed": null}}}`)
	r.patch("returns", `{"metadata": {"labels": {"keep": null}}}`)
	r.patch("returns", `{"metadata": {"labels": {"keep": "yes"}}, "data": {"v": "3"}}`)
	r.patch("other", `{"data": {"v": "4"}}`)
	events.expect("updated returns:1>3", "updated other:1>4")
	allow()
	// Leaving the manager's own selector is a delete, as it is with the stock cache.
	events.expect("updated leaves:1>2", "deleted deleted:1", "deleted unmanaged:1")
}

func TestManyDeparturesTakeOneList(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep")
	var listed, want []string
	for n := range 40 {
		r.create(r.configMap(fmt.Sprint("n", n), "keep", "yes"))
		listed = append(listed, fmt.Sprintf("listed n%d:1", n))
		want = append(want, fmt.Sprintf("missing n%d:1", n))
	}
	events := r.start().record()
	events.expect(listed...)
	r.proxy.Inject(cluster.Fault{Status: http.StatusInternalServerError, Match: func(req cluster.Request) bool { return req.Verb == "get" && req.MetadataOnly }})
	release := r.proxy.HoldEvents(watches)
	r.patch("n0", `{"metadata": {"labels": null}, "data": {"v": "2"}}`)
	want[0] = "updated n0:1>2"
	cluster.Must(t, admin.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace(r.ns), client.HasLabels{"keep"}))
	r.proxy.ExpireWatches(watches)
	release()
	events.expect(want...)
}

func TestANamespaceThatLeavesTheSelectorDeletesNothing(t *testing.T) {
	r := newRig(t)
	r.options.DefaultNamespaces = nil
	r.labelNamespace(`"` + r.ns + `"`)
	r.create(r.configMap("alive"), r.configMap("gone"))
	events := r.scope("namespaceSelector: cached=" + r.ns).start().record()
	events.expect("listed alive:1", "listed gone:1")
	r.proxy.HoldEvents(watches)
	r.delete("gone")
	r.labelNamespace("null")
	events.expect("missing gone:1")
	equal(t, "the list", r.names(r, client.InNamespace(r.ns)), "alive:1")
	events.expect()
}

// The server has no kind left to ask about, but the watch did report the deletion.
func TestDeletingACRDDeletesItsScopedObjects(t *testing.T) {
	r := newRig(t)
	crd := c.MustApply(t, "", strings.NewReplacer("widget", "gadget", "Widget", "Gadget").Replace(widgetCRD))
	gadget := c.MustApply(t, r.ns, "{apiVersion: example.com/v1, kind: Gadget, metadata: {name: a, labels: {keep: a}}}")
	r.writeSpec(specHeader + "watches: [{name: gadgets, apiVersion: example.com/v1, kind: Gadget, labelSelector: keep}]")
	informer, err := r.start().GetInformer(t.Context(), gadget)
	cluster.Must(t, err)
	var deletes atomic.Int32
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { deletes.Add(1) }})
	cluster.Must(t, err)

	allow := r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "gadgets"), Status: http.StatusInternalServerError})
	cluster.Must(t, admin.Delete(t.Context(), crd))
	waitFor(t, "the kind to go", func() bool {
		_, err := c.Discover(gadget.GroupVersionKind())
		return apierrors.IsNotFound(err)
	})
	allow()
	waitFor(t, "the delete event", func() bool { return deletes.Load() == 1 })
}

// A handler may write an event's object back, so it must be whole. This test is not parallel, because it reads a metric.
func TestOverMaxBytesEventsStayWhole(t *testing.T) {
	r := newSerialRig(t).scope("maxBytes: 32Ki").start()
	r.create(r.configMap("small"))
	events := r.record()
	r.create(r.largeMetadata("large"))
	events.expect("listed small:1", "added large:1")
	awaitMetric(t, 1, "watchwright_watch_state", "kind", "ConfigMap", "state", "Degraded")
	r.patch("small", `{"data": {"v": "2"}}`)
	cluster.Must(t, admin.Update(t.Context(), events.expect("updated small:1>2")))
	equal(t, "what the server has", r.names(admin, client.InNamespace(r.ns)), "large:1 small:2")
	equal(t, "the list", r.names(r), "large:1 small:2")
	r.delete("large")
	awaitMetric(t, 1, "watchwright_watch_state", "kind", "ConfigMap", "state", "Synced")
}

func TestAVersionThatIsNoLongerServedIsNotAMissingObject(t *testing.T) {
	r := newRig(t)
	crd := strings.NewReplacer("widget", "gizmo", "Widget", "Gizmo").Replace(widgetCRD)
	c.MustApply(t, "", crd)
	gizmo := c.MustApply(t, r.ns, "{apiVersion: example.com/v1, kind: Gizmo, metadata: {name: a}}")
	get := func() error { return r.Get(t.Context(), client.ObjectKeyFromObject(gizmo), gizmo.DeepCopy()) }
	var told atomic.Bool
	r.options.DefaultWatchErrorHandler = func(_ context.Context, _ *toolscache.Reflector, err error) {
		told.CompareAndSwap(false, apierrors.IsNotFound(err))
	}
	r.start()
	cluster.Must(t, get())
	c.MustApply(t, "", strings.Replace(crd, "served: true", "served: false", 1))
	waitFor(t, "the read to fail", func() bool { return get() != nil })
	if err := get(); err == nil || apierrors.IsNotFound(err) {
		t.Errorf("got %v, want an error that is not NotFound", err)
	}
	waitFor(t, "the watch error handler", told.Load)
}

// This test is not parallel, because any cache that loads a spec sets the metric that it reads.
func TestReload(t *testing.T) {
	r := newSerialRig(t)
	r.writeSpec(specHeader + "watches: []")
	r.create(r.configMap("in", "keep", "yes"), r.configMap("out"), r.configMap("changed", "keep", "yes"), r.configMap("gone", "keep", "yes"))
	events := r.start().record()
	events.expect("listed in:1", "listed out:1", "listed changed:1", "listed gone:1")
	cluster.Must(t, r.IndexField(t.Context(), &corev1.ConfigMap{}, "v", indexByV))
	selecting := func(selector string) cluster.Match {
		return func(req cluster.Request) bool { return watches(req) && req.Query.Get("labelSelector") == selector }
	}

	// The changes that the old scope never hears of still reach the handler, and what is out of scope is not deleted.
	release := r.proxy.HoldEvents(selecting(""))
	r.patch("changed", `{"data": {"v": "2"}}`)
	r.delete("gone")
	r.scope("labelSelector: keep")
	events.expect("updated changed:1>2", "missing gone:1")
	waitFor(t, "the old watch to end", func() bool { return r.proxy.OpenWatches(selecting("")) == 0 })
	release()
	equal(t, "the index", r.names(r, client.MatchingFields{"v": "1"}, client.HasLabels{"keep"}), "in:1")

	// Neither an invalid spec nor one that the server refuses disturbs the last good one.
	r.scope("labelSelector: keep, when: 'true'")
	awaitMetric(t, 0, "watchwright_reload_success")
	r.scope("labelSelector: keep")
	awaitMetric(t, 1, "watchwright_reload_success")
	r.scope("fieldSelector: no.such.field=1")
	waitFor(t, "the refusal", func() bool {
		return r.proxy.Count(func(req cluster.Request) bool { return req.Code == http.StatusBadRequest }) > 0
	})
	awaitMetric(t, 0, "watchwright_reload_success")
	awaitMetric(t, 1, "watchwright_watch_state", "kind", "ConfigMap", "state", "Failed")
	r.patch("in", `{"data": {"v": "2"}}`)
	events.expect("updated in:1>2")

	r.writeSpec(specHeader + "watches: []")
	events.expect("added out:1")
	awaitMetric(t, 1, "watchwright_reload_success")
	waitFor(t, "one watch", func() bool { return r.proxy.OpenWatches(watches) == 1 })
}

func awaitMetric(t *testing.T, want float64, name string, labels ...string) {
	t.Helper()
	waitFor(t, fmt.Sprint(name, labels, " to be ", want), func() bool {
		m, err := cluster.Gather(metrics.Registry)
		return err == nil && m.Sum(name, labels...) == want
	})
}

func TestSpecsThatAreRefused(t *testing.T) {
	const pods = "{name: pods, apiVersion: v1, kind: Pod"
	r := newRig(t)
	for text, want := range map[string]string{
		"watches: [" + pods + ", labelSelectr: a}]":                                                             "spec.yaml:3: watches[0].labelSelectr",
		"watches: [" + pods + ", handlers: [log]}]":                                                             `watch "pods": handlers cannot be used`,
		"watches: [" + pods + ", when: 'true'}]":                                                                "when cannot be used",
		"watches: [" + pods + ", fields: [spec]}]":                                                              "fields cannot be used",
		"watches: [" + pods + ", metadataOnly: true}]":                                                          "metadataOnly cannot be used",
		"watches: [" + pods + ", labelSelector: a, owner: {apiVersion: v1, kind: Node}, backfill: {label: a}}]": "set SpillDir",
		"watches: [" + pods + ", indexes: [spec.nodeName]}]":                                                    "IndexField",
		"watches: [" + pods + ", resync: 1h}]":                                                                  "SyncPeriod",
		"watches: [" + pods + ", optional: true}]":                                                              "optional cannot be used",
		"watches: [" + pods + ", owner: {apiVersion: v1, kind: Node}}]":                                         "owner cannot be used",
		"watches: [" + pods + "}]\nkinds: [{apiVersion: example.com/v1, kind: Thing, spec: {size: integer}}]":   "kinds, serviceAccountName and onRemoval cannot be used",
		"watches: []\nhandlers: [{name: log}]":                                                                  "handlers cannot be used",
		"watches: [" + pods + "}, {name: again, apiVersion: v1, kind: Pod}]":                                    `"pods" and "again" are both for Pod`,
		"watches: [{name: n, apiVersion: v1, kind: Node, namespaces: [a]}]":                                     "Node is cluster-scoped",
	} {
		r.writeSpec(specHeader + text)
		if _, err := crcache.New(r.ours)(c.Config, r.options); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "spec.yaml") {
			t.Errorf("%s: got %v, want the file's name and %q", text, err, want)
		}
	}
	if _, err := crcache.New(crcache.Options{SpecFile: r.ours.SpecFile + ".absent"})(c.Config, r.options); err == nil {
		t.Error("a missing spec was accepted")
	}
}

// This test has LimitRanges to itself, because the registry is global.
func TestMetrics(t *testing.T) {
	r := newRig(t)
	r.writeSpec(specHeader + "watches: [{name: limits, apiVersion: v1, kind: LimitRange, labelSelector: keep}]")
	r.create(&corev1.LimitRange{ObjectMeta: r.configMap("in", "keep", "yes").ObjectMeta}, &corev1.LimitRange{ObjectMeta: r.configMap("out").ObjectMeta})
	before, err := cluster.Gather(metrics.Registry)
	cluster.Must(t, err)
	cluster.Must(t, r.start().List(t.Context(), &corev1.LimitRangeList{}))
	for _, name := range []string{"in", "out", "out"} {
		cluster.Must(t, r.Get(t.Context(), client.ObjectKey{Namespace: r.ns, Name: name}, &corev1.LimitRange{}))
	}
	m, err := cluster.Gather(metrics.Registry)
	cluster.Must(t, err)
	equal(t, "objects", m.Sum("watchwright_cache_objects", "kind", "LimitRange"), 1)
	equal(t, "bytes are counted", m.Sum("watchwright_cache_bytes", "kind", "LimitRange") > 100, true)
	equal(t, "informers with a state", m.Sum("watchwright_watch_state", "kind", "LimitRange"), 1)
	for reason, want := range map[string]float64{"get": 2, "list": 1} {
		series := []string{"kind", "LimitRange", "reason", reason}
		equal(t, reason, m.Sum("watchwright_cache_live_reads_total", series...)-before.Sum("watchwright_cache_live_reads_total", series...), want)
	}
}

func (r *rig) largeMetadata(name string) *corev1.ConfigMap {
	obj := r.configMap(name, "keep", "yes")
	obj.Annotations = map[string]string{"pad": incompressible(100_000)}
	return obj
}

func TestListAndWatchAreTheOnlyVerbsNeeded(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep")
	r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "configmaps"), Status: http.StatusForbidden})
	r.create(r.configMap("leaves", "keep", "yes"), r.configMap("deleted", "keep", "yes"))
	events := r.start().record()
	r.patch("leaves", `{"metadata": {"labels": null}, "data": {"v": "2"}}`)
	r.delete("deleted")
	events.expect("listed leaves:1", "listed deleted:1", "updated leaves:1>2", "deleted deleted:1")
	obj, err := r.get("leaves")
	cluster.Must(t, err)
	equal(t, "the data", obj.Data["v"], "2")
	_, err = r.get("deleted")
	equal(t, "not found", apierrors.IsNotFound(err), true)
}
