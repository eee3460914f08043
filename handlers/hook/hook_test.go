package hook_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestHookAppliesRepairsAndPrunes(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}, {apiVersion: apps/v1, kind: Deployment}]")
	r.OnDemand()
	thing := r.Apply(Parent("Thing", "p", "{sync: {unknown: 1, status: {old: 1}, children: ["+ConfigMap("a", "1")+", "+ConfigMap("b", "1")+"]}}"))
	a := r.Await("ConfigMap a")
	cluster.Must(t, Equal("controlled by the parent", metav1.IsControlledBy(a, thing), true))
	r.Await("Thing p", Has("map[observedGeneration:1 old:1]", "status"), NoFinalizer)
	r.WantCalls("/sync", 2) // The second shows the hook its new children.
	calls := r.CallsTo("/sync")
	cluster.Must(t, Equal("first children", calls[0].Children.String(), "map[ConfigMap.v1:[] Deployment.apps/v1:[]]"))
	cluster.Must(t, Equal("second children", calls[1].Children.String(), "map[ConfigMap.v1:[a b] Deployment.apps/v1:[]]"))
	cluster.Must(t, Has("1", "data", "k")(calls[1].Children["ConfigMap.v1"]["a"]))
	cluster.Must(t, Has("<nil>", "metadata", "annotations")(calls[1].Parent))
	cluster.Must(t, Equal("controller", calls[0].Controller.GetKind()+" "+calls[0].Controller.GetName(), "CompositeController "+r.NS))
	r.WantWrites("patch things NS/p", "apply configmaps NS/a", "apply configmaps NS/b", "patch things NS/p", "patch things/status NS/p")

	r.OnDemand("ConfigMap")
	for _, w := range r.Proxy.Requests(cluster.On("watch", "configmaps")) {
		if w.MetadataOnly || !strings.Contains(w.Query.Get("labelSelector"), "watchwright.dev/handler="+r.NS) {
			t.Errorf("a watch on a hook's children is metadata-only or unscoped: %+v", w)
		}
	}

	r.Patch("ConfigMap a", "data: {k: drifted, theirs: stays}")
	r.Await("ConfigMap a", Has("map[k:1 theirs:stays]", "data"))
	r.Patch("ConfigMap a", "metadata: {labels: null, annotations: null, ownerReferences: null}")
	r.Await("ConfigMap a", Has(r.NS, "metadata", "labels", "watchwright.dev/handler"), Has(string(a.GetUID()), "metadata", "uid"))
	r.Delete("ConfigMap a")
	r.Await("ConfigMap a", Replaces(a))

	r.Apply(Parent("Thing", "p", Wanting("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")))
	r.Await("ConfigMap a", Has("<nil>", "data"))
	r.Gone("ConfigMap b")
	r.Await("Thing p", Has("map[observedGeneration:2]", "status"))

	r.Delete("Thing p")
	r.Gone("ConfigMap a")
	r.OnDemand()
	cluster.Eventually(t, func() error { return Equal("open watches", r.Proxy.OpenWatches(cluster.On("watch", "configmaps")), 0) })
}

func TestHookWritesNothingAtRest(t *testing.T) {
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			const service = "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {clusterIP: '', ports: [{port: 80}]}}"
			r := NewHookScenario(t, func(c Call, _ http.ResponseWriter, _ *http.Request) string {
				echoed := ConfigMap("echoed", "1")
				if observed := c.Children["ConfigMap.v1"]["echoed"]; observed != nil {
					data, _ := observed.MarshalJSON()
					echoed = string(data)
				}
				return "{resyncAfterSeconds: 0.7, status: {ready: 1.0}, children: [" + strings.Join([]string{Deployment, service, Secret, echoed}, ",") + "]}"
			})
			r.Serve("kind: "+kind+", namespaces: [NS]", `children: [{apiVersion: apps/v1, kind: Deployment, updateStrategy: Recreate},
  {apiVersion: v1, kind: Service, updateStrategy: InPlace}, {apiVersion: v1, kind: Secret, updateStrategy: InPlace},
  {apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}]`)
			r.Apply(Parent(kind, "p", "{size: 1}"))
			r.Await(kind+" p", UpToDate)
			r.Patch(kind+" p", "spec: {size: 2}")
			r.Await(kind+" p", UpToDate)
			cluster.Must(t, Equal("applies", r.Proxy.Count(cluster.On("apply", "")), 4))

			r.Proxy.Reset()
			before := len(r.CallsTo("/sync"))
			cluster.Eventually(t, func() error { return Equal("two resyncs", len(r.CallsTo("/sync")) > before+2, true) })
			r.WantWrites()
			r.Shown(func(c Call) error { return Has("aHVudGVyMg==", "data", "password")(c.Children["Secret.v1"]["s"]) })
			r.Stop()
			r.Start()
			before = len(r.CallsTo("/sync"))
			cluster.Eventually(t, func() error { return Equal("a resync", len(r.CallsTo("/sync")) > before+1, true) })
			r.WantWrites()
		})
	}
}

func TestHookUpdateStrategies(t *testing.T) {
	pod := func(command, more string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {" + more + "containers: [{name: a, image: a, command: [" + command + "]}]}}"
	}
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "children: [{apiVersion: v1, kind: ConfigMap}, {apiVersion: v1, kind: Pod, updateStrategy: Recreate}]")
	r.Apply(Parent("Thing", "p", Wanting(ConfigMap("a", "1"), pod("one", ""))))
	first, a := r.Await("Pod p"), r.Await("ConfigMap a")

	// Naming a default changes nothing, and must not get the Pod deleted.
	r.Apply(Parent("Thing", "p", Wanting(ConfigMap("a", "2"), pod("one", "restartPolicy: Always, "))))
	r.Await("Thing p", UpToDate)
	cluster.Must(t, Equal("the Pod", r.Await("Pod p").GetUID(), first.GetUID()))

	r.Apply(Parent("Thing", "p", Wanting(ConfigMap("a", "2"), pod("two", ""))))
	r.Await("Pod p", Replaces(first))
	r.Untouched(a)
	r.Delete("ConfigMap a")
	r.Await("ConfigMap a", Has("2", "data", "k"))
}

func TestHookClusterScopedParent(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve("kind: Global, fieldSelector: metadata.name=NS",
		"children: [{apiVersion: v1, kind: ConfigMap}, {apiVersion: v1, kind: Namespace}]")
	global := r.Apply(Parent("Global", "NS", Wanting(ConfigMap("NS-new/a", "1"), Namespace("NS-new"))))
	a := r.Await("ConfigMap NS-new/a")
	cluster.Must(t, Equal("controlled by the parent", metav1.IsControlledBy(a, global), true))
	r.Shown(func(c Call) error {
		return Equal("children", c.Children.String(), r.Fill("map[ConfigMap.v1:[NS-new/a] Namespace.v1:[NS-new]]"))
	})
	r.Delete("ConfigMap NS-new/a")
	r.Await("ConfigMap NS-new/a", Replaces(a))
	r.Delete("Global NS")
	r.Gone("Global NS", "Namespace NS-new")
}

func TestHookOwnsAClusterRoleAndALateKind(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve("kind: Thing, labelSelector: test=NS", `children: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole},
  {apiVersion: NS.test/v1, kind: Widget}]`)
	r.Apply(Parent("Thing", "p", Wanting(ClusterRole, Widget)))
	r.Patch("Thing p", "metadata: {labels: {test: NS}}")
	r.Await("ClusterRole NS", NoOwner)
	r.Warned("p", "SyncFailed", "not served")
	r.Apply(WidgetCRD)
	r.Await("Widget w")

	// A parent that is no longer selected keeps its children, and can still be deleted.
	r.Patch("Thing p", "metadata: {labels: {test: null}}")
	r.OnDemand("ClusterRole", "Thing", "Widget")
	r.Alive("ClusterRole NS", "Widget w")
	r.Delete("CustomResourceDefinition widgets.NS.test")
	r.Gone("CustomResourceDefinition widgets.NS.test")
	r.Delete("Thing p")
	r.Gone("Thing p", "ClusterRole NS")
	r.OnDemand()
}

func TestHookDecorates(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "mode: decorator, "+ConfigMaps)
	r.Apply(Parent("Thing", "p", "{sync: {labels: {added: 'yes', managed: null}, annotations: {note: a}, status: {phase: one}, attachments: ["+ConfigMap("a", "1")+"]}}"))
	r.Await("ConfigMap a")
	r.Await("Thing p", Has("map[added:yes]", "metadata", "labels"), Has("a", "metadata", "annotations", "note"), Has("map[phase:one]", "status"))
	r.Shown(func(c Call) error {
		return Equal("request", fmt.Sprint(c.Controller.GetKind(), c.Parent, c.Object.GetName(), c.Attachments), "DecoratorController<nil>pmap[ConfigMap.v1:[a]]")
	})
	r.RestsAcrossRestart()

	r.Patch("Thing p", "spec: {sync: {status: null, attachments: []}}")
	r.Gone("ConfigMap a")
	r.Settle()
	r.Await("Thing p", Has("map[phase:one]", "status"))
}

const finalizing = "finalizeURL: 'HOOK/finalize', " + ConfigMaps

func TestHookCreationCostsTwoCallsAndDeletionOne(t *testing.T) {
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			r := NewHookScenario(t, FromSpec)
			r.Serve("kind: "+kind+", namespaces: [NS]", finalizing)
			r.Apply(Parent(kind, "p", "{sync: {status: {a: 1}, children: []}, finalize: {status: {a: 2}, finalized: true}}"))
			r.Await(kind+" p", UpToDate, Has("[children.watchwright.dev/"+r.NS+"]", "metadata", "finalizers"))
			r.WantCalls("/sync", 2) // The second shows the hook its status.
			cluster.Must(t, Equal("reconciles", r.Passes(), 2))
			r.Delete(kind + " p")
			r.Gone(kind + " p")
			r.WantCalls("/finalize", 1)
			r.WantCalls("/sync", 2)
		})
	}
}

func TestHookFinalizes(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things+", labelSelector: managed", finalizing)
	for _, name := range []string{"deleted", "unselected", "unselected-while-down"} {
		r.Apply(Parent("Thing", name, "{sync: {children: ["+ConfigMap(name, "1")+"]}, finalize: {children: ["+ConfigMap(name, "ending")+"]}}"))
		r.Await("ConfigMap " + name)
	}
	r.Delete("Thing deleted")
	r.Patch("Thing unselected", "metadata: {labels: null}")
	r.Await("ConfigMap deleted", Has("ending", "data", "k"))
	r.Await("ConfigMap unselected", Has("ending", "data", "k"))
	r.Stop()
	r.Patch("Thing unselected-while-down", "metadata: {labels: null}")
	r.Start()
	r.Await("ConfigMap unselected-while-down", Has("ending", "data", "k"))
	cluster.Must(t, Equal("finalizing", r.CallsTo("/finalize")[0].Finalizing, true))

	for _, name := range []string{"deleted", "unselected", "unselected-while-down"} {
		r.Await("Thing "+name, Has("[children.watchwright.dev/"+r.NS+"]", "metadata", "finalizers"))
		r.Patch("Thing "+name, "spec: {finalize: {finalized: true, children: []}}")
		r.Gone("ConfigMap " + name)
	}
	r.Gone("Thing deleted")
	r.Await("Thing unselected", NoFinalizer)
	r.Await("Thing unselected-while-down", NoFinalizer)
	r.OnDemand()
}

func TestHookInheritsFromAnEarlierController(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	thing := r.Apply(Parent("Thing", "p", Wanting(ConfigMap("wanted", "1"))))
	owned := func(name string) *unstructured.Unstructured {
		return r.Apply(ConfigMap(name+", ownerReferences: [{apiVersion: children.test/v1, kind: Thing, name: p, controller: true, uid: "+string(thing.GetUID())+"}]", "1"))
	}
	wanted, other := owned("wanted"), owned("other")
	r.Serve(Things, ConfigMaps)
	r.Await("ConfigMap wanted", Has(r.NS, "metadata", "labels", "watchwright.dev/handler"), Has(string(wanted.GetUID()), "metadata", "uid"))
	cluster.Must(t, Equal("first children", r.CallsTo("/sync")[0].Children.String(), "map[ConfigMap.v1:[other wanted]]"))
	r.Settle()
	r.Untouched(other)
}

func TestHookIsShownRelatedObjects(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "customizeURL: 'HOOK/customize', related: [{apiVersion: v1, kind: ConfigMap}]")
	related := func(want string) {
		t.Helper()
		r.Shown(func(c Call) error {
			got := c.Related.String()
			for _, name := range slices.Sorted(maps.Keys(c.Related["ConfigMap.v1"])) {
				got += fmt.Sprint(" ", c.Related["ConfigMap.v1"][name].Object["data"])
			}
			return Equal("related", got, want)
		})
	}
	r.Apply(ConfigMap("named", "1"))
	r.Apply(ConfigMap("labelled", "1"))
	r.Apply(Parent("Thing", "p", `{sync: {}, customize: {relatedResources: [{apiVersion: v1, resource: configmaps, names: [named, absent]},
  {apiVersion: v1, resource: configmaps, labelSelector: {matchLabels: {for: p}}}]}}`))
	related("map[ConfigMap.v1:[named]] map[k:1]")
	r.WantCalls("/sync", 2)
	r.OnDemand("ConfigMap")

	r.Patch("ConfigMap named", "data: {k: '2'}")
	related("map[ConfigMap.v1:[named]] map[k:2]")
	r.Patch("ConfigMap labelled", "metadata: {labels: {for: p}}")
	related("map[ConfigMap.v1:[labelled named]] map[k:1] map[k:2]")
	r.Patch("ConfigMap labelled", "metadata: {labels: null}")
	r.Delete("ConfigMap named")
	related("map[ConfigMap.v1:[]]")
	for _, w := range r.Proxy.Requests(cluster.On("watch", "configmaps")) {
		if !w.MetadataOnly || w.Namespace != r.NS || w.Query.Get("labelSelector")+w.Query.Get("fieldSelector") == "" {
			t.Errorf("a watch on related objects is whole or unscoped: %+v", w)
		}
	}
	r.Patch("Thing p", "spec: {customize: {relatedResources: []}}")
	r.OnDemand()
}

func TestHookParentsRelatedToEachOtherRest(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "customizeURL: 'HOOK/customize'")
	for _, name := range []string{"a", "b"} {
		r.Apply(Parent("Thing", name, "{sync: {}, customize: {relatedResources: [{apiVersion: children.test/v1, resource: things}]}}"))
		r.Await("Thing "+name, UpToDate)
	}
	r.Settle()
	r.Shown(func(c Call) error { return Equal("related", c.Related.String(), "map[Thing.children.test/v1:[a b]]") })
}
