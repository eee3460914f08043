package cache

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	discoveryfake "k8s.io/client-go/discovery/fake"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/watchwright/watchwright/internal/kinds"
)

func TestACacheThatCannotListCollectsNoWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kind := schema.GroupVersionKind{Version: "v1", Kind: "Pod"}
		metadata := metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme())
		metadata.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "", errors.New("no permission"))
		})
		discovery := &discoveryfake.FakeDiscovery{Fake: &clienttesting.Fake{Resources: []*metav1.APIResourceList{{
			GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "pods", Kind: "Pod", Namespaced: true}},
		}}}}
		pool := &Pool{
			Source: Clients{dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()), metadata}, Kinds: kinds.NewResolver(discovery), Log: slog.Default(),
		}
		defer pool.Wait()
		informer, release := pool.Acquire(Scope{Kind: kind, MetadataOnly: true})
		defer release()

		for i := range 1000 {
			time.Sleep(time.Second)
			pool.RecordWrite(kind, Observation{Namespace: "ns", Name: fmt.Sprint("pod-", i), Version: fmt.Sprint(i + 1)})
		}
		if state := informer.Status().State; state != Forbidden {
			t.Fatalf("the cache is %s", state)
		}
		informer.mu.RLock()
		defer informer.mu.RUnlock()
		if held := len(informer.freshness.pending) + len(informer.freshness.aside); held > 10 {
			t.Errorf("it holds %d writes, want only those since its last attempt", held)
		}
	})
}

func TestCachesShareTheRecordOfAWriteThatTheyDoNotSelect(t *testing.T) {
	kind, pool := modelResource.Kind, &Pool{}
	var caches []*Informer
	for _, selector := range []string{"app=a", "app=b", "app=c"} {
		i := pool.newInformer(Scope{Kind: kind, Labels: selector})
		i.reflectors[""] = &reflector{informer: i, version: "1"}
		pool.shelves.add(i)
		caches = append(caches, i)
	}
	a, b, c, name := &caches[0].freshness, &caches[1].freshness, &caches[2].freshness, types.NamespacedName{Namespace: "ns", Name: "x"}
	pool.RecordWrite(kind, Observation{Namespace: "ns", Name: "x", UID: "u", Version: "2", Labels: labels.Set{"app": "b"}})
	if a.aside[name] == nil || a.aside[name] != c.aside[name] || len(a.pending) > 0 || len(b.pending) != 1 {
		t.Fatalf("the caches hold %+v, %+v and %+v", a, b, c)
	}
	first := caches[0].reflectors[""]
	first.version = "2"
	if a.sweep(first); a.aside != nil || c.aside[name].Version != "2" {
		t.Errorf("after a bookmark in the first, they hold %+v and %+v", a, c)
	}
}

func TestALiveListDeniesWhatAFirstListMayStillBring(t *testing.T) {
	kind, pool := modelResource.Kind, &Pool{}
	i := pool.newInformer(Scope{Kind: kind, Fields: "type=a"})
	i.reflectors[""] = &reflector{informer: i}
	pool.shelves.add(i)
	seen := Observation{Namespace: "ns", Name: "x", UID: "u", Version: "2", Labels: labels.Set{}}
	i.expectSeen(newRound(), seen, sighting{})
	pool.beginLiveRead(kind, "", Query{Labels: labels.Everything()}).complete("3")
	if p, _ := i.freshness.recall(nameOf(seen)); !p.denies(seen) {
		t.Errorf("the cache knows only %+v", p)
	}
}
