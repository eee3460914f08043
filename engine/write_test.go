package engine_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestAReusedTargetKeepsNothingOfTheLastObject(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	r.put(t, "full", "app: a", "v")
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: empty}}")
	ctx, client, empty := t.Context(), r.client(), r.ref(configMaps, "empty")
	for name, read := range map[string]func(into any) error{
		"Get": func(into any) error { return client.Get(ctx, empty, into) },
		"Into": func(into any) error {
			return client.Patch(ctx, empty, types.MergePatchType, []byte(`{}`), engine.WriteOptions{Into: into})
		},
	} {
		var typed corev1.ConfigMap
		var untyped map[string]any
		for _, into := range []any{&typed, &untyped} {
			cluster.Must(t, client.Get(ctx, r.ref(configMaps, "full"), into))
			cluster.Must(t, read(into))
		}
		if typed.Name != "empty" || typed.Data != nil || typed.Labels != nil || untyped["data"] != nil {
			t.Errorf("%s left %+v and %v", name, typed, untyped)
		}
	}
}

func TestOnlyAnExistingObjectMakesACreateOnlyApplyAlreadyExist(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	createOnly := engine.WriteOptions{CreateOnly: true}

	// Quota admission answers with a conflict of its own when it loses a race for the quota's status.
	quota := apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "a",
		errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	r.proxy.Inject(cluster.Fault{Match: cluster.Writes, Error: quota, Times: 1})
	withUID := configMap(r.namespace, "a", "v")
	withUID.UID = "of-an-object-that-is-gone"
	for i, obj := range []*corev1.ConfigMap{configMap(r.namespace, "a", "v"), withUID} {
		if err := r.client().Apply(t.Context(), obj, createOnly); !apierrors.IsConflict(err) {
			t.Errorf("conflict %d gave %v", i, err)
		}
	}
}

func TestCreateOrGetNeverOverwrites(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	for name, opts := range map[string]engine.WriteOptions{"posted": {}, "applied": {CreateOnly: true}} {
		for i, value := range []string{"first", "second"} {
			existing, err := r.client().CreateOrGet(t.Context(), configMap(r.namespace, name, value), opts)
			if err != nil || (existing != nil) != (i == 1) {
				t.Errorf("the %s call for %s gave %+v, %v", value, name, existing, err)
			}
		}
	}
	if got := r.listed(t, "", engine.Live()); got != "applied=first posted=first" {
		t.Errorf("the objects are %q", got)
	}
}

func TestCreateSendsItsSubresource(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	err := r.client().Create(t.Context(), configMap(r.namespace, "a", "v"), engine.WriteOptions{Subresource: "status"})
	if _, getErr := server.Kube.CoreV1().ConfigMaps(r.namespace).Get(t.Context(), "a", metav1.GetOptions{}); err == nil || getErr == nil {
		t.Errorf("a create on a subresource that does not exist gave %v, and made the object itself", err)
	}
}

func TestAQuietCreateWithAGeneratedNameCausesNoReconcile(t *testing.T) {
	t.Parallel()
	const children = 20 // Some of the events arrive before their replies, and some after.
	r := newProbedEngine(t, &probe{act: func(ctx context.Context, client *engine.Client, key engine.Key) error {
		for i := 0; i < children && key.Name == "parent"; i++ {
			child := configMap(key.Namespace, "", "v")
			child.GenerateName, child.Labels["owner"] = "child-", key.Name
			if err := client.Create(ctx, child, engine.WriteOptions{Quiet: true}); err != nil {
				return err
			}
		}
		return nil
	}}, "- {name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [NS], owner: {apiVersion: v1, kind: Service, label: owner}, handlers: [probe]}")

	r.put(t, "first", "owner: parent", "v")
	r.await(t, "parent", 1)
	r.put(t, "last", "owner: marker", "v") // Events come in order.
	r.await(t, "marker", 1)
	if h := r.engine.Status().Handlers[0]; r.runs("parent") != 1 || h.QueueDepth > 0 || r.engine.Status().Watches[0].Objects != children+2 {
		t.Errorf("%d reconciles and %d objects, want 1 and %d", r.runs("parent"), r.engine.Status().Watches[0].Objects, children+2)
	}
}

func TestAnyTextSurvivesEveryWrite(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	ctx, client := t.Context(), r.client()
	var text strings.Builder
	for char := range rune(0x10100) {
		text.WriteRune(char) // A surrogate becomes U+FFFD.
	}
	want := map[string]string{"all": text.String(), "spaced": "a \u0085 b \u2028 c"}
	whole := func(name string) *corev1.ConfigMap {
		cm := configMap(r.namespace, name, "")
		cm.Data = want
		return cm
	}
	patch := func(name string, how types.PatchType, body any) error {
		r.put(t, name, "app: a", "")
		return client.Patch(ctx, r.ref(configMaps, name), how, body, engine.WriteOptions{})
	}
	for name, err := range map[string]error{
		"create":      client.Create(ctx, whole("create"), engine.WriteOptions{}),
		"apply":       client.Apply(ctx, whole("apply"), engine.WriteOptions{}),
		"create-only": client.Apply(ctx, whole("create-only"), engine.WriteOptions{CreateOnly: true}),
		"apply-patch": patch("apply-patch", types.ApplyYAMLPatchType, whole("apply-patch")),
		"merge":       patch("merge", types.MergePatchType, whole("merge")),
		"strategic":   patch("strategic", types.StrategicMergePatchType, whole("strategic")),
		"json":        patch("json", types.JSONPatchType, []map[string]any{{"op": "add", "path": "/data", "value": want}}),
	} {
		cluster.Must(t, err)
		stored, err := server.Kube.CoreV1().ConfigMaps(r.namespace).Get(ctx, name, metav1.GetOptions{})
		cluster.Must(t, err)
		var cached corev1.ConfigMap
		cluster.Must(t, client.Get(ctx, r.ref(configMaps, name), &cached))
		delete(stored.Data, "value")
		if delete(cached.Data, "value"); !maps.Equal(stored.Data, want) || !maps.Equal(cached.Data, want) {
			t.Errorf("%s changed the text", name)
		}
	}
}
