package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestOnlyAWriteThatKeepsBeingUndoneIsSlowedDown(t *testing.T) {
	t.Parallel()
	// The handler writes at every reconcile, whether or not that changes anything.
	r := newProbedEngine(t, &probe{act: func(ctx context.Context, client *engine.Client, key engine.Key) error {
		ref := engine.Ref{Kind: configMaps, Namespace: key.Namespace, Name: key.Name}
		return client.Patch(ctx, ref, types.MergePatchType, []byte(`{"data":{"k":"ours"}}`), engine.WriteOptions{})
	}}, scopedMaps)
	r.put(t, "a", "app: a", "v")
	maps := server.Kube.CoreV1().ConfigMaps(r.namespace)
	rival := func(key string, value int) {
		_, err := maps.Patch(t.Context(), "a", types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:"%d"}}`, key, value), metav1.PatchOptions{FieldManager: "rival"})
		cluster.Must(t, err)
	}
	for i := range 20 {
		runs := r.runs("a")
		rival("other", i)
		r.await(t, "a", runs+1)
	}
	if status := r.engine.Status().Handlers[0]; status.UndoneWrites != nil || status.LatestFailure != nil {
		t.Fatalf("changes to another field led to %+v", status)
	}

	cluster.Eventually(t, func() error {
		rival("k", 0)
		if got, want := fmt.Sprint(r.engine.Status().Handlers[0].UndoneWrites), `"rival" keeps changing data.k of ConfigMap`; !strings.Contains(got, want) {
			return fmt.Errorf("%s lacks %s", got, want)
		}
		return nil
	})
	before := r.proxy.Count(cluster.On("patch", "configmaps"))
	for i := range 20 {
		runs := r.runs("a")
		rival("k", i+1)
		r.await(t, "a", runs+1)
	}
	if sent := r.proxy.Count(cluster.On("patch", "configmaps")) - before; sent > 2 {
		t.Errorf("%d of 20 undone writes were sent again", sent)
	}
}
