package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

const scopedSpec = `
watches:
  - {name: ours, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], labelSelector: ours, handlers: [first]}`

// names returns what a handler's List finds.
func (r *recordedEngine) names(q engine.Query) string {
	r.t.Helper()
	var names []string
	for meta, err := range r.first.client().ListMetadata(r.t.Context(), q) {
		cluster.Must(r.t, err)
		names = append(names, meta.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (r *recordedEngine) value(name string, opts ...engine.ReadOption) string {
	r.t.Helper()
	var cm corev1.ConfigMap
	cluster.Must(r.t, r.first.client().Get(r.t.Context(), r.ref(configMaps, name), &cm, opts...))
	return cm.Data["key"]
}

func TestReadsNeverStartAnInformer(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.object("ConfigMap", "users")
	r.object("ConfigMap", "ours", "labels: {ours: x}")
	r.object("Secret", "unwatched")
	r.run(scopedSpec)
	r.expect("ours")
	r.proxy.Reset()

	equal(t, "a cached object", r.value("ours"), "value")
	equal(t, "a covered list", r.names(engine.Query{Kind: configMaps, Namespace: r.ns, LabelSelector: "ours=x"}), "ours")
	r.noRequests(nil)

	equal(t, "an unlabelled object", r.value("users"), "value")
	equal(t, "a wider list", r.names(engine.Query{Kind: configMaps, Namespace: r.ns}), "ours users")
	equal(t, "an unwatched kind", r.names(engine.Query{Kind: secrets, Namespace: r.ns}), "unwatched")
	r.noRequests(cluster.On("watch", ""))
	equal(t, "watches", len(r.Status().Watches), 1)
	equal(t, "cached objects", r.Watch("ours").Objects, 1)
}

func TestNothingButWatchesAtRest(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	middle := r.object("ConfigMap", "middle", ownedBy(r.object("Parent", "top")))
	job := r.object("Job", "job", ownedBy(middle))
	r.start(backfillSpec("first"))
	r.waitBackfill("configmaps", "jobs")
	r.WaitObjects("jobs", 1)
	r.expect("top")
	r.WaitIdle()

	r.proxy.Reset()
	time.Sleep(5 * time.Second) // Time must pass to show that nothing polls.
	r.noRequests(nil)

	// A watch that is cut resumes. Because it ended early, its kind may be looked up, but nothing is listed.
	open := r.proxy.CutWatches(nil)
	r.until("the watches have resumed", func() bool { return r.proxy.Count(cluster.On("watch", "")) >= open })
	for watch, marker := range map[string]*unstructured.Unstructured{"configmaps": middle, "jobs": job} {
		before := r.events(watch, "update")
		r.patch(marker, `{"metadata": {"annotations": {"marker": "x"}}}`)
		r.until("the resumed watch delivers", func() bool { return r.events(watch, "update") > before })
	}
	r.WaitIdle()
	r.noRequests(func(q cluster.Request) bool { return q.Verb != "discovery" && (q.Verb != "watch" || cluster.Lists(q)) })
}

func TestHandlerSeesItsOwnWrites(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	old, doomed := r.object("ConfigMap", "old", "labels: {ours: x}"), r.object("ConfigMap", "doomed", "labels: {ours: x}")
	r.run(scopedSpec)
	client, ctx := r.first.client(), t.Context()
	check := func() {
		t.Helper()
		equal(t, "the patched value", r.value(old.GetName()), "patched")
		equal(t, "the created value", r.value("new", engine.TrustMiss()), "created")
		if _, err := client.GetMetadata(ctx, r.ref(configMaps, "doomed")); !apierrors.IsNotFound(err) {
			t.Errorf("reading the deleted object: %v", err)
		}
		equal(t, "the list", r.names(engine.Query{Kind: configMaps, Namespace: r.ns, LabelSelector: "ours"}), "new old")
	}

	release := r.proxy.HoldEvents(nil)
	cluster.Must(t, client.Patch(ctx, r.ref(configMaps, "old"), types.MergePatchType, []byte(`{"data":{"key":"patched"}}`), engine.WriteOptions{}))
	cluster.Must(t, client.Create(ctx, r.configMap("new", "created"), engine.WriteOptions{}))
	cluster.Must(t, client.Delete(ctx, r.ref(configMaps, "doomed"), doomed.GetUID(), engine.DeleteOptions{}))
	check()

	release()
	r.first.wait("new", "doomed gone")
	r.WaitIdle()
	r.proxy.Reset()
	check()
	r.noRequests(func(q cluster.Request) bool { return q.Name != "doomed" })
}

func (r *recordedEngine) configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: r.ns, Name: name, Labels: map[string]string{"ours": "x"}},
		Data:       map[string]string{"key": value},
	}
}

// Kubernetes does not document that an apply at resourceVersion "1" can only create. This is the alarm.
func TestCreateOnlyApply(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.run(scopedSpec)
	for _, kind := range [][2]string{{"v1", "ConfigMap"}, {"e2e.test/v1", "Parent"}} {
		build := func(name, value string) *unstructured.Unstructured {
			objects, err := cluster.Decode(fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {namespace: %s, name: %s}\ndata: {key: %s}", kind[0], kind[1], r.ns, name, value))
			cluster.Must(t, err)
			return objects[0]
		}
		bare := func(value string) error {
			obj := build("bare", value)
			obj.SetResourceVersion("1")
			return c.ApplyObjects(t.Context(), r.ns, obj)
		}
		cluster.Must(t, bare("first"))
		if err := bare("second"); !apierrors.IsConflict(err) {
			t.Errorf("the server's second apply of a %s: %v, want Conflict", kind[1], err)
		}

		opts := engine.WriteOptions{CreateOnly: true, FieldManager: "maker"}
		cluster.Must(t, r.first.client().Apply(t.Context(), build("made", "first"), opts))
		if err := r.first.client().Apply(t.Context(), build("made", "second"), opts); !apierrors.IsAlreadyExists(err) {
			t.Errorf("the client's second apply of a %s: %v, want AlreadyExists", kind[1], err)
		}
		live := r.get(build("made", ""))
		equal(t, "data", fmt.Sprint(live.Object["data"]), "map[key:first]")
		equal(t, "manager", live.GetManagedFields()[0].Manager+" "+string(live.GetManagedFields()[0].Operation), "maker Apply")
	}
}

const (
	password    = "correct-horse-battery"
	leakySecret = `
apiVersion: v1
kind: Secret
metadata:
  name: leaky
  annotations:
    kept: "yes"
    kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"password":"` + password + `"}}'
stringData: {password: ` + password + `}`
)

func TestBookkeepingReachesNoHandler(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]string{
		"whole":    "watches: [{name: s, apiVersion: v1, kind: Secret, namespaces: [$NS], handlers: [first]}]",
		"metadata": "watches:" + watchSecrets,
		"uncached": configMapsSpec,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			secret := r.apply(leakySecret)
			r.run(spec)
			check := func(what string, obj any, err error) {
				cluster.Must(t, err)
				text, err := json.Marshal(obj)
				cluster.Must(t, err)
				if s := string(text); strings.Contains(s, "managedFields") || strings.Contains(s, "last-applied") || !strings.Contains(s, `"kept"`) {
					t.Errorf("%s gave %s", what, s)
				}
			}
			client, ref, query := r.first.client(), r.ref(secrets, "leaky"), engine.Query{Kind: secrets, Namespace: r.ns}
			var raw json.RawMessage
			check("Get", &raw, client.Get(t.Context(), ref, &raw))
			meta, err := client.GetMetadata(t.Context(), ref)
			check("GetMetadata", meta, err)
			for item, err := range client.List(t.Context(), query) {
				check("List", item, err)
			}
			for item, err := range client.ListMetadata(t.Context(), query) {
				check("ListMetadata", item, err)
			}
			check("Patch", &raw, client.Patch(t.Context(), ref, types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), engine.WriteOptions{Into: &raw}))
			equal(t, "annotations on the server", len(r.get(secret).GetAnnotations()), 2)
		})
	}
}

// The program, because client-go logs by a way of its own.
func TestSecretDataIsNeverShown(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	secret := r.apply(leakySecret)
	// Each rule fails in a way that could quote the value.
	w := r.startBinary(`
watches:
  - {name: whole, apiVersion: v1, kind: Secret, namespaces: [$NS], handlers: [log]}
  - {name: lookup, apiVersion: v1, kind: Secret, namespaces: [$NS], when: "object.data[object.data.password] == ''", handlers: [log]}
  - {name: convert, apiVersion: v1, kind: Secret, namespaces: [$NS], when: "timestamp(object.data.password) > timestamp(0)", handlers: [log]}
  - {name: tiny, apiVersion: v1, kind: Secret, namespaces: [$NS], maxBytes: 1}`)
	cluster.Must(t, w.WaitSynced(t.Context(), "whole", "lookup", "convert"))
	r.proxy.Inject(cluster.Fault{Match: cluster.Lists, Status: http.StatusInternalServerError, Times: 1})
	r.patch(secret, `{"metadata":{"labels":{"a":"b"}}}`)
	r.until("the Secret is logged", func() bool { return strings.Contains(w.Log(), `"leaky"`) })
	r.proxy.ExpireWatches(nil)
	r.remove(secret)
	r.until("the delete is logged", func() bool { return strings.Contains(w.Log(), `"exists":false`) })

	var shown string
	for _, url := range []string{
		w.MetricsAddress + "/metrics", w.DebugAddress + "/status", w.DebugAddress + "/explain?kind=Secret&name=leaky&namespace=" + r.ns,
	} {
		body, err := cluster.HTTPGet(t.Context(), "http://"+url)
		cluster.Must(t, err)
		shown += string(body)
	}
	cluster.Must(t, w.Stop())
	for line := range strings.Lines(shown + w.Log()) {
		for _, hidden := range []string{password, base64.StdEncoding.EncodeToString([]byte(password)), "managedFields", "last-applied"} {
			if strings.Contains(line, hidden) {
				t.Errorf("%s is shown: %s", hidden, line)
			}
		}
	}
}
