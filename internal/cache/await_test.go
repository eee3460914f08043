package cache

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/watchwright/watchwright/internal/kinds"
)

// emptyGroup is discovery for the API registries and for a group with no kinds, which is down until a set time.
type emptyGroup struct {
	kinds.Discovery
	downUntil time.Time
	requests  atomic.Int64
}

func (g *emptyGroup) ServerResourcesForGroupVersion(groupVersion string) (*metav1.APIResourceList, error) {
	for _, registry := range APIRegistries {
		if groupVersion == registry.GroupVersion().String() {
			return &metav1.APIResourceList{APIResources: []metav1.APIResource{{Kind: registry.Kind, Name: strings.ToLower(registry.Kind) + "s"}}}, nil
		}
	}
	g.requests.Add(1)
	if time.Now().Before(g.downUntil) {
		return nil, errors.New("down")
	}
	return &metav1.APIResourceList{}, nil
}

// A loop that never waits stops this test's clock, so it shows as a timeout.
func TestAwaitComesToRestAfterALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const outage = time.Hour
		discovery := &emptyGroup{downUntil: time.Now().Add(outage)}
		registry, changes := metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme()), watch.NewFake()
		registry.PrependWatchReactor("customresourcedefinitions", k8stesting.DefaultWatchReactor(changes, nil))
		pool := &Pool{
			Source: Clients{dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()), registry}, Kinds: kinds.NewResolver(discovery), Log: slog.Default(),
		}
		go pool.awaitKind(t.Context(), schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"},
			func(kinds.Resource) bool { return true })
		changes.Add(&metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "gadgets.example.com"}})

		time.Sleep(outage + time.Minute)
		asked := discovery.requests.Load()
		if want := int64(outage / discoveryPoll); asked < want || asked > want+20 {
			t.Errorf("%d requests in the outage, want about %d", asked, want)
		}
		time.Sleep(time.Hour)
		if more := discovery.requests.Load() - asked; more > 0 {
			t.Errorf("%d requests in the hour after it, want none", more)
		}
	})
}
