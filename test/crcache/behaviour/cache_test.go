package behaviour

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	goruntime "runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/crcache"
	"github.com/watchwright/watchwright/test/cluster"
)

// refuseStreamedLists makes the server answer as one that has only paged lists.
func refuseStreamedLists(r *rig) {
	r.proxy.Inject(cluster.Fault{Status: http.StatusUnprocessableEntity, Match: func(req cluster.Request) bool {
		return req.Query.Has("sendInitialEvents")
	}})
}

func TestObjectsEqualThoseOfTheStockCache(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"streamed":    func(*rig) {},
		"paged":       refuseStreamedLists,
		"JSON":        func(r *rig) { r.proxy.Config.ContentType = runtime.ContentTypeJSON },
		"JSON, paged": func(r *rig) { r.proxy.Config.ContentType = runtime.ContentTypeJSON; refuseStreamedLists(r) },
		"dropManagedFields": func(r *rig) {
			r.options.DefaultTransform = cache.TransformStripManagedFields()
			r.writeSpec(specHeader + "watches: [{name: widgets, apiVersion: example.com/v1, kind: Widget, dropManagedFields: true}]")
		},
		"with transforms": func(r *rig) { r.options.DefaultTransform = cache.TransformStripManagedFields() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.options.DefaultNamespaces, r.options.DefaultFieldSelector = nil, fields.OneTermEqualSelector("metadata.namespace", r.ns)
			change(r)
			const metadata = "metadata: {name: a, annotations: {kubectl.kubernetes.io/last-applied-configuration: '{}'}}\n"
			c.MustApply(t, r.ns, "apiVersion: v1\nkind: Secret\n"+metadata+"stringData: {key: value}")
			c.MustApply(t, r.ns, "apiVersion: v1\nkind: Pod\n"+metadata+"spec: {containers: [{name: a, image: a, resources: {limits: {cpu: 1500m}}}]}")
			c.MustApply(t, r.ns, "apiVersion: example.com/v1\nkind: Widget\n"+metadata+"size: 9007199254740993\nunknownToGo: 1.5\nparts: []")
			ours, stock := r.start(), r.run(cache.New)

			for _, kind := range []schema.GroupVersionKind{{Version: "v1", Kind: "Secret"}, {Version: "v1", Kind: "Pod"}, widgetVersion.WithKind("Widget")} {
				listKind := kind.GroupVersion().WithKind(kind.Kind + "List")
				typed, _ := scheme.New(kind)
				typedList, _ := scheme.New(listKind)
				for _, obj := range []runtime.Object{
					typed, &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{},
					typedList, &unstructured.UnstructuredList{}, &metav1.PartialObjectMetadataList{},
				} {
					read := func(from client.Reader) runtime.Object {
						out := obj.DeepCopyObject()
						if list, ok := out.(client.ObjectList); ok && meta.IsListType(out) {
							out.GetObjectKind().SetGroupVersionKind(listKind)
							cluster.Must(t, from.List(t.Context(), list))
							return out
						}
						out.GetObjectKind().SetGroupVersionKind(kind)
						out.(client.Object).SetLabels(map[string]string{"left": "over"})
						cluster.Must(t, from.Get(t.Context(), client.ObjectKey{Namespace: r.ns, Name: "a"}, out.(client.Object)))
						if kept := out.(client.Object); len(kept.GetAnnotations()) != 1 || (kept.GetManagedFields() == nil) != (r.options.DefaultTransform != nil) {
							t.Errorf("%s as %T is incomplete: %v", kind.Kind, obj, kept)
						}
						return out
					}
					if diff := cmp.Diff(read(stock), read(ours)); diff != "" {
						t.Errorf("%s as %T (-stock +ours):\n%s", kind.Kind, obj, diff)
					}
				}
			}
		})
	}
}

func TestAPagedListIsComplete(t *testing.T) {
	r := newRig(t)
	refuseStreamedLists(r)
	r.proxy.Inject(cluster.Fault{Match: cluster.On("list", "configmaps"), EditQuery: func(q url.Values) { q.Set("limit", "2") }})
	r.create(r.configMap("a"), r.configMap("b"), r.configMap("c"))
	equal(t, "the list", r.names(r.start()), "a:1 b:1 c:1")
	equal(t, "pages", r.liveReads(), 2)
}

func TestEvents(t *testing.T) {
	r := newRig(t).start()
	r.create(r.configMap("early"))
	events := r.record()
	events.expect("listed early:1")

	held := r.configMap("held")
	held.Finalizers = []string{"example.com/hold"}
	r.create(held)
	r.patch("held", `{"data": {"v": "2"}}`)
	r.delete("held")
	last := events.expect("added held:1", "updated held:1>2", "updated held:2>2")
	r.patch("held", `{"metadata": {"finalizers": null}}`)
	if final := events.expect("deleted held:2"); final.ResourceVersion == last.ResourceVersion {
		t.Error("the delete event has the cached object, not the final one")
	}

	release := r.proxy.HoldEvents(cluster.On("watch", "configmaps"))
	r.delete("early")
	r.create(r.configMap("late"))
	r.proxy.ExpireWatches(cluster.On("watch", "configmaps"))
	release()
	events.expect("missing early:1", "added late:1")

	other := r.record()
	cluster.Must(t, events.informer.RemoveEventHandler(events.registration))
	r.delete("late")
	other.expect("listed late:1", "deleted late:1")
	events.expect()
	equal(t, "reads from the server", r.proxy.Count(cluster.On("get", "configmaps")), 0)
}

func TestASlowHandlerHoldsUpNoOther(t *testing.T) {
	r := newRig(t).start()
	r.create(r.configMap("a"))
	slow, quick := r.attach(&recorder{gate: make(chan struct{})}, toolscache.HandlerOptions{}), r.record()
	want := []string{"listed a:1"}
	for v := 2; v < 20; v++ {
		r.patch("a", fmt.Sprintf(`{"data": {"v": "%d"}}`, v))
		want = append(want, fmt.Sprintf("updated a:%d>%d", v-1, v))
	}
	quick.expect(slices.Clone(want)...)
	equal(t, "the slow handler has synced", slow.registration.HasSynced(), false)
	close(slow.gate)
	waitFor(t, "the slow handler to get every event, in order", func() bool { return slices.Equal(slow.seen(), want) })
	equal(t, "the slow handler has synced", slow.registration.HasSynced(), true)
}

func TestResync(t *testing.T) {
	r := newRig(t)
	r.options.SyncPeriod = new(time.Second)
	r.create(r.configMap("a"))
	never := r.start().attach(&recorder{}, toolscache.HandlerOptions{ResyncPeriod: new(time.Duration(0))})
	events := r.record()
	waitFor(t, "two resyncs", func() bool { return len(events.seen()) > 2 })
	equal(t, "the event", events.seen()[2], "updated a:1>1")
	never.expect("listed a:1")
}

func TestNothingBlocksButReadsUntilTheInformerHasSynced(t *testing.T) {
	r := newRig(t)
	var failures atomic.Int32
	r.options.DefaultWatchErrorHandler = func(ctx context.Context, reflector *toolscache.Reflector, err error) {
		toolscache.DefaultWatchErrorHandler(ctx, reflector, context.Canceled)
		if apierrors.IsForbidden(err) {
			failures.Add(1)
		}
	}
	r.options.ReaderFailOnMissingInformer = true
	allow := r.proxy.Inject(cluster.Fault{Match: cluster.On("", "configmaps"), Status: http.StatusForbidden})
	r.create(r.configMap("a"))
	r.start()

	informer, err := r.GetInformer(t.Context(), &corev1.ConfigMap{}, cache.BlockUntilSynced(false))
	cluster.Must(t, err)
	cluster.Must(t, r.IndexField(t.Context(), &corev1.ConfigMap{}, "v", indexByV))
	events := &recorder{t: t}
	registration, err := informer.AddEventHandler(events)
	cluster.Must(t, err)
	waitFor(t, "the watch error handler", func() bool { return failures.Load() > 0 })
	equal(t, "synced", informer.HasSynced() || registration.HasSynced(), false)
	short, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	equal(t, "List times out", apierrors.IsTimeout(r.List(short, &corev1.ConfigMapList{})), true)
	equal(t, "Get times out", apierrors.IsTimeout(r.Get(short, client.ObjectKey{Namespace: r.ns, Name: "a"}, &corev1.ConfigMap{})), true)

	allow()
	equal(t, "the list", r.names(r, client.MatchingFields{"v": "1"}), "a:1")
	events.expect("listed a:1")
}

func TestABrokenWatchLeavesTheCacheReadable(t *testing.T) {
	r := newRig(t)
	var failures atomic.Int32
	r.options.DefaultWatchErrorHandler = func(context.Context, *toolscache.Reflector, error) { failures.Add(1) }
	r.create(r.configMap("a"))
	r.start().record()
	r.proxy.Inject(cluster.Fault{Match: cluster.On("", "configmaps"), Status: http.StatusInternalServerError})
	r.proxy.ExpireWatches(cluster.On("watch", "configmaps"))
	waitFor(t, "a failure", func() bool { return failures.Load() > 0 })
	_, err := r.get("a")
	cluster.Must(t, err)
	equal(t, "the list", r.names(r), "a:1")
}

func indexByV(obj client.Object) []string { return []string{obj.(*corev1.ConfigMap).Data["v"]} }

// countedWidget is a Widget that counts how often it is decoded.
type countedWidget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Size              decodeCounter `json:"size"`
}

type countedWidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []*countedWidget `json:"items"`
}

// decodeCounter has a private pointer, so the cache holds its JSON.
type decodeCounter struct{ text *string }

var decodes atomic.Int64

func (d *decodeCounter) UnmarshalJSON(data []byte) error {
	decodes.Add(1)
	d.text = new(string(data))
	return nil
}

func (*countedWidget) DeepCopyObject() runtime.Object     { panic("a read needs no copy") }
func (*countedWidgetList) DeepCopyObject() runtime.Object { panic("a read needs no copy") }

func TestOnlyWhatIsReturnedOrHandledIsDecoded(t *testing.T) {
	r := newRig(t)
	r.options.Scheme = runtime.NewScheme()
	r.options.Scheme.AddKnownTypeWithName(widgetVersion.WithKind("Widget"), &countedWidget{})
	r.options.Scheme.AddKnownTypeWithName(widgetVersion.WithKind("WidgetList"), &countedWidgetList{})
	for n := range 30 {
		r.create(&Widget{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns, Name: fmt.Sprint("w", n), Labels: map[string]string{"team": fmt.Sprint(n % 10)}}, Size: int64(1 + n%6)})
	}
	cluster.Must(t, r.start().IndexField(t.Context(), &countedWidget{}, "size", func(obj client.Object) []string {
		return []string{*obj.(*countedWidget).Size.text}
	}))
	var list countedWidgetList
	cluster.Must(t, r.List(t.Context(), &list, client.MatchingFields{"size": "1"})) // This builds the index.
	for want, opt := range map[int]client.ListOption{
		0: client.MatchingLabelsSelector{Selector: labels.Nothing()},
		3: client.MatchingLabels{"team": "4"}, 4: client.Limit(4), 5: client.MatchingFields{"size": "2"},
	} {
		before := decodes.Load()
		cluster.Must(t, r.List(t.Context(), &list, opt))
		equal(t, fmt.Sprintf("items for %T", opt), len(list.Items), want)
		equal(t, fmt.Sprintf("decodes for %T", opt), int(decodes.Load()-before), want)
	}

	informer, err := r.GetInformer(t.Context(), &countedWidget{})
	cluster.Must(t, err)
	before, stuck := decodes.Load(), make(chan struct{}, 30)
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) {
		stuck <- struct{}{}
		<-t.Context().Done()
	}})
	cluster.Must(t, err)
	<-stuck
	equal(t, "decodes for a handler that is stuck on the first of 30", decodes.Load()-before, 1)
}

func TestIndexes(t *testing.T) {
	r := newRig(t).start()
	r.create(r.configMap("a"), r.configMap("b"))
	events := r.record()
	cluster.Must(t, r.IndexField(t.Context(), &corev1.ConfigMap{}, "v", indexByV))
	cluster.Must(t, events.informer.AddIndexers(toolscache.Indexers{"field:name": func(obj any) ([]string, error) {
		name := obj.(client.Object).GetName()
		return []string{r.ns + "/" + name, "__all_namespaces/" + name}, nil
	}}))
	equal(t, "v=1", r.names(r, client.MatchingFields{"v": "1"}), "a:1 b:1")
	r.patch("a", `{"data": {"v": "2"}}`)
	events.expect("listed a:1", "listed b:1", "updated a:1>2")
	equal(t, "v=1 after an update", r.names(r, client.MatchingFields{"v": "1"}), "b:1")
	equal(t, "two indexes", r.names(r, client.MatchingFields{"v": "2", "name": "a"}, client.InNamespace(r.ns)), "a:2")

	if r.IndexField(t.Context(), &corev1.ConfigMap{}, "v", indexByV) == nil {
		t.Error("an index was added twice")
	}
	if err := r.List(t.Context(), &corev1.ConfigMapList{}, client.MatchingFields{"other": "1"}); err == nil || !strings.Contains(err.Error(), "field:other") {
		t.Errorf("a list by a missing index gave %v", err)
	}
}

func TestATransformCanFailOrRemoveIdentity(t *testing.T) {
	r := newRig(t)
	r.options.DefaultTransform = func(obj any) (any, error) {
		in := obj.(*corev1.ConfigMap)
		if in.Name == "refused" {
			return nil, errors.New("refused")
		}
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: in.Namespace, Name: in.Name}, Data: in.Data}, nil
	}
	r.create(r.configMap("refused"), r.configMap("a"))
	events := r.start().record()
	r.patch("a", `{"data": {"v": "2"}}`)
	r.delete("a")
	equal(t, "the UID", events.expect("listed a:1", "updated a:1>2", "deleted a:2").UID, "")
}

func TestOptionsThatCannotApply(t *testing.T) {
	for want, options := range map[string]cache.Options{
		"NewInformer":    {NewInformer: toolscache.NewSharedIndexInformer},
		"cluster-scoped": {ByObject: map[client.Object]cache.ByObject{&corev1.Node{}: {Namespaces: map[string]cache.Config{"a": {}}}}},
	} {
		if _, err := crcache.New(crcache.Options{})(c.Config, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestAnIndexOnOutsideStateHoldsNoOldObject(t *testing.T) {
	r := newRig(t)
	r.create(r.configMap("changed"), r.configMap("deleted"))
	events := r.start().record()
	var era atomic.Int32
	cluster.Must(t, r.IndexField(t.Context(), &corev1.ConfigMap{}, "era", func(client.Object) []string { return []string{fmt.Sprint(era.Load())} }))
	equal(t, "the first era", r.names(r, client.MatchingFields{"era": "0"}), "changed:1 deleted:1")
	era.Add(1)
	r.patch("changed", `{"data": {"v": "2"}}`)
	r.delete("deleted")
	events.expect("listed changed:1", "listed deleted:1", "updated changed:1>2", "deleted deleted:1")
	equal(t, "the first era, later", r.names(r, client.MatchingFields{"era": "0"}), "")
	equal(t, "the second era", r.names(r, client.MatchingFields{"era": "1"}), "changed:2")
}

func TestReadersThatAskForNoCopyShareWhatIsInUse(t *testing.T) {
	r := newRig(t)
	r.create(r.configMap("a"))
	var first, second corev1.ConfigMapList
	cluster.Must(t, r.start().List(t.Context(), &first, client.UnsafeDisableDeepCopy))
	goruntime.GC()
	cluster.Must(t, r.List(t.Context(), &second, client.UnsafeDisableDeepCopy))
	var got corev1.ConfigMap
	cluster.Must(t, r.Get(t.Context(), client.ObjectKey{Namespace: r.ns, Name: "a"}, &got, client.UnsafeDisableDeepCopy))
	first.Items[0].Data["v"] = "shared"
	equal(t, "the second list", second.Items[0].Data["v"], "shared")
	equal(t, "the get", got.Data["v"], "shared")
	equal(t, "a list that copies", r.names(r), "a:1")
	goruntime.KeepAlive(first)
}
