package children_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

type objects map[string]map[string]*unstructured.Unstructured

// String gives the two levels of keys.
func (o objects) String() string {
	keys := map[string][]string{}
	for kind, named := range o {
		keys[kind] = slices.Sorted(maps.Keys(named))
	}
	return fmt.Sprint(keys)
}

type call struct {
	Path                           string
	At                             time.Time
	Controller, Parent, Object     *unstructured.Unstructured
	Children, Attachments, Related objects
	Finalizing                     bool
}

// spec returns a field of the parent's spec as JSON.
func (c call) spec(field string) string {
	parent := c.Parent
	if parent == nil {
		parent = c.Object
	}
	value, _, _ := unstructured.NestedFieldNoCopy(parent.Object, "spec", field)
	data, _ := json.Marshal(value)
	return string(data)
}

// hookRig serves hooks at URL/sync, URL/finalize and URL/customize.
type hookRig struct {
	*rig
	server *httptest.Server

	mu    sync.Mutex
	calls []call
}

// newHookRig takes a function that returns the reply as YAML, or writes the reply itself and returns nothing.
func newHookRig(t *testing.T, answer func(call, http.ResponseWriter, *http.Request) string) *hookRig {
	t.Parallel()
	r := &hookRig{rig: newRig(t)}
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		c := call{Path: req.URL.Path, At: time.Now()}
		if json.NewDecoder(req.Body).Decode(&c) != nil {
			return // The engine was stopped.
		}
		r.mu.Lock()
		r.calls = append(r.calls, c)
		r.mu.Unlock()
		if reply := answer(c, w, req); reply != "" {
			_, _ = w.Write(toJSON(r.fill(reply)))
		}
	}))
	t.Cleanup(r.server.Close)
	return r
}

// fromSpec replies with the field of the parent's spec that is named after the hook.
func fromSpec(c call, _ http.ResponseWriter, _ *http.Request) string { return c.spec(c.Path[1:]) }

func (r *hookRig) specFor(watch, config string) string {
	if r.server.URL == "" {
		r.server.Start()
	}
	return strings.ReplaceAll("watches: [{name: parents, apiVersion: children.test/v1, handlers: [NS], "+watch+"}]\n"+
		"handlers: [{name: NS, type: hook, config: {url: 'HOOK/sync', "+config+"}}]", "HOOK", r.server.URL)
}

// serve runs the handler with only the RBAC permissions that it declares.
func (r *hookRig) serve(watch, config string) {
	spec := r.specFor(watch, config)
	r.run(spec, r.leastRights(spec))
}

func (r *hookRig) callsTo(path string) []call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.calls), func(c call) bool { return c.Path != path })
}

func (r *hookRig) wantCalls(path string, want int) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error { return equal("enough calls to "+path, len(r.callsTo(path)) >= want, true) })
	r.settle()
	cluster.Must(r.t, equal("calls to "+path, len(r.callsTo(path)), want))
}

// shown waits until the last call to the sync hook passes a check.
func (r *hookRig) shown(check func(call) error) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		calls := r.callsTo("/sync")
		if len(calls) == 0 {
			return equal("calls", 0, 1)
		}
		return check(calls[len(calls)-1])
	})
}

func parent(kind, name, spec string) string {
	return "{apiVersion: children.test/v1, kind: " + kind + ", metadata: {name: " + name + ", labels: {managed: 'yes'}}, spec: " + spec + "}"
}

func wanting(children ...string) string {
	return "{sync: {children: [" + strings.Join(children, ", ") + "]}}"
}

const (
	things     = "kind: Thing, namespaces: [NS]"
	configMaps = "children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}]"
)

func TestHookAppliesRepairsAndPrunes(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, "children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}, {apiVersion: apps/v1, kind: Deployment}]")
	r.onDemand()
	thing := r.apply(parent("Thing", "p", "{sync: {unknown: 1, status: {old: 1}, children: ["+configMap("a", "1")+", "+configMap("b", "1")+"]}}"))
	a := r.await("ConfigMap a")
	cluster.Must(t, equal("controlled by the parent", metav1.IsControlledBy(a, thing), true))
	r.await("Thing p", has("map[observedGeneration:1 old:1]", "status"), noFinalizer)
	r.wantCalls("/sync", 2) // The second shows the hook its new children.
	calls := r.callsTo("/sync")
	cluster.Must(t, equal("first children", calls[0].Children.String(), "map[ConfigMap.v1:[] Deployment.apps/v1:[]]"))
	cluster.Must(t, equal("second children", calls[1].Children.String(), "map[ConfigMap.v1:[a b] Deployment.apps/v1:[]]"))
	cluster.Must(t, has("1", "data", "k")(calls[1].Children["ConfigMap.v1"]["a"]))
	cluster.Must(t, has("<nil>", "metadata", "annotations")(calls[1].Parent))
	cluster.Must(t, equal("controller", calls[0].Controller.GetKind()+" "+calls[0].Controller.GetName(), "CompositeController "+r.ns))
	r.wantWrites("patch things NS/p", "apply configmaps NS/a", "apply configmaps NS/b", "patch things NS/p", "patch things/status NS/p")

	r.onDemand("ConfigMap")
	for _, w := range r.proxy.Requests(cluster.On("watch", "configmaps")) {
		if w.MetadataOnly || !strings.Contains(w.Query.Get("labelSelector"), "watchwright.dev/handler="+r.ns) {
			t.Errorf("a watch on a hook's children is metadata-only or unscoped: %+v", w)
		}
	}

	r.patch("ConfigMap a", "data: {k: drifted, theirs: stays}")
	r.await("ConfigMap a", has("map[k:1 theirs:stays]", "data"))
	r.patch("ConfigMap a", "metadata: {labels: null, annotations: null, ownerReferences: null}")
	r.await("ConfigMap a", has(r.ns, "metadata", "labels", "watchwright.dev/handler"), has(string(a.GetUID()), "metadata", "uid"))
	r.delete("ConfigMap a")
	r.await("ConfigMap a", replaces(a))

	r.apply(parent("Thing", "p", wanting("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")))
	r.await("ConfigMap a", has("<nil>", "data"))
	r.gone("ConfigMap b")
	r.await("Thing p", has("map[observedGeneration:2]", "status"))

	r.delete("Thing p")
	r.gone("ConfigMap a")
	r.onDemand()
	cluster.Eventually(t, func() error { return equal("open watches", r.proxy.OpenWatches(cluster.On("watch", "configmaps")), 0) })
}

func TestHookWritesNothingAtRest(t *testing.T) {
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			const service = "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {clusterIP: '', ports: [{port: 80}]}}"
			r := newHookRig(t, func(c call, _ http.ResponseWriter, _ *http.Request) string {
				echoed := configMap("echoed", "1")
				if observed := c.Children["ConfigMap.v1"]["echoed"]; observed != nil {
					data, _ := observed.MarshalJSON()
					echoed = string(data)
				}
				return "{resyncAfterSeconds: 0.7, status: {ready: 1.0}, children: [" + strings.Join([]string{deployment, service, secret, echoed}, ",") + "]}"
			})
			r.serve("kind: "+kind+", namespaces: [NS]", `children: [{apiVersion: apps/v1, kind: Deployment, updateStrategy: Recreate},
  {apiVersion: v1, kind: Service, updateStrategy: InPlace}, {apiVersion: v1, kind: Secret, updateStrategy: InPlace},
  {apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}]`)
			r.apply(parent(kind, "p", "{size: 1}"))
			r.await(kind+" p", upToDate)
			r.patch(kind+" p", "spec: {size: 2}")
			r.await(kind+" p", upToDate)
			cluster.Must(t, equal("applies", r.proxy.Count(cluster.On("apply", "")), 4))

			r.proxy.Reset()
			before := len(r.callsTo("/sync"))
			cluster.Eventually(t, func() error { return equal("two resyncs", len(r.callsTo("/sync")) > before+2, true) })
			r.wantWrites()
			r.shown(func(c call) error { return has("aHVudGVyMg==", "data", "password")(c.Children["Secret.v1"]["s"]) })
			r.Stop()
			r.start()
			before = len(r.callsTo("/sync"))
			cluster.Eventually(t, func() error { return equal("a resync", len(r.callsTo("/sync")) > before+1, true) })
			r.wantWrites()
		})
	}
}

func TestHookUpdateStrategies(t *testing.T) {
	pod := func(command, more string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {" + more + "containers: [{name: a, image: a, command: [" + command + "]}]}}"
	}
	r := newHookRig(t, fromSpec)
	r.serve(things, "children: [{apiVersion: v1, kind: ConfigMap}, {apiVersion: v1, kind: Pod, updateStrategy: Recreate}]")
	r.apply(parent("Thing", "p", wanting(configMap("a", "1"), pod("one", ""))))
	first, a := r.await("Pod p"), r.await("ConfigMap a")

	// Naming a default changes nothing, and must not get the Pod deleted.
	r.apply(parent("Thing", "p", wanting(configMap("a", "2"), pod("one", "restartPolicy: Always, "))))
	r.await("Thing p", upToDate)
	cluster.Must(t, equal("the Pod", r.await("Pod p").GetUID(), first.GetUID()))

	r.apply(parent("Thing", "p", wanting(configMap("a", "2"), pod("two", ""))))
	r.await("Pod p", replaces(first))
	r.untouched(a)
	r.delete("ConfigMap a")
	r.await("ConfigMap a", has("2", "data", "k"))
}

func TestHookClusterScopedParent(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve("kind: Global, fieldSelector: metadata.name=NS",
		"children: [{apiVersion: v1, kind: ConfigMap}, {apiVersion: v1, kind: Namespace}]")
	global := r.apply(parent("Global", "NS", wanting(configMap("NS-new/a", "1"), namespace("NS-new"))))
	a := r.await("ConfigMap NS-new/a")
	cluster.Must(t, equal("controlled by the parent", metav1.IsControlledBy(a, global), true))
	r.shown(func(c call) error {
		return equal("children", c.Children.String(), r.fill("map[ConfigMap.v1:[NS-new/a] Namespace.v1:[NS-new]]"))
	})
	r.delete("ConfigMap NS-new/a")
	r.await("ConfigMap NS-new/a", replaces(a))
	r.delete("Global NS")
	r.gone("Global NS", "Namespace NS-new")
}

func TestHookOwnsAClusterRoleAndALateKind(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve("kind: Thing, labelSelector: test=NS", `children: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole},
  {apiVersion: NS.test/v1, kind: Widget}]`)
	r.apply(parent("Thing", "p", wanting(clusterRole, widget)))
	r.patch("Thing p", "metadata: {labels: {test: NS}}")
	r.await("ClusterRole NS", noOwner)
	r.warned("p", "SyncFailed", "not served")
	r.apply(widgetCRD)
	r.await("Widget w")

	// A parent that is no longer selected keeps its children, and can still be deleted.
	r.patch("Thing p", "metadata: {labels: {test: null}}")
	r.onDemand("ClusterRole", "Thing", "Widget")
	r.alive("ClusterRole NS", "Widget w")
	r.delete("CustomResourceDefinition widgets.NS.test")
	r.gone("CustomResourceDefinition widgets.NS.test")
	r.delete("Thing p")
	r.gone("Thing p", "ClusterRole NS")
	r.onDemand()
}

func TestHookDecorates(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, "mode: decorator, "+configMaps)
	r.apply(parent("Thing", "p", "{sync: {labels: {added: 'yes', managed: null}, annotations: {note: a}, status: {phase: one}, attachments: ["+configMap("a", "1")+"]}}"))
	r.await("ConfigMap a")
	r.await("Thing p", has("map[added:yes]", "metadata", "labels"), has("a", "metadata", "annotations", "note"), has("map[phase:one]", "status"))
	r.shown(func(c call) error {
		return equal("request", fmt.Sprint(c.Controller.GetKind(), c.Parent, c.Object.GetName(), c.Attachments), "DecoratorController<nil>pmap[ConfigMap.v1:[a]]")
	})
	r.restsAcrossRestart()

	r.patch("Thing p", "spec: {sync: {status: null, attachments: []}}")
	r.gone("ConfigMap a")
	r.settle()
	r.await("Thing p", has("map[phase:one]", "status"))
}

const finalizing = "finalizeURL: 'HOOK/finalize', " + configMaps

func TestHookCreationCostsTwoCallsAndDeletionOne(t *testing.T) {
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			r := newHookRig(t, fromSpec)
			r.serve("kind: "+kind+", namespaces: [NS]", finalizing)
			r.apply(parent(kind, "p", "{sync: {status: {a: 1}, children: []}, finalize: {status: {a: 2}, finalized: true}}"))
			r.await(kind+" p", upToDate, has("[children.watchwright.dev/"+r.ns+"]", "metadata", "finalizers"))
			r.wantCalls("/sync", 2) // The second shows the hook its status.
			cluster.Must(t, equal("reconciles", r.passes(), 2))
			r.delete(kind + " p")
			r.gone(kind + " p")
			r.wantCalls("/finalize", 1)
			r.wantCalls("/sync", 2)
		})
	}
}

func TestHookFinalizes(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things+", labelSelector: managed", finalizing)
	for _, name := range []string{"deleted", "unselected", "unselected-while-down"} {
		r.apply(parent("Thing", name, "{sync: {children: ["+configMap(name, "1")+"]}, finalize: {children: ["+configMap(name, "ending")+"]}}"))
		r.await("ConfigMap " + name)
	}
	r.delete("Thing deleted")
	r.patch("Thing unselected", "metadata: {labels: null}")
	r.await("ConfigMap deleted", has("ending", "data", "k"))
	r.await("ConfigMap unselected", has("ending", "data", "k"))
	r.Stop()
	r.patch("Thing unselected-while-down", "metadata: {labels: null}")
	r.start()
	r.await("ConfigMap unselected-while-down", has("ending", "data", "k"))
	cluster.Must(t, equal("finalizing", r.callsTo("/finalize")[0].Finalizing, true))

	for _, name := range []string{"deleted", "unselected", "unselected-while-down"} {
		r.await("Thing "+name, has("[children.watchwright.dev/"+r.ns+"]", "metadata", "finalizers"))
		r.patch("Thing "+name, "spec: {finalize: {finalized: true, children: []}}")
		r.gone("ConfigMap " + name)
	}
	r.gone("Thing deleted")
	r.await("Thing unselected", noFinalizer)
	r.await("Thing unselected-while-down", noFinalizer)
	r.onDemand()
}

func TestHookInheritsFromAnEarlierController(t *testing.T) {
	r := newHookRig(t, fromSpec)
	thing := r.apply(parent("Thing", "p", wanting(configMap("wanted", "1"))))
	owned := func(name string) *unstructured.Unstructured {
		return r.apply(configMap(name+", ownerReferences: [{apiVersion: children.test/v1, kind: Thing, name: p, controller: true, uid: "+string(thing.GetUID())+"}]", "1"))
	}
	wanted, other := owned("wanted"), owned("other")
	r.serve(things, configMaps)
	r.await("ConfigMap wanted", has(r.ns, "metadata", "labels", "watchwright.dev/handler"), has(string(wanted.GetUID()), "metadata", "uid"))
	cluster.Must(t, equal("first children", r.callsTo("/sync")[0].Children.String(), "map[ConfigMap.v1:[other wanted]]"))
	r.settle()
	r.untouched(other)
}

func TestHookIsShownRelatedObjects(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, "customizeURL: 'HOOK/customize', related: [{apiVersion: v1, kind: ConfigMap}]")
	related := func(want string) {
		t.Helper()
		r.shown(func(c call) error {
			got := c.Related.String()
			for _, name := range slices.Sorted(maps.Keys(c.Related["ConfigMap.v1"])) {
				got += fmt.Sprint(" ", c.Related["ConfigMap.v1"][name].Object["data"])
			}
			return equal("related", got, want)
		})
	}
	r.apply(configMap("named", "1"))
	r.apply(configMap("labelled", "1"))
	r.apply(parent("Thing", "p", `{sync: {}, customize: {relatedResources: [{apiVersion: v1, resource: configmaps, names: [named, absent]},
  {apiVersion: v1, resource: configmaps, labelSelector: {matchLabels: {for: p}}}]}}`))
	related("map[ConfigMap.v1:[named]] map[k:1]")
	r.wantCalls("/sync", 2)
	r.onDemand("ConfigMap")

	r.patch("ConfigMap named", "data: {k: '2'}")
	related("map[ConfigMap.v1:[named]] map[k:2]")
	r.patch("ConfigMap labelled", "metadata: {labels: {for: p}}")
	related("map[ConfigMap.v1:[labelled named]] map[k:1] map[k:2]")
	r.patch("ConfigMap labelled", "metadata: {labels: null}")
	r.delete("ConfigMap named")
	related("map[ConfigMap.v1:[]]")
	for _, w := range r.proxy.Requests(cluster.On("watch", "configmaps")) {
		if !w.MetadataOnly || w.Namespace != r.ns || w.Query.Get("labelSelector")+w.Query.Get("fieldSelector") == "" {
			t.Errorf("a watch on related objects is whole or unscoped: %+v", w)
		}
	}
	r.patch("Thing p", "spec: {customize: {relatedResources: []}}")
	r.onDemand()
}

func TestHookParentsRelatedToEachOtherRest(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, "customizeURL: 'HOOK/customize'")
	for _, name := range []string{"a", "b"} {
		r.apply(parent("Thing", name, "{sync: {}, customize: {relatedResources: [{apiVersion: children.test/v1, resource: things}]}}"))
		r.await("Thing "+name, upToDate)
	}
	r.settle()
	r.shown(func(c call) error { return equal("related", c.Related.String(), "map[Thing.children.test/v1:[a b]]") })
}
