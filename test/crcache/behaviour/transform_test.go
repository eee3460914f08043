package behaviour

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/test/cluster"
)

func refuseVersion2(obj any) (any, error) {
	if obj.(*corev1.ConfigMap).Data["v"] == "2" {
		return nil, errors.New("refused")
	}
	return obj, nil
}

func TestARefusedVersionIsNoDeletion(t *testing.T) {
	r := newRig(t)
	r.options.DefaultTransform = refuseVersion2
	r.create(r.configMap("a"))
	events := r.start().record()
	events.expect("listed a:1")
	waitFor(t, "the watch", func() bool { return r.proxy.OpenWatches(watches) == 1 })
	release := r.proxy.HoldEvents(watches)
	r.patch("a", `{"data": {"v": "2"}}`)
	r.create(r.configMap("relisted"))
	r.proxy.ExpireWatches(watches)
	release()
	events.expect("added relisted:1")
	equal(t, "the list", r.names(r), "a:1 relisted:1")
	r.patch("a", `{"data": {"v": "3"}}`)
	events.expect("updated a:1>3")
}

func TestEventsKeepTheKindThatATransformSets(t *testing.T) {
	r := newRig(t)
	r.options.DefaultTransform = func(obj any) (any, error) {
		obj.(*corev1.ConfigMap).Kind = "ConfigMap"
		return obj, nil
	}
	r.create(r.configMap("a"))
	equal(t, "the kind", r.start().record().expect("listed a:1").GetObjectKind().GroupVersionKind().Kind, "ConfigMap")
}

func TestALiveReadOfARefusedVersionFails(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep")
	r.options.DefaultTransform = refuseVersion2
	r.create(r.configMap("a", "keep", "yes"))
	r.start().record().expect("listed a:1")
	r.proxy.HoldEvents(watches)
	r.patch("a", `{"data": {"v": "2"}}`)
	r.names(r) // This live list shows the cache that it is behind.
	if _, err := r.get("a"); err == nil || !strings.Contains(err.Error(), "the transform failed") {
		t.Errorf("got %v, want the transform's failure", err)
	}
}

func TestATransformDoesNotHideAnUndecodableObject(t *testing.T) {
	r := newRig(t)
	r.options.DefaultTransform = func(obj any) (any, error) { return obj, nil }
	c.MustApply(t, r.ns, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, size: large}")
	err := r.start().Get(t.Context(), client.ObjectKey{Namespace: r.ns, Name: "a"}, &Widget{})
	if err == nil || apierrors.IsNotFound(err) || !strings.Contains(err.Error(), "decoding Widget") {
		t.Errorf("got %v, want a decoding error", err)
	}
}

func TestATransformIsCalledForOneObjectAtATime(t *testing.T) {
	r := newRig(t).scope("labelSelector: keep")
	const readers = 8
	var calls, running, replies atomic.Int32
	direct, err := rest.TransportFor(r.proxy.Config)
	cluster.Must(t, err)
	r.options.HTTPClient = &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/out") {
			defer replies.Add(1)
		}
		return direct.RoundTrip(req)
	})}
	r.options.DefaultTransform = func(obj any) (any, error) {
		calls.Add(1)
		equal(t, "calls in progress", running.Add(1), 1)
		defer running.Add(-1)
		// The first call lasts until every reader has its reply, and so an object to transform.
		return obj, cluster.Poll(t.Context(), cluster.Patience, func() error {
			if replies.Load() < readers {
				return errors.New("a reader has no reply yet")
			}
			return nil
		})
	}
	r.create(r.configMap("out"))
	r.start()
	var reading sync.WaitGroup
	for range readers {
		reading.Go(func() {
			_, err := r.get("out")
			equal(t, "the error", err, nil)
		})
	}
	reading.Wait()
	equal(t, "calls", calls.Load(), readers)
}
