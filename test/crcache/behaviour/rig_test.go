package behaviour

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/watchwright/watchwright/crcache"
	"github.com/watchwright/watchwright/test/cluster"
)

var (
	c      *cluster.Cluster
	scheme = runtime.NewScheme()
	// admin reads and writes with no cache.
	admin client.Client
)

const widgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

var widgetVersion = schema.GroupVersion{Group: "example.com", Version: "v1"}

// Widget is a custom resource. Like all of them, it inherits protobuf methods from ObjectMeta that must not be used.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Size              int64    `json:"size,omitempty"`
	Parts             []string `json:"parts,omitempty"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{w.TypeMeta, *w.DeepCopy(), w.Size, slices.Clone(w.Parts)}
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	out := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, w := range l.Items {
		out.Items = append(out.Items, *w.DeepCopyObject().(*Widget))
	}
	return out
}

func TestMain(m *testing.M) {
	logf.SetLogger(logr.Discard())
	cluster.Main(m, &c, cluster.Options{}, func(ctx context.Context, c *cluster.Cluster) (err error) {
		scheme.AddKnownTypes(widgetVersion, &Widget{}, &WidgetList{})
		metav1.AddToGroupVersion(scheme, widgetVersion)
		if err := clientgoscheme.AddToScheme(scheme); err != nil {
			return err
		}
		if _, err := c.Apply(ctx, "", widgetCRD); err != nil {
			return err
		}
		admin, err = client.New(c.Config, client.Options{Scheme: scheme})
		return err
	})
}

// rig is a cache behind a proxy, and a namespace to test it in.
type rig struct {
	cache.Cache
	t     *testing.T
	ns    string
	proxy *cluster.Proxy
	// ours and options are used by start. By default the manager caches only the rig's namespace.
	ours    crcache.Options
	options cache.Options
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

func newSerialRig(t *testing.T) *rig {
	r := &rig{t: t, ns: c.Namespace(t), proxy: c.Proxy(t, c.Config)}
	r.options = cache.Options{Scheme: scheme, DefaultNamespaces: map[string]cache.Config{r.ns: {}}}
	return r
}

const specHeader = "apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\n"

// scope writes a spec with one watch, on ConfigMaps, or replaces it.
func (r *rig) scope(settings string) *rig {
	r.writeSpec(specHeader + "watches: [{name: configmaps, apiVersion: v1, kind: ConfigMap, " + settings + "}]")
	return r
}

func (r *rig) writeSpec(text string) {
	if r.ours.SpecFile == "" {
		r.ours.SpecFile = filepath.Join(r.t.TempDir(), "spec.yaml")
	}
	cluster.Must(r.t, os.WriteFile(r.ours.SpecFile+".new", []byte(text), 0o600))
	cluster.Must(r.t, os.Rename(r.ours.SpecFile+".new", r.ours.SpecFile))
}

func (r *rig) start() *rig {
	r.Cache = r.run(crcache.New(r.ours))
	return r
}

func (r *rig) run(newCache cache.NewCacheFunc) cache.Cache {
	started, err := newCache(r.proxy.Config, r.options)
	cluster.Must(r.t, err)
	var running sync.WaitGroup
	r.t.Cleanup(running.Wait)
	running.Go(func() {
		if err := started.Start(r.t.Context()); err != nil {
			r.t.Error(err)
		}
	})
	if !started.WaitForCacheSync(r.t.Context()) {
		r.t.Fatal("the cache did not sync")
	}
	return started
}

// configMap returns one whose data is v=1, with labels given as key, value, key, value.
func (r *rig) configMap(name string, labels ...string) *corev1.ConfigMap {
	obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns, Name: name, Labels: map[string]string{}}, Data: map[string]string{"v": "1"}}
	for pair := range slices.Chunk(labels, 2) {
		obj.Labels[pair[0]] = pair[1]
	}
	return obj
}

func (r *rig) create(objects ...client.Object) {
	r.t.Helper()
	for _, obj := range objects {
		cluster.Must(r.t, admin.Create(r.t.Context(), obj))
	}
}

func (r *rig) patch(name, patch string) {
	r.t.Helper()
	cluster.Must(r.t, admin.Patch(r.t.Context(), r.configMap(name), client.RawPatch(types.MergePatchType, []byte(patch))))
}

// labelNamespace sets the label "cached" to a JSON value.
func (r *rig) labelNamespace(value string) {
	r.t.Helper()
	patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"cached": `+value+`}}}`))
	cluster.Must(r.t, admin.Patch(r.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.ns}}, patch))
}

func (r *rig) delete(name string) {
	r.t.Helper()
	cluster.Must(r.t, admin.Delete(r.t.Context(), r.configMap(name)))
}

func (r *rig) get(name string) (*corev1.ConfigMap, error) {
	obj := &corev1.ConfigMap{}
	return obj, r.Get(r.t.Context(), client.ObjectKey{Namespace: r.ns, Name: name}, obj)
}

// names lists ConfigMaps, and returns their names sorted.
func (r *rig) names(from client.Reader, opts ...client.ListOption) string {
	r.t.Helper()
	var list corev1.ConfigMapList
	cluster.Must(r.t, from.List(r.t.Context(), &list, opts...))
	var names []string
	for _, item := range list.Items {
		names = append(names, item.Name+":"+item.Data["v"])
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// liveReads counts the requests for ConfigMaps that are not watches.
func (r *rig) liveReads() int {
	return r.proxy.Count(cluster.On("get", "configmaps")) + r.proxy.Count(cluster.On("list", "configmaps"))
}

// recorder writes down each event on a ConfigMap as "what name:v".
type recorder struct {
	t            *testing.T
	informer     cache.Informer
	registration toolscache.ResourceEventHandlerRegistration
	// gate, if not nil, blocks each event until it is closed.
	gate chan struct{}

	mu     sync.Mutex
	events []string
	last   *corev1.ConfigMap
}

func (r *rig) record() *recorder {
	rec := r.attach(&recorder{}, toolscache.HandlerOptions{})
	<-rec.registration.HasSyncedChecker().Done()
	return rec
}

func (r *rig) attach(rec *recorder, options toolscache.HandlerOptions) *recorder {
	ctx, cancel := context.WithTimeout(r.t.Context(), cluster.Patience)
	defer cancel()
	var err error
	rec.t = r.t
	rec.informer, err = r.GetInformer(ctx, &corev1.ConfigMap{})
	cluster.Must(r.t, err)
	rec.registration, err = rec.informer.AddEventHandlerWithOptions(rec, options)
	cluster.Must(r.t, err)
	return rec
}

func (rec *recorder) note(what string, obj any, before string) {
	if rec.gate != nil {
		<-rec.gate
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.last = obj.(*corev1.ConfigMap)
	rec.events = append(rec.events, what+" "+rec.last.Name+":"+before+rec.last.Data["v"])
}

func (rec *recorder) OnAdd(obj any, initial bool) {
	rec.note(map[bool]string{true: "listed", false: "added"}[initial], obj, "")
}

func (rec *recorder) OnUpdate(old, obj any) {
	rec.note("updated", obj, old.(*corev1.ConfigMap).Data["v"]+">")
}

func (rec *recorder) OnDelete(obj any) {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		rec.note("missing", tombstone.Obj, "")
	} else {
		rec.note("deleted", obj, "")
	}
}

func (rec *recorder) seen() []string {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	return slices.Clone(rec.events)
}

// expect waits until exactly these events have come since the last call, in any order. It returns the last object.
func (rec *recorder) expect(want ...string) (last *corev1.ConfigMap) {
	rec.t.Helper()
	slices.Sort(want)
	cluster.Eventually(rec.t, func() error {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		if got := slices.Sorted(slices.Values(rec.events)); !slices.Equal(got, want) {
			return fmt.Errorf("the events are %q, want %q", got, want)
		}
		rec.events, last = nil, rec.last
		return nil
	})
	return last
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func waitFor(t *testing.T, what string, condition func() bool) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if !condition() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}
