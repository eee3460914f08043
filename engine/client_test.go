package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

const scopedMaps = `
- {name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [NS], labelSelector: app, handlers: [probe]}`

func configMap(namespace, name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": "a"}},
		Data:       map[string]string{"value": value},
	}
}

func TestWhoAnswersAGet(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		watch, object string
		opts          []engine.ReadOption
		metadata      bool
		found         bool
		requests      int
	}{
		"hit":                       {watch: "labelSelector: app", object: "mine", found: true},
		"live":                      {watch: "labelSelector: app", object: "mine", opts: []engine.ReadOption{engine.Live()}, found: true, requests: 1},
		"outside the selector":      {watch: "labelSelector: app", object: "theirs", found: true, requests: 1},
		"trusted miss":              {watch: "labelSelector: app", object: "theirs", opts: []engine.ReadOption{engine.TrustMiss()}},
		"miss with no selector":     {watch: "optional: false", object: "nobody"},
		"metadata cache":            {watch: "metadataOnly: true", object: "mine", found: true, requests: 1},
		"metadata from metadata":    {watch: "metadataOnly: true", object: "mine", metadata: true, found: true},
		"trimmed cache":             {watch: "fields: [data]", object: "mine", found: true, requests: 1},
		"fields that the cache has": {watch: "fields: [data]", object: "mine", opts: []engine.ReadOption{engine.Fields("data.value")}, found: true},
		"fields that it lacks":      {watch: "fields: [data]", object: "mine", opts: []engine.ReadOption{engine.Fields("binaryData")}, found: true, requests: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newProbedEngine(t, &probe{}, "- {name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [NS], handlers: [probe], "+tc.watch+"}")
			r.put(t, "theirs", "", "v")
			r.put(t, "mine", "app: a", "v")
			r.await(t, "mine", 1)

			var got corev1.ConfigMap
			var err error
			if ref := r.ref(configMaps, tc.object); tc.metadata {
				_, err = r.client().GetMetadata(t.Context(), ref, tc.opts...)
			} else if err = r.client().Get(t.Context(), ref, &got, tc.opts...); err == nil && (got.Data["value"] != "v" || got.ManagedFields != nil) {
				t.Errorf("got %+v", got)
			}
			if tc.found && err != nil || !tc.found && !apierrors.IsNotFound(err) {
				t.Errorf("error is %v, want found to be %v", err, tc.found)
			}
			if requests := r.proxy.Count(cluster.On("get", "configmaps")); requests != tc.requests {
				t.Errorf("%d requests, want %d", requests, tc.requests)
			}
		})
	}
}

func TestListUsesOnlyACacheThatCoversTheQuery(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	r.put(t, "theirs", "", "v")
	r.put(t, "b", "app: b", "v")
	r.put(t, "a", "app: a", "v")
	r.await(t, "a", 1)

	for _, tc := range []struct {
		selector, want string
		requests       int
	}{{"app", "a b", 0}, {"app=a", "a", 0}, {"", "a b theirs", 1}, {"app!=a", "b theirs", 1}} {
		r.proxy.Reset()
		var names []string
		for data, err := range r.client().List(t.Context(), engine.Query{Kind: configMaps, Namespace: r.namespace, LabelSelector: tc.selector}) {
			cluster.Must(t, err)
			var m corev1.ConfigMap
			cluster.Must(t, json.Unmarshal(data, &m))
			if m.Kind != "ConfigMap" {
				t.Errorf("%s has kind %q", m.Name, m.Kind)
			}
			names = append(names, m.Name)
		}
		slices.Sort(names)
		if got, requests := strings.Join(names, " "), r.proxy.Count(cluster.On("list", "configmaps")); got != tc.want || requests != tc.requests {
			t.Errorf("%q gave %q in %d requests, want %q in %d", tc.selector, got, requests, tc.want, tc.requests)
		}

		names = nil
		onlyB := engine.Names(func(name string) bool { return name == "b" })
		for meta, err := range r.client().ListMetadata(t.Context(), engine.Query{Kind: configMaps, Namespace: r.namespace, LabelSelector: tc.selector}, onlyB) {
			cluster.Must(t, err)
			names = append(names, meta.Name)
		}
		if want := slices.DeleteFunc(strings.Fields(tc.want), func(name string) bool { return name != "b" }); !slices.Equal(names, want) {
			t.Errorf("%q with Names gave %q, want %q", tc.selector, names, want)
		}
	}
}

func TestReadsSeeOwnWritesWhileEventsAreHeld(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	ctx, client, ref := t.Context(), r.client(), r.ref(configMaps, "a")
	expect := func(want string) {
		t.Helper()
		var got corev1.ConfigMap
		err := client.Get(ctx, ref, &got, engine.TrustMiss())
		if want == "" && !apierrors.IsNotFound(err) || got.Data["value"] != want {
			t.Fatalf("Get gave %q, %v; want %q", got.Data["value"], err, want)
		}
		listed := ""
		for data, err := range client.List(ctx, engine.Query{Kind: configMaps, Namespace: r.namespace, LabelSelector: "app"}) {
			cluster.Must(t, errors.Join(err, json.Unmarshal(data, &got)))
			listed = got.Data["value"]
		}
		if listed != want {
			t.Fatalf("List gave %q, want %q", listed, want)
		}
	}

	var made corev1.ConfigMap
	for i, step := range []struct {
		write func() error
		want  string
	}{
		{func() error {
			return client.Create(ctx, configMap(r.namespace, "a", "1"), engine.WriteOptions{Into: &made})
		}, "1"},
		{func() error {
			return client.Patch(ctx, ref, types.MergePatchType, []byte(`{"data":{"value":"2"}}`), engine.WriteOptions{})
		}, "2"},
		{func() error { return client.Delete(ctx, ref, made.UID, engine.DeleteOptions{}) }, ""},
	} {
		release := r.proxy.HoldEvents(nil)
		cluster.Must(t, step.write())
		expect(step.want)
		release()
		r.await(t, "a", i+1)
		r.proxy.Reset()
		expect(step.want)
		if requests := r.proxy.Requests(nil); len(requests) > 0 {
			t.Errorf("step %d: the cache has caught up, but the server was asked: %v", i, requests)
		}
	}
}

func TestTakingTheLastFinalizerIsSeenAtOnce(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	ctx, ref := t.Context(), r.ref(configMaps, "a")
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {app: a}, finalizers: [example.com/f]}}")
	r.await(t, "a", 1)
	cluster.Must(t, server.Kube.CoreV1().ConfigMaps(r.namespace).Delete(ctx, "a", metav1.DeleteOptions{}))
	r.await(t, "a", 2)

	defer r.proxy.HoldEvents(nil)()
	cluster.Must(t, r.client().Patch(ctx, ref, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), engine.WriteOptions{}))
	if meta, err := r.client().GetMetadata(ctx, ref); !apierrors.IsNotFound(err) {
		t.Errorf("got %+v, %v", meta, err)
	}
}

func TestWritesThatCannotHarm(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	ctx, client, createOnly := t.Context(), r.client(), engine.WriteOptions{CreateOnly: true}

	cluster.Must(t, client.Apply(ctx, configMap(r.namespace, "a", "first"), createOnly))
	if err := client.Apply(ctx, configMap(r.namespace, "a", "second"), createOnly); !apierrors.IsAlreadyExists(err) {
		t.Errorf("a second create-only apply gave %v", err)
	}
	cluster.Must(t, client.Apply(ctx, configMap(r.namespace, "a", "dry"), engine.WriteOptions{DryRun: true}))
	if err := client.Delete(ctx, r.ref(configMaps, "a"), "another", engine.DeleteOptions{}); !apierrors.IsConflict(err) {
		t.Errorf("a delete with another UID gave %v", err)
	}
	if err := client.Delete(ctx, r.ref(configMaps, "a"), "", engine.DeleteOptions{}); err == nil {
		t.Error("a delete with no UID was sent")
	}
	got, err := server.Kube.CoreV1().ConfigMaps(r.namespace).Get(ctx, "a", metav1.GetOptions{})
	if err != nil || got.Data["value"] != "first" {
		t.Errorf("the object is %v, %v", got, err)
	}
}

func TestAnUnservedKindIsNotAMissingObject(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	_, err := r.client().GetMetadata(t.Context(), r.ref(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Unicorn"}, "a"))
	if !errors.Is(err, engine.ErrKindNotServed) || apierrors.IsNotFound(err) {
		t.Errorf("error is %v", err)
	}
}

func TestARejectedSecretIsNotQuoted(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	const data = "aHVudGVyMg=="
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {key: "+data+"}}")
	// The server answers a patch that does not decode with the whole patched object.
	err := r.client().Patch(t.Context(), r.ref(secrets, "s"), types.MergePatchType, []byte(`{"immutable":"yes"}`), engine.WriteOptions{})
	if !apierrors.IsInvalid(err) || strings.Contains(fmt.Sprintf("%v %#v", err, err), data) {
		t.Errorf("error is %#v", err)
	}
}

func TestAQuietWriteCausesNoRun(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{act: func(ctx context.Context, client *engine.Client, key engine.Key) error {
		patch := []byte(`{"metadata":{"annotations":{"seen":"yes"}}}`)
		ref := engine.Ref{Kind: configMaps, Namespace: key.Namespace, Name: key.Name}
		return client.Patch(ctx, ref, types.MergePatchType, patch, engine.WriteOptions{Quiet: key.Name == "quiet"})
	}}, scopedMaps)

	r.put(t, "quiet", "app: a", "v")
	r.await(t, "quiet", 1)
	// Events come in order, so once this write's event has been handled, the quiet one has been seen too.
	r.put(t, "loud", "app: a", "v")
	r.await(t, "loud", 2)
	if runs := r.runs("quiet"); runs != 1 {
		t.Errorf("%d runs, want 1", runs)
	}
	r.put(t, "quiet", "app: a", "changed")
	r.await(t, "quiet", 2)
}

func TestWatchOnDemand(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	watch := watchconfig.Watch{Name: "keys", APIVersion: "v1", Kind: "Secret", Namespaces: []string{r.namespace}, MetadataOnly: true}
	for range 2 {
		cluster.Must(t, r.client().StartWatch(watch))
	}
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: Secret, metadata: {name: s}}")
	r.await(t, "s", 1)
	if watches := r.engine.Status().Watches; len(watches) != 2 || watches[1].Name != "probe/keys" || watches[1].Objects != 1 {
		t.Errorf("watches are %+v", watches)
	}
	// An informer begins by asking for a streamed list, whether or not the server has them.
	if started := r.proxy.Count(func(q cluster.Request) bool { return q.Resource == "secrets" && q.Query.Has("sendInitialEvents") }); started != 1 {
		t.Errorf("%d informers were started, want 1", started)
	}

	r.client().StopWatch("keys")
	cluster.Eventually(t, func() error {
		if open := r.proxy.OpenWatches(cluster.On("watch", "secrets")); open > 0 || len(r.engine.Status().Watches) != 1 {
			return errors.New("the watch still runs")
		}
		return nil
	})
	watch.LabelSelector = "a in b"
	if err := r.client().StartWatch(watch); err == nil {
		t.Error("a bad selector was accepted")
	}
}

func TestSelected(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	defer r.proxy.HoldEvents(nil)() // The cache must not be taken at its word.
	r.put(t, "mine", "app: a", "v")
	r.put(t, "theirs", "", "v")
	for name, want := range map[string]bool{"mine": true, "theirs": false, "nobody": false} {
		if got, err := r.client().Selected(t.Context(), r.ref(configMaps, name)); got != want || err != nil {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, want)
		}
	}
}

func TestAnImpersonatedUserCannotReadTheCaches(t *testing.T) {
	t.Parallel()
	p, namespace, registry := &probe{}, server.Namespace(t), &engine.Registry{}
	registry.Register("probe", p.factory)
	server.MustApply(t, namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {app: a}}}")
	start(t, engine.Options{Config: server.Config, Registry: registry}, parse(t, strings.ReplaceAll(scopedMaps, "NS", namespace)))

	nobody, err := p.client().As("nobody")
	cluster.Must(t, err)
	if _, err := nobody.GetMetadata(t.Context(), engine.Ref{Kind: configMaps, Namespace: namespace, Name: "a"}); !apierrors.IsForbidden(err) {
		t.Errorf("error is %v", err)
	}
}

func TestRepeatsOfAnEventAreCounted(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	events := server.Kube.CoreV1().Events(r.namespace)
	for _, name := range []string{"a", "system:a", strings.Repeat("a", 253)} {
		for count := int32(1); count <= 5; count++ {
			r.client().Record(t.Context(), engine.Event{
				About: r.ref(configMaps, name), UID: "uid", Warning: true, Reason: "Broken", Message: strings.Repeat("é", 600),
			})
			list, err := events.List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + name})
			if err != nil || len(list.Items) != 1 {
				t.Fatalf("events of %s are %v, %v", name, list, err)
			}
			e := list.Items[0]
			if e.Count != count || e.FirstTimestamp.IsZero() || e.Type != "Warning" || e.Message != strings.Repeat("é", 512) {
				t.Errorf("after %d, the event is %+v", count, e)
			}
			if count == 3 { // It expires.
				cluster.Must(t, events.Delete(t.Context(), e.Name, metav1.DeleteOptions{}))
			}
		}
	}
}
