package engine_test

import (
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// as returns a new client for a user.
func (r probedEngine) as(t *testing.T, user string) *engine.Client {
	t.Helper()
	client, err := r.client().As(user)
	cluster.Must(t, err)
	return client
}

// watchAs starts a watch with the scope of scopedMaps, and waits until it has synced or failed.
func (r probedEngine) watchAs(t *testing.T, client *engine.Client) error {
	t.Helper()
	cluster.Must(t, client.StartWatch(watchconfig.Watch{
		Name: "mine", APIVersion: "v1", Kind: "ConfigMap", Namespaces: []string{r.namespace}, LabelSelector: "app",
	}))
	return client.AwaitWatch(t.Context(), "mine")
}

func TestAnImpersonatedWatchHasOnlyItsUsersPermissions(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	r.put(t, "a", "app: a", "1")
	r.await(t, "a", 1)

	// The same watch, which has synced as the process's own user, must start again.
	cluster.Must(t, r.watchAs(t, r.client()))
	nobody := r.as(t, "nobody")
	if err := r.watchAs(t, nobody); err == nil || !strings.Contains(err.Error(), `User "nobody" cannot list`) {
		t.Errorf("the watch ended in %v, want Forbidden", err)
	}
	if _, err := nobody.GetMetadata(t.Context(), r.ref(configMaps, "a")); !apierrors.IsForbidden(err) {
		t.Errorf("a get ended in %v, want Forbidden", err)
	}
	var err error
	for _, err = range nobody.List(t.Context(), engine.Query{Kind: configMaps, Namespace: r.namespace, LabelSelector: "app"}) {
		break
	}
	if !apierrors.IsForbidden(err) {
		t.Errorf("a list ended in %v, want Forbidden", err)
	}
}

func TestEachUserReadsItsOwnCacheAndEveryWrite(t *testing.T) {
	t.Parallel()
	r := newProbedEngine(t, &probe{}, scopedMaps)
	account, err := server.NewUser(t.Context())
	cluster.Must(t, err)
	cluster.Must(t, account.Grant(t.Context(), r.namespace, cluster.Rule("", "configmaps", "get", "list", "watch", "patch")))
	r.put(t, "a", "app: a", "1")
	r.await(t, "a", 1)
	cluster.Must(t, r.watchAs(t, r.as(t, account.Name)))
	runtime.GC() // Only the watch holds the user's connection.

	ref, team := r.ref(configMaps, "a"), r.as(t, account.Name)
	expect := func(client *engine.Client, want string) {
		t.Helper()
		if got, err := engine.Get[corev1.ConfigMap](t.Context(), client, ref); err != nil || got.Data["value"] != want {
			t.Fatalf("got %v, %v; want the value %s", got, err, want)
		}
	}
	expect(team, "1")
	if gets := r.proxy.Count(cluster.On("get", "configmaps")); gets > 0 {
		t.Errorf("%d reads went to the server, although the user has a watch", gets)
	}
	if watches := r.proxy.OpenWatches(cluster.On("watch", "configmaps")); watches != 2 {
		t.Errorf("%d watches are open, want one for each identity", watches)
	}
	if _, err := r.as(t, "nobody").GetMetadata(t.Context(), ref); !apierrors.IsForbidden(err) {
		t.Errorf("a third user's get ended in %v, want Forbidden", err)
	}

	defer r.proxy.HoldEvents(nil)()
	for value, clients := range map[string][2]*engine.Client{"2": {team, r.client()}, "3": {r.client(), team}} {
		cluster.Must(t, clients[0].Patch(t.Context(), ref, types.MergePatchType, []byte(`{"data":{"value":"`+value+`"}}`), engine.WriteOptions{}))
		expect(clients[1], value)
	}
}
