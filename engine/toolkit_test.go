package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/engine/enginetest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// indexing is a probe with an index on the first letter of a ConfigMap's value.
type indexing struct {
	engine.Handler
	calls *atomic.Int32
}

func (h indexing) Indexes() []engine.Index {
	return []engine.Index{{Kind: configMaps, Name: "initial", Fields: []string{"data"}, Values: func(data json.RawMessage) []string {
		h.calls.Add(1)
		var m corev1.ConfigMap
		_ = json.Unmarshal(data, &m)
		return []string{m.Data["value"][:1]} // It panics on an empty value.
	}}}
}

// newTypedEngine is newProbedEngine with client-go's Scheme and the index above.
func newTypedEngine(t *testing.T, watches string) (r probedEngine, indexCalls *atomic.Int32) {
	t.Helper()
	r, indexCalls = probedEngine{probe: &probe{}, proxy: server.Proxy(t, server.Config), namespace: server.Namespace(t)}, &atomic.Int32{}
	registry := &engine.Registry{Scheme: scheme.Scheme}
	registry.Register("probe", func(s engine.Setup) (engine.Handler, error) {
		h, err := r.factory(s)
		return indexing{h, indexCalls}, err
	})
	r.engine = start(t, engine.Options{Config: r.proxy.Config, Registry: registry}, parse(t, strings.ReplaceAll(watches, "NS", r.namespace)))
	return r, indexCalls
}

func (r probedEngine) names(t *testing.T, q engine.Query, opts ...engine.ReadOption) string {
	t.Helper()
	q.Namespace = r.namespace
	var names []string
	for m, err := range engine.List[corev1.ConfigMap](t.Context(), r.client(), q, opts...) {
		cluster.Must(t, err)
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestAnIndexedListGivesTheSameAnswerHoweverTheWatchIsScoped(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		watch  string
		cached bool
	}{"indexed": {"indexes: [data.value]", true}, "scanned": {"optional: false", true}, "metadata": {"metadataOnly: true", false}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, _ := newTypedEngine(t, "- {name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [NS], handlers: [probe], "+tc.watch+"}")
			const owned = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {app: %s}, ownerReferences: [%s]}, data: {value: %q}}"
			owner := func(uid string) string { return "{apiVersion: v1, kind: Service, name: s, uid: " + uid + "}" }
			server.MustApply(t, r.namespace, fmt.Sprintf(owned, "a", "web", owner("u1"), "apple"))
			server.MustApply(t, r.namespace, fmt.Sprintf(owned, "b", "db", owner("u1")+", "+owner("u2"), "avocado"))
			server.MustApply(t, r.namespace, fmt.Sprintf(owned, "panics", "none", "", ""))
			server.MustApply(t, r.namespace, fmt.Sprintf(owned, "c", "web", "", "cherry"))
			r.await(t, "c", 1)

			check := func(wants map[engine.Query]string) {
				t.Helper()
				r.proxy.Reset()
				for q, want := range wants {
					if got := r.names(t, q); got != want {
						t.Errorf("%+v gave %q, want %q", q, got, want)
					}
				}
				if requests := r.proxy.Count(nil); tc.cached != (requests == 0) {
					t.Errorf("%d requests", requests)
				}
			}
			check(map[engine.Query]string{
				{OwnerUID: "u1"}: "a b", {OwnerUID: "u2"}: "b", {OwnerUID: "u1", LabelSelector: "app=web"}: "a",
				{LabelSelector: "app in (web, db)"}: "a b c", {Index: "data.value", IndexValue: "cherry"}: "c",
				{Index: "initial", IndexValue: "a"}: "a b", {Index: "initial", IndexValue: "a", OwnerUID: "u2"}: "b",
			})

			// The handler's own write shows at once, and again once its event has updated the indexes.
			release := r.proxy.HoldEvents(nil)
			patch := []byte(`{"metadata":{"labels":{"app":"db"},"ownerReferences":null},"data":{"value":"cherry"}}`)
			cluster.Must(t, r.client().Patch(t.Context(), r.ref(configMaps, "a"), types.MergePatchType, patch, engine.WriteOptions{}))
			after := map[engine.Query]string{
				{OwnerUID: "u1"}: "b", {LabelSelector: "app=web"}: "c",
				{Index: "data.value", IndexValue: "cherry"}: "a c", {Index: "initial", IndexValue: "a"}: "b",
			}
			check(after)
			release()
			r.await(t, "a", 2)
			check(after)
		})
	}
}

func TestAnIndexedListLooksOnlyAtItsMatches(t *testing.T) {
	t.Parallel()
	r, calls := newTypedEngine(t, scopedMaps)
	for i := range 20 {
		r.put(t, fmt.Sprint("other-", i), "app: a", "other")
	}
	r.put(t, "match", "app: a", "match")
	r.await(t, "match", 1)
	q := engine.Query{LabelSelector: "app", Index: "initial", IndexValue: "m"}
	r.names(t, q)
	built := calls.Load()
	if got := r.names(t, q); got != "match" || built != 21 || calls.Load() != built {
		t.Errorf("got %q with %d calls to build the index and %d more to use it", got, built, calls.Load()-built)
	}
}

func TestQueriesCannotGrowACacheWithoutBound(t *testing.T) {
	t.Parallel()
	r, _ := newTypedEngine(t, "- {name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [NS], handlers: [probe]}")
	var labels []string
	for i := range 20 {
		labels = append(labels, fmt.Sprintf("key%d: v", i))
	}
	r.put(t, "a", strings.Join(labels, ", "), "v")
	r.await(t, "a", 1)
	var sizes []int64
	for i := range labels {
		if got := r.names(t, engine.Query{LabelSelector: fmt.Sprintf("key%d=v", i)}); got != "a" {
			t.Errorf("key%d gave %q", i, got)
		}
		sizes = append(sizes, r.engine.Status().Watches[0].Bytes)
	}
	if len(slices.Compact(slices.Clone(sizes))) != 8 {
		t.Errorf("the cache's sizes were %v, want it to grow for the first eight keys only", sizes)
	}
}

func TestTypedObjectsNeedNoKind(t *testing.T) {
	t.Parallel()
	r, _ := newTypedEngine(t, scopedMaps)
	ctx, client := t.Context(), r.client()
	made := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: "a"}, Data: map[string]string{"value": "1"}}
	cluster.Must(t, client.Create(ctx, made, engine.WriteOptions{}))
	made.Data["value"] = "2"
	cluster.Must(t, client.Apply(ctx, made, engine.WriteOptions{}))

	got, err := engine.Get[corev1.ConfigMap](ctx, client, engine.Ref{Namespace: r.namespace, Name: "a"})
	if err != nil || got.Data["value"] != "2" || made.Kind != "" {
		t.Errorf("got %+v, %v; the caller's object has kind %q", got, err, made.Kind)
	}
	type partial struct {
		Data map[string]string `json:"data"`
	}
	if got, err := engine.Get[partial](ctx, client, r.ref(configMaps, "a")); err != nil || got.Data["value"] != "2" {
		t.Errorf("with a kind given: %+v, %v", got, err)
	}
	if _, err := engine.Get[partial](ctx, client, engine.Ref{Namespace: r.namespace, Name: "a"}); err == nil || !strings.Contains(err.Error(), "Registry.Scheme") {
		t.Errorf("a type of no known kind gave %v", err)
	}
}

func TestSubresources(t *testing.T) {
	t.Parallel()
	r, _ := newTypedEngine(t, "- {name: pods, apiVersion: v1, kind: Pod, namespaces: [NS], handlers: [probe]}")
	ctx, client := t.Context(), r.client()
	const pod = "{containers: [{name: c, image: none}]}"
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}")
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: "+pod+"}")
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: ReplicationController, metadata: {name: a}, spec: {replicas: 3, template: {metadata: {labels: {a: b}}, spec: "+pod+"}}}")
	core := func(kind string) schema.GroupVersionKind { return corev1.SchemeGroupVersion.WithKind(kind) }
	named := metav1.ObjectMeta{Namespace: r.namespace, Name: "a"}

	scale, err := engine.Get[autoscalingv1.Scale](ctx, client, r.ref(core("ReplicationController"), "a"), engine.Subresource("scale"))
	if err != nil || scale.Spec.Replicas != 3 {
		t.Errorf("the scale is %+v, %v", scale, err)
	}
	var token authenticationv1.TokenRequest
	err = client.Create(ctx, &authenticationv1.TokenRequest{ObjectMeta: named}, engine.WriteOptions{Subresource: "token", ParentKind: core("ServiceAccount"), Into: &token})
	if err != nil || token.Status.Token == "" {
		t.Errorf("no token: %v", err)
	}
	cluster.Must(t, client.Create(ctx, &policyv1.Eviction{ObjectMeta: named}, engine.WriteOptions{Subresource: "eviction", ParentKind: core("Pod")}))
	if _, err := client.GetMetadata(ctx, r.ref(core("Pod"), "a"), engine.Live()); !apierrors.IsNotFound(err) {
		t.Errorf("after its eviction, reading the Pod gave %v", err)
	}
}

func TestAMappedWatchQueuesWhatItsFunctionReturns(t *testing.T) {
	t.Parallel()
	r, _ := newTypedEngine(t, scopedMaps)
	r.put(t, "user", "app: a", "password")
	r.put(t, "bystander", "app: a", "other")
	r.await(t, "user", 1)
	r.await(t, "bystander", 1)

	var failedOnce atomic.Bool
	watch := watchconfig.Watch{Name: "secrets", APIVersion: "v1", Kind: "Secret", Namespaces: []string{r.namespace}, MetadataOnly: true}
	cluster.Must(t, r.client().StartMappedWatch(watch, func(ctx context.Context, secret engine.Key) (keys []engine.Key, err error) {
		if !failedOnce.Swap(true) {
			return nil, errors.New("try again")
		}
		users := engine.Query{Kind: configMaps, Namespace: secret.Namespace, LabelSelector: "app", Index: "data.value", IndexValue: secret.Name}
		for meta, err := range r.client().ListMetadata(ctx, users) {
			if err != nil {
				return nil, err
			}
			keys = append(keys, r.ref(configMaps, meta.Name).Key())
		}
		return keys, nil
	}))
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: Secret, metadata: {name: password}}")
	r.await(t, "user", 2)
	cluster.Must(t, server.Kube.CoreV1().Secrets(r.namespace).Delete(t.Context(), "password", metav1.DeleteOptions{}))
	r.await(t, "user", 3)
	if r.runs("password") > 0 || r.runs("bystander") != 1 {
		t.Errorf("the Secret was reconciled %d times, and the bystander %d", r.runs("password"), r.runs("bystander"))
	}
}

func TestFinalizersKeepOtherControllersEntries(t *testing.T) {
	t.Parallel()
	r, _ := newTypedEngine(t, scopedMaps)
	ctx, client, ref := t.Context(), r.client(), r.ref(configMaps, "a")
	r.put(t, "a", "app: a", "v")
	stale, err := client.GetMetadata(ctx, ref)
	cluster.Must(t, err)
	fresh := stale.DeepCopy()
	cluster.Must(t, client.AddFinalizer(ctx, configMaps, fresh, "example.com/theirs"))
	if err := client.AddFinalizer(ctx, configMaps, stale, "example.com/ours"); !apierrors.IsConflict(err) {
		t.Errorf("a stale object gave %v", err)
	}
	cluster.Must(t, client.AddFinalizer(ctx, configMaps, fresh, "example.com/ours"))
	cluster.Must(t, client.RemoveFinalizer(ctx, configMaps, fresh, "example.com/ours"))
	if live, err := client.GetMetadata(ctx, ref, engine.Live()); err != nil || !slices.Equal(live.Finalizers, []string{"example.com/theirs"}) {
		t.Errorf("the object is %+v, %v", live, err)
	}
}

func TestSetControllerReferenceRefusesWhatWouldLoseAChild(t *testing.T) {
	t.Parallel()
	owner := &metav1.ObjectMeta{Namespace: "a", Name: "owner", UID: "1"}
	for want, child := range map[string]*metav1.ObjectMeta{
		"not in its namespace": {Namespace: "b"},
		"already controlled":   {Namespace: "a", OwnerReferences: []metav1.OwnerReference{{UID: "2", Controller: new(true)}}},
	} {
		if err := engine.SetControllerReference(configMaps, owner, child); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %v, want %q", err, want)
		}
	}
}

func TestATerminalErrorIsLoggedWithItsKeyAndNotRetried(t *testing.T) {
	t.Parallel()
	p, registry := &probe{act: func(ctx context.Context, _ *engine.Client, _ engine.Key) error {
		engine.Logger(ctx).Info("giving up")
		return fmt.Errorf("checking: %w", engine.Terminal(errors.New("the spec is invalid")))
	}}, &engine.Registry{}
	registry.Register("probe", p.factory)
	e := enginetest.Start(t, "watches:\n"+allMaps, engine.Options{Clients: fakes(t), Registry: registry})
	p.await(t, "map", 1)
	e.WaitIdle()
	if failure := e.Status().Handlers[0].LatestFailure; failure == nil || !failure.NextRetry.IsZero() || p.runs("map") != 1 {
		t.Errorf("%d reconciles, and the failure is %+v", p.runs("map"), failure)
	}
	for _, want := range []string{`msg="giving up" handler=probe key="ConfigMap ns/map"`, "checking: the spec is invalid"} {
		if !strings.Contains(e.Log(), want) {
			t.Errorf("the log lacks %s", want)
		}
	}
}
