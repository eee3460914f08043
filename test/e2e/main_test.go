package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, &c, cluster.Options{}, func(ctx context.Context, c *cluster.Cluster) error {
		if _, err := c.Apply(ctx, "", crd("e2e.test", "Parent", "Namespaced", "v1")); err != nil {
			return err
		}
		return c.Install(ctx, cluster.Trainer...)
	})
}

var (
	configMaps = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}
	secrets    = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
)

// crd defines a kind with any fields. A version that starts with "-" is not served; the first is stored.
func crd(group, kind, scope string, versions ...string) string {
	plural := strings.ToLower(kind) + "s"
	text := fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  names: {kind: %[3]s, plural: %[1]s}
  scope: %[4]s
  versions:`, plural, group, kind, scope)
	for i, version := range versions {
		name, hidden := strings.CutPrefix(version, "-")
		text += fmt.Sprintf(`
    - {name: %s, served: %t, storage: %t, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`,
			name, !hidden, i == 0)
	}
	return text
}

// recordedEngine is a namespace, a proxy, and an engine with two recording handlers, "first" and "second".
// In specs and objects, $NS is the namespace, and $GROUP an API group that no other test uses.
type recordedEngine struct {
	*testengine.Engine
	t             *testing.T
	ns, group     string
	proxy         *cluster.Proxy
	first, second *recorder
	options       engine.Options
}

func newRecordedEngine(t *testing.T) *recordedEngine {
	t.Helper()
	return newRecordedEngineIn(t, c.Namespace(t), c.Config)
}

func newRecordedEngineIn(t *testing.T, namespace string, config *rest.Config) *recordedEngine {
	t.Helper()
	r := &recordedEngine{t: t, ns: namespace, group: namespace + ".test", proxy: c.Proxy(t, config), first: &recorder{t: t}, second: &recorder{t: t}}
	t.Cleanup(func() {
		if t.Failed() {
			requests := r.proxy.Requests(nil)
			for _, q := range requests[max(0, len(requests)-20):] {
				t.Logf("%s %s?%s: %d", q.Time.Format("15:04:05.000"), q, q.Query.Encode(), q.Code)
			}
		}
	})
	r.options.Config = r.proxy.Config
	r.options.Registry = testengine.Registry(map[string]engine.Factory{"first": r.first.build, "second": r.second.build})
	return r
}

func (r *recordedEngine) expand(text string) string {
	return strings.NewReplacer("$NS", r.ns, "$GROUP", r.group).Replace(text)
}

// start runs the engine; run also waits until it is idle.
func (r *recordedEngine) start(spec string) {
	r.t.Helper()
	r.Engine = testengine.Start(r.t, r.expand(spec), r.options)
}

func (r *recordedEngine) run(spec string) {
	r.t.Helper()
	r.start(spec)
	r.WaitIdle()
}

// startBinary runs the program in place of an engine in this process.
func (r *recordedEngine) startBinary(spec string) *cluster.Watchwright {
	r.t.Helper()
	return c.Watchwright(r.t, cluster.WatchwrightOptions{Spec: testengine.SpecFile(r.t, r.expand(spec)), Kubeconfig: r.proxy.Kubeconfig})
}

// load reloads without the file, and so without its delay.
func (r *recordedEngine) load(text string) {
	r.t.Helper()
	spec, err := watchconfig.Parse([]byte(testengine.Spec(r.expand(text))))
	cluster.Must(r.t, err)
	cluster.Must(r.t, r.Load(spec))
}

func (r *recordedEngine) apply(text string) *unstructured.Unstructured {
	r.t.Helper()
	return c.MustApply(r.t, r.ns, r.expand(text))
}

// object applies a Parent, ConfigMap, Secret, Job or Pod. Each of meta is an entry of its metadata.
func (r *recordedEngine) object(kind, name string, meta ...string) *unstructured.Unstructured {
	r.t.Helper()
	const pod = "{restartPolicy: Never, containers: [{name: c, image: none}]}"
	body := map[string]string{
		"Parent":    "apiVersion: e2e.test/v1",
		"ConfigMap": "apiVersion: v1\ndata: {key: value}",
		"Secret":    "apiVersion: v1\nstringData: {key: value}",
		"Job":       "apiVersion: batch/v1\nspec: {template: {spec: " + pod + "}}",
		"Pod":       "apiVersion: v1\nspec: " + pod,
	}[kind]
	return r.apply(fmt.Sprintf("%s\nkind: %s\nmetadata: {%s}", body, kind, strings.Join(append(meta, "name: "+name), ", ")))
}

func ownedBy(owner *unstructured.Unstructured) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %q, controller: true}]",
		owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

func (r *recordedEngine) clientFor(obj *unstructured.Unstructured) dynamic.ResourceInterface {
	r.t.Helper()
	return c.Client(r.t, obj.GetAPIVersion(), obj.GetKind(), obj.GetNamespace())
}

func (r *recordedEngine) get(obj *unstructured.Unstructured) *unstructured.Unstructured {
	r.t.Helper()
	live, err := r.clientFor(obj).Get(r.t.Context(), obj.GetName(), metav1.GetOptions{})
	cluster.Must(r.t, err)
	return live
}

func (r *recordedEngine) patch(obj *unstructured.Unstructured, patch string) {
	r.t.Helper()
	_, err := r.clientFor(obj).Patch(r.t.Context(), obj.GetName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	cluster.Must(r.t, err)
}

// remove deletes an object and waits until it is gone.
func (r *recordedEngine) remove(obj *unstructured.Unstructured) {
	r.t.Helper()
	client := r.clientFor(obj)
	cluster.Must(r.t, client.Delete(r.t.Context(), obj.GetName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	r.until(obj.GetName()+" is gone", func() bool {
		_, err := client.Get(r.t.Context(), obj.GetName(), metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func (r *recordedEngine) ref(kind schema.GroupVersionKind, name string) engine.Ref {
	return engine.Ref{Kind: kind, Namespace: r.ns, Name: name}
}

func (r *recordedEngine) until(what string, condition func() bool) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		if !condition() {
			return errors.New("not true yet: " + what)
		}
		return nil
	})
}

func (r *recordedEngine) events(watch, eventType string) int {
	r.t.Helper()
	return int(r.Metrics().Sum("watchwright_events_total", "watch", watch, "type", eventType))
}

func (r *recordedEngine) handler(name string) engine.HandlerStatus {
	handlers := r.Status().Handlers
	if i := slices.IndexFunc(handlers, func(h engine.HandlerStatus) bool { return h.Name == name }); i >= 0 {
		return handlers[i]
	}
	return engine.HandlerStatus{}
}

// noRequests fails the test if the proxy has seen a matching request.
func (r *recordedEngine) noRequests(m cluster.Match) {
	r.t.Helper()
	if requests := r.proxy.Requests(m); len(requests) > 0 {
		r.t.Errorf("unwanted requests: %v", requests)
	}
}

// listsOf matches the requests that start a cache of a resource.
func listsOf(resource string) cluster.Match {
	return func(r cluster.Request) bool { return r.Resource == resource && cluster.Lists(r) }
}

func reads(r cluster.Request) bool { return r.Verb == "get" || r.Verb == "list" }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q: %s", what, part, text)
		}
	}
}

// recorder is a handler that notes each run as "name", or as "name gone" if it finds the object deleted.
type recorder struct {
	t *testing.T

	mu    sync.Mutex
	setup engine.Setup
	runs  []string
	keys  []engine.Key
}

func (h *recorder) build(s engine.Setup) (engine.Handler, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.setup.Client == nil { // a reload builds the handler again, but keeps the first while its config is the same
		h.setup = s
	}
	return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (engine.Result, error) {
		run := key.Name
		_, err := s.Client.GetMetadata(ctx, s.Ref(key))
		switch {
		case apierrors.IsNotFound(err):
			run += " gone"
		case errors.Is(err, engine.ErrKindNotServed):
			run += " not served"
		case err != nil:
			return engine.Result{}, err
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.runs, h.keys = append(h.runs, run), append(h.keys, key)
		return engine.Result{}, nil
	}), nil
}

func (h *recorder) client() *engine.Client {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.setup.Client
}

func (h *recorder) all() ([]string, []engine.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.runs), slices.Clone(h.keys)
}

func (h *recorder) count(run string) int {
	runs, _ := h.all()
	return len(slices.DeleteFunc(runs, func(other string) bool { return other != run }))
}

func (h *recorder) reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.runs, h.keys = nil, nil
}

// wait returns once each of these runs has happened since the last reset.
func (h *recorder) wait(want ...string) {
	h.t.Helper()
	cluster.Eventually(h.t, func() error {
		runs, _ := h.all()
		for _, run := range want {
			if !slices.Contains(runs, run) {
				return fmt.Errorf("no run %q among %q", run, runs)
			}
		}
		return nil
	})
}

// expect waits for these reconciles of the first handler, fails if there were others, and resets. Events of one watch
// keep their order, so a test shows that a change queued nothing by following it with one that does.
func (r *recordedEngine) expect(want ...string) {
	r.t.Helper()
	r.first.wait(want...)
	r.until("the first handler is idle", func() bool { h := r.handler("first"); return h.QueueDepth+h.Running == 0 })
	runs, _ := r.first.all()
	for _, run := range runs {
		if !slices.Contains(want, run) {
			r.t.Fatalf("runs %q, want only %q", runs, want)
		}
	}
	r.first.reset()
}
