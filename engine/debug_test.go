package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/report"
	"github.com/watchwright/watchwright/test/cluster"
)

func (r probedEngine) explain(t *testing.T, kind, name string) (out report.Explanation) {
	t.Helper()
	reply := httptest.NewRecorder()
	url := fmt.Sprintf("/explain?kind=%s&namespace=%s&name=%s", kind, r.namespace, name)
	r.engine.DebugHandler().ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
	cluster.Must(t, json.Unmarshal(reply.Body.Bytes(), &out))
	return out
}

func TestExplainFollowsAnEventToItsRuns(t *testing.T) {
	t.Parallel()
	var failed atomic.Bool
	r := newProbedEngine(t, &probe{act: func(_ context.Context, _ *engine.Client, key engine.Key) error {
		if key.Name == "boss" && !failed.Swap(true) {
			return errors.New("not yet")
		}
		return nil
	}}, `
- name: maps
  apiVersion: v1
  kind: ConfigMap
  namespaces: [NS]
  labelSelector: app
  owner: {apiVersion: v1, kind: Secret, label: owner}
  when: object.data.value != "dull" && (object.data.value != "odd" || object.missing)
  handlers: [probe]`)
	r.put(t, "stranger", "", "v")
	r.put(t, "orphan", "app: a", "v")
	r.put(t, "dull", "app: a, owner: boss", "dull")
	r.put(t, "child", "app: a, owner: boss", "v")
	r.put(t, "odd", "app: a, owner: other", "odd")

	const runs = "queued add maps label owner; error not yet; success"
	for _, tc := range []struct{ kind, name, want string }{
		{"configmaps", "child", runs},
		{"Secret", "boss", runs},
		{"ConfigMap", "dull", "dropped add maps label owner when is false"},
		{"ConfigMap", "odd", "queued add maps label owner the when rule returned an error, so the key was queued; success"},
		{"configmap", "orphan", "dropped add maps label owner no such label"},
	} {
		cluster.Eventually(t, func() error {
			var lines []string
			for _, s := range r.explain(t, tc.kind, tc.name).Steps {
				lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(s.Outcome, s.Event, s.Watch, s.Route, s.Detail)), " "))
			}
			if got := strings.Join(lines, "; "); got != tc.want {
				return fmt.Errorf("%s: steps are %q, want %q", tc.name, got, tc.want)
			}
			return nil
		})
	}
	for name, want := range map[string]string{"stranger": `it exists, but does not match ["app"]`, "nobody": "no such object"} {
		if w := r.explain(t, "ConfigMap", name).Watches; len(w) != 1 || w[0].Cached || w[0].Note != want {
			t.Errorf("sightings of %s are %+v", name, w)
		}
	}
	r.namespace = ""
	if w := r.explain(t, "ConfigMap", "child").Watches; len(w) != 1 || !strings.Contains(w[0].Note, "give NAMESPACE/NAME") {
		t.Errorf("with no namespace, sightings are %+v", w)
	}
}

func TestExplainNamesTheFinalizerThatHoldsADeletedObject(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	server.MustApply(t, r.namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {app: a}, finalizers: [example.com/theirs]}}")
	r.await(t, "a", 1)
	cluster.Must(t, server.Kube.CoreV1().ConfigMaps(r.namespace).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	r.await(t, "a", 2)
	if w := r.explain(t, "ConfigMap", "a").Watches; len(w) != 1 || !strings.Contains(w[0].Note, "waits for the finalizers example.com/theirs") {
		t.Errorf("sightings are %+v", w)
	}
}

func TestStatusShowsKeysInBackoff(t *testing.T) {
	t.Parallel()
	var healed atomic.Bool
	r := newProbedEngine(t, &probe{act: func(_ context.Context, _ *engine.Client, key engine.Key) error {
		if healed.Load() || key.Name == "fine" {
			return nil
		}
		return errors.New("the hook answered 503")
	}}, scopedMaps)
	for _, name := range []string{"a", "b", "fine"} {
		r.put(t, name, "app: a", "v")
	}
	cluster.Eventually(t, func() error {
		h := r.engine.Status().Handlers[0]
		if f := h.LatestFailure; h.Failing != 2 || f.Error != "the hook answered 503" || !strings.Contains(f.Key, r.namespace) || !f.NextRetry.After(time.Now()) {
			return fmt.Errorf("the handler is %+v, with %+v", h, f)
		}
		return nil
	})
	healed.Store(true)
	cluster.Eventually(t, func() error {
		if h := r.engine.Status().Handlers[0]; h.Failing > 0 || h.LatestFailure != nil {
			return fmt.Errorf("the handler is %+v", h)
		}
		return nil
	})
}

func TestStatusNamesAMisspeltOwner(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, "- {name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [NS], owner: {apiVersion: apps/v1, kind: Replicaset}, handlers: [probe]}")
	cluster.Eventually(t, func() error {
		if w := r.engine.Status().Watches[0]; w.State != engine.Synced || !strings.Contains(w.Reason, "apps/v1 Replicaset, was not found") {
			return fmt.Errorf("the watch is %s: %q", w.State, w.Reason)
		}
		return nil
	})
}

func TestAKeyThatTriggersItselfIsFlagged(t *testing.T) {
	t.Parallel()
	var count atomic.Int64
	var calm atomic.Bool
	r := newProbedEngine(t, &probe{act: func(ctx context.Context, client *engine.Client, key engine.Key) error {
		if calm.Load() {
			return nil
		}
		ref := engine.Ref{Kind: configMaps, Namespace: key.Namespace, Name: key.Name}
		return client.Patch(ctx, ref, types.MergePatchType, fmt.Appendf(nil, `{"data":{"n":"%d"}}`, count.Add(1)), engine.WriteOptions{})
	}}, scopedMaps)
	r.put(t, "a", "app: a", "v")

	for _, want := range [][]string{{"probe"}, nil} {
		cluster.Eventually(t, func() error {
			if got := r.explain(t, "ConfigMap", "a").Looping; !slices.Equal(got, want) || len(r.engine.Status().Handlers[0].Looping) != len(want) {
				return fmt.Errorf("looping in %v, want %v", got, want)
			}
			return nil
		})
		calm.Store(true)
	}
}
