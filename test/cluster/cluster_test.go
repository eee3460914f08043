package cluster_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

var c *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &c, cluster.Options{}) }

func TestUserHasOnlyItsRights(t *testing.T) {
	ns := c.Namespace(t)
	user, err := c.NewUser(t.Context(), cluster.Rule("", "configmaps", "list"))
	cluster.Must(t, err)
	core := kubernetes.NewForConfigOrDie(c.Proxy(t, user.Config).Config).CoreV1()
	_, err = core.ConfigMaps("").List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)

	cluster.Must(t, user.Grant(t.Context(), ns, cluster.Rule("", "secrets", "list")))
	_, err = core.Secrets(ns).List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	if _, err := core.Secrets("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing every Secret: %v, want Forbidden", err)
	}
}

func throughProxy(t *testing.T) (*cluster.Proxy, typedcorev1.ConfigMapInterface) {
	t.Helper()
	proxy := c.Proxy(t, c.Config)
	return proxy, kubernetes.NewForConfigOrDie(proxy.Config).CoreV1().ConfigMaps(c.Namespace(t))
}

func TestProxyFaults(t *testing.T) {
	proxy, client := throughProxy(t)
	create := func() error {
		_, err := client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
		return err
	}
	for _, f := range []cluster.Fault{{Status: http.StatusServiceUnavailable}, {Drop: true}, {DropReply: true}} {
		f.Match, f.Times = cluster.On("create", "configmaps"), 1
		proxy.Inject(f)
		if err := create(); err == nil || apierrors.IsAlreadyExists(err) {
			t.Errorf("create under %+v: %v", f, err)
		}
	}
	if err := create(); !apierrors.IsAlreadyExists(err) {
		t.Errorf("create after a lost reply: %v, want AlreadyExists", err)
	}
	var codes []int
	for _, r := range proxy.Requests(cluster.Writes) {
		codes = append(codes, r.Code)
	}
	if got := fmt.Sprint(codes); got != "[503 0 0 409]" {
		t.Errorf("recorded codes %s", got)
	}
}

func TestProxyHoldsAndExpiresWatches(t *testing.T) {
	proxy, client := throughProxy(t)
	// With an old etcd, a watch from the latest version times out on a kind that is not changing.
	w, err := client.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	cluster.Must(t, err)
	release := proxy.HoldEvents(nil)
	made, err := client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	cluster.Must(t, err)
	select {
	case e := <-w.ResultChan():
		t.Fatalf("got a held event: %v", e)
	case <-time.After(200 * time.Millisecond):
	}
	release()
	if e := <-w.ResultChan(); e.Type != watch.Added {
		t.Fatalf("after the release: %v", e)
	}

	if n := proxy.ExpireWatches(nil); n != 1 {
		t.Fatalf("expired %d watches, want 1", n)
	}
	if e, open := <-w.ResultChan(); open {
		t.Fatalf("after the cut: %v", e)
	}
	w, err = client.Watch(t.Context(), metav1.ListOptions{ResourceVersion: made.ResourceVersion})
	cluster.Must(t, err)
	if err := apierrors.FromObject((<-w.ResultChan()).Object); !apierrors.IsResourceExpired(err) {
		t.Errorf("resuming: %v, want Expired", err)
	}
}

func TestWaitUntilReportsAnEarlyExit(t *testing.T) {
	p, err := c.StartProcess(t.Context(), cluster.Command{Program: "sh", Args: []string{"-c", "echo bad flag; exit 2"}})
	cluster.Must(t, err)
	err = p.WaitUntil(t.Context(), func() error { return errors.New("not yet") })
	if want := "waiting for sh: it ended with exit status 2: not yet\nbad flag"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
