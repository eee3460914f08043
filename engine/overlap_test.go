package engine_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

func withSelector(selector string) cluster.Match {
	return func(r cluster.Request) bool { return r.Query.Get("labelSelector") == selector }
}

func (r probedEngine) awaitWatch(t *testing.T, want string, ok func(engine.WatchStatus) bool) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if w := r.engine.Status().Watches[0]; !ok(w) {
			return fmt.Errorf("the watch is %+v, want %s", w, want)
		}
		return nil
	})
}

func TestACacheThatLagsDoesNotAnswerForOneThatWokeTheHandler(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, `
- {name: bystander, apiVersion: v1, kind: ConfigMap, namespaces: [NS], labelSelector: tier}
- {name: feeder, apiVersion: v1, kind: ConfigMap, namespaces: [NS], labelSelector: app, metadataOnly: true, handlers: [probe]}`)
	r.put(t, "a", "app: a, tier: t", "old")
	r.await(t, "a", 1)
	r.awaitWatch(t, "one object", func(w engine.WatchStatus) bool { return w.Objects == 1 })
	defer r.proxy.HoldEvents(withSelector("tier"))()

	r.put(t, "a", "app: a, tier: t", "new")
	r.await(t, "a", 2)
	var got corev1.ConfigMap
	if err := r.client().Get(t.Context(), r.ref(configMaps, "a"), &got); err != nil || got.Data["value"] != "new" {
		t.Errorf("got %v, %v", got.Data, err)
	}
	cluster.Must(t, server.Kube.CoreV1().ConfigMaps(r.namespace).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	r.await(t, "a", 3)
	if _, err := r.client().GetMetadata(t.Context(), r.ref(configMaps, "a")); !apierrors.IsNotFound(err) {
		t.Errorf("after the delete, the error is %v", err)
	}
}

func TestAListFindsAnObjectThatAnotherCacheSawRelabelled(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, `
- {name: bystander, apiVersion: v1, kind: ConfigMap, namespaces: [NS], labelSelector: app}
- {name: feeder, apiVersion: v1, kind: ConfigMap, namespaces: [NS], labelSelector: app=a, handlers: [probe]}`)
	r.put(t, "a", "app: a", "v")
	r.await(t, "a", 1)
	r.awaitWatch(t, "one object", func(w engine.WatchStatus) bool { return w.Objects == 1 })
	defer r.proxy.HoldEvents(withSelector("app"))()

	r.put(t, "a", "app: b", "v")
	r.await(t, "a", 2)
	if got := r.listed(t, "app=b"); got != "a=v" {
		t.Errorf("the list is %q", got)
	}
}

func TestAReloadDeliversADeleteThatTheOldWatchHadNotHeardOf(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	r.put(t, "a", "app: a", "v")
	r.await(t, "a", 1)
	defer r.proxy.HoldEvents(withSelector("app"))()
	cluster.Must(t, server.Kube.CoreV1().ConfigMaps(r.namespace).Delete(t.Context(), "a", metav1.DeleteOptions{}))

	changed := strings.NewReplacer("NS", r.namespace, "labelSelector: app", "labelSelector: app=a").Replace(scopedMaps)
	cluster.Must(t, r.engine.Load(parse(t, changed)))
	r.await(t, "a", 2)
}

func TestARouteThatIsRefusedSaysSoAndRecovers(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, `
- name: maps
  apiVersion: v1
  kind: ConfigMap
  namespaces: [NS]
  owner: {apiVersion: v1, kind: Service, through: [{apiVersion: v1, kind: Secret}]}
  handlers: [probe]`)
	grant := r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "secrets"), Status: http.StatusForbidden})
	const owned = "{apiVersion: v1, kind: %s, metadata: {name: %s, ownerReferences: [{apiVersion: v1, kind: %s, name: %s, uid: u, controller: true}]}}"
	server.MustApply(t, r.namespace, fmt.Sprintf(owned, "Secret", "middle", "Service", "top"))
	server.MustApply(t, r.namespace, fmt.Sprintf(owned, "ConfigMap", "leaf", "Secret", "middle"))
	r.awaitWatch(t, "a reason", func(w engine.WatchStatus) bool { return strings.Contains(w.Reason, "cannot find owners") })

	grant()
	r.await(t, "top", 1)
	r.awaitWatch(t, "no reason", func(w engine.WatchStatus) bool { return w.Reason == "" })
}
