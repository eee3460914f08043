package engine_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// listed returns the ConfigMaps that match, as sorted "name=value" words.
func (r probedEngine) listed(t *testing.T, selector string, opts ...engine.ReadOption) string {
	t.Helper()
	var words []string
	for data, err := range r.client().List(t.Context(), engine.Query{Kind: configMaps, Namespace: r.namespace, LabelSelector: selector}, opts...) {
		var m corev1.ConfigMap
		cluster.Must(t, errors.Join(err, json.Unmarshal(data, &m)))
		words = append(words, m.Name+"="+m.Data["value"])
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func TestACachedListIncludesPendingWritesWithoutARequest(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	for _, name := range []string{"edited", "leaves", "moved", "same"} {
		r.put(t, name, "app: a", "old")
	}
	r.await(t, "same", 1)
	defer r.proxy.HoldEvents(nil)()
	for name, patch := range map[string]string{
		"edited": `{"data":{"value":"new"}}`, "leaves": `{"metadata":{"labels":null}}`, "moved": `{"metadata":{"labels":{"app":"b"}}}`,
	} {
		cluster.Must(t, r.client().Patch(t.Context(), r.ref(configMaps, name), types.MergePatchType, []byte(patch), engine.WriteOptions{}))
	}
	cluster.Must(t, r.client().Create(t.Context(), configMap(r.namespace, "made", "new"), engine.WriteOptions{}))

	r.proxy.Reset()
	for selector, want := range map[string]string{
		"app": "edited=new made=new moved=old same=old", "app=a": "edited=new made=new same=old", "app=b": "moved=old",
	} {
		if got := r.listed(t, selector); got != want {
			t.Errorf("%s gave %q, want %q", selector, got, want)
		}
	}
	if requests := r.proxy.Requests(nil); len(requests) > 0 {
		t.Errorf("the server was asked: %v", requests)
	}
}

func TestACachedReadIsNeverOlderThanALiveOne(t *testing.T) {
	t.Parallel()
	for name, readLive := range map[string]func(*testing.T, probedEngine){
		"get": func(t *testing.T, r probedEngine) {
			for _, name := range []string{"changed", "deleted", "new"} {
				if _, err := r.client().GetMetadata(t.Context(), r.ref(configMaps, name), engine.Live()); err != nil && name != "deleted" {
					t.Fatal(err)
				}
			}
		},
		"list": func(t *testing.T, r probedEngine) { r.listed(t, "app=a", engine.Live()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newProbedEngine(t, &probe{}, scopedMaps)
			r.put(t, "deleted", "app: a", "old")
			r.put(t, "changed", "app: a", "old")
			r.await(t, "changed", 1)
			release := r.proxy.HoldEvents(nil)
			defer release()
			cluster.Must(t, server.Kube.CoreV1().ConfigMaps(r.namespace).Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
			r.put(t, "changed", "app: a", "new")
			r.put(t, "new", "app: a", "new")
			readLive(t, r)

			check := func() {
				t.Helper()
				if _, err := r.client().GetMetadata(t.Context(), r.ref(configMaps, "deleted"), engine.TrustMiss()); !apierrors.IsNotFound(err) {
					t.Errorf("reading the deleted object gave %v", err)
				}
				for _, name := range []string{"changed", "new"} {
					var got corev1.ConfigMap
					if err := r.client().Get(t.Context(), r.ref(configMaps, name), &got, engine.TrustMiss()); got.Data["value"] != "new" {
						t.Errorf("%s is %v, %v", name, got.Data, err)
					}
				}
				if got := r.listed(t, "app"); got != "changed=new new=new" {
					t.Errorf("the list is %q", got)
				}
			}
			check()
			release()
			r.await(t, "new", 1)
			r.proxy.Reset()
			check()
			if requests := r.proxy.Requests(nil); len(requests) > 0 {
				t.Errorf("the cache has caught up, but the server was asked: %v", requests)
			}
		})
	}
}
