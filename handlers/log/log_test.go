package log

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	discoveryfake "k8s.io/client-go/discovery/fake"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestWritesALineForEachKey(t *testing.T) {
	resource := schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	client := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apps/v1", "kind": "Deployment", "metadata": map[string]any{"namespace": "a", "name": "web"},
	}})
	out := make(lines, 10)
	testengine.Start(t, "watches: [{name: d, apiVersion: apps/v1, kind: Deployment, handlers: [log]}]", engine.Options{
		Clients: &engine.Clients{
			Dynamic: client, Metadata: metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme()),
			Discovery: &discoveryfake.FakeDiscovery{Fake: &clienttesting.Fake{Resources: []*metav1.APIResourceList{{
				GroupVersion: "apps/v1",
				APIResources: []metav1.APIResource{{Name: "deployments", Kind: "Deployment", Namespaced: true, Verbs: []string{"get", "list", "watch"}}},
			}}}},
		},
		Registry: testengine.Registry(map[string]engine.Factory{"log": func(setup engine.Setup) (engine.Handler, error) {
			return handler{setup: setup, out: out}, nil
		}}),
	})
	next := func(exists bool) {
		t.Helper()
		select {
		case got := <-out:
			if want := fmt.Sprintf(`{"apiVersion":"apps/v1","kind":"Deployment","namespace":"a","name":"web","exists":%v}`+"\n", exists); got != want {
				t.Fatalf("got %s want %s", got, want)
			}
		case <-time.After(cluster.Patience):
			t.Fatal("no line was written")
		}
	}
	next(true)
	// The fake loses what happens between its list and its watch.
	cluster.Eventually(t, func() error {
		for _, action := range client.Actions() {
			if action.Matches("watch", "deployments") {
				return nil
			}
		}
		return fmt.Errorf("no watch among %v", client.Actions())
	})
	cluster.Must(t, client.Resource(resource).Namespace("a").Delete(t.Context(), "web", metav1.DeleteOptions{}))
	next(false)
}
