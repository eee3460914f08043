package hook_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func TestHookRecreatesOnlyWhatCanBeCreated(t *testing.T) {
	pod := func(container string) string {
		return Wanting("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{image: a, name: " + container + "}]}}")
	}
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "children: [{apiVersion: v1, kind: Pod, updateStrategy: Recreate}]")
	r.Apply(Parent("Thing", "p", pod("one")))
	healthy := r.Await("Pod p")

	r.Apply(Parent("Thing", "p", pod("Not_A_Name")))
	r.Warned("p", "SyncFailed", "Not_A_Name")
	r.Untouched(healthy)

	r.Apply(Parent("Thing", "p", pod("two")))
	r.Await("Pod p", Replaces(healthy))
}

func TestHookLetsGoDespiteTheStatus(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve("kind: Strict, namespaces: [NS], labelSelector: managed", finalizing)
	for name, reply := range map[string]string{
		"silent": "{finalized: true}", "refused": "{finalized: true, status: {a: 1}}", "unselected": "{finalized: true}",
	} {
		r.Apply(Parent("Strict", name, "{sync: {status: {phase: up}, children: []}, finalize: "+reply+"}"))
		r.Await("Strict "+name, UpToDate)
	}
	r.Delete("Strict silent")
	r.Delete("Strict refused")
	r.Patch("Strict unselected", "metadata: {labels: null}")
	r.Gone("Strict silent", "Strict refused")
	r.Await("Strict unselected", NoFinalizer, Has("up", "status", "phase"))
	r.Warned("refused", "SyncFailed", "status.phase")
	cluster.Must(t, Equal("Events", strings.Count(r.Events(), "SyncFailed"), 1))
}

func TestHookRemovesChildrenOfRetiredVersions(t *testing.T) {
	t.Parallel()
	// Only a custom kind among the children brings the permission to read CRDs.
	for name, more := range map[string]string{"without CRDs": "", "with CRDs": ", {apiVersion: children.test/v1, kind: Bare}"} {
		t.Run(name, func(t *testing.T) {
			r := NewHookScenario(t, FromSpec)
			r.Serve("kind: Thing, labelSelector: test=NS", "children: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole}"+more+"]")
			r.Apply(Parent("Thing", "p", Wanting(ClusterRole)))
			r.Patch("Thing p", "metadata: {labels: {test: NS}}")
			thing := r.Await("Thing p", UpToDate)
			r.Stop()

			// This is what an older cluster would have left: a version, and a whole kind, that are no longer served.
			old := strings.NewReplacer("k8s.io/v1", "k8s.io/v1beta1", `"kinds":[`, `"kinds":[{"apiVersion":"policy/v1beta1",`+
				`"kind":"PodSecurityPolicy","resource":"podsecuritypolicies","children":{"old":"pending"}},`,
			).Replace(thing.GetAnnotations()[r.InventoryKey()])
			cluster.Must(t, Equal("retired versions", strings.Count(old, "v1beta1"), 2))
			r.Patch("Thing p", fmt.Sprintf("metadata: {annotations: {%s: '%s'}}", r.InventoryKey(), old))
			r.Delete("Thing p")
			r.Start()
			r.Gone("Thing p", "ClusterRole NS")
		})
	}
}

func TestHookReadsRelatedObjectsOnceTheirWatchHasSynced(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*HookScenario){
		"deleted":    func(r *HookScenario) { r.Delete("ConfigMap a") },
		"relabelled": func(r *HookScenario) { r.Patch("ConfigMap a", "metadata: {labels: null}") },
	} {
		t.Run(name, func(t *testing.T) {
			r := NewHookScenario(t, FromSpec)
			r.Serve(Things, "customizeURL: 'HOOK/customize', related: [{apiVersion: v1, kind: ConfigMap}]")
			held := make(chan struct{})
			release := sync.OnceFunc(func() { close(held) })
			defer release()
			r.Proxy.Inject(cluster.Fault{
				Match:  func(req cluster.Request) bool { return req.Resource == "configmaps" && req.MetadataOnly },
				Before: func(cluster.Request) { <-held },
			})
			r.Apply(ConfigMap("a, labels: {for: p}", "1"))
			r.Apply(Parent("Thing", "p", `{sync: {}, customize: {relatedResources: [
  {apiVersion: v1, resource: configmaps, labelSelector: {matchLabels: {for: p}}}]}}`))
			r.OnDemand("ConfigMap")
			change(r)
			release()
			r.Await("Thing p", UpToDate)
			cluster.Must(t, Equal("first sent", r.CallsTo("/sync")[0].Related.String(), "map[ConfigMap.v1:[]]"))
		})
	}
}

func TestHookForgetsAParentThatWentUnderAnotherLeader(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Proxy = r.Cluster.Proxy(t, r.Cluster.Config)
	spec := r.Fill(r.SpecFor(Things, "customizeURL: 'HOOK/customize', related: [{apiVersion: v1, kind: ConfigMap}]"))
	r.Engine = testengine.Start(t, spec, engine.Options{Config: r.Proxy.Config, Registry: Registry(), LeaderElection: testengine.Election(r.NS, "only", 4*time.Second)})
	r.Apply(Parent("Thing", "p", "{sync: {}, customize: {relatedResources: [{apiVersion: v1, resource: configmaps, names: [absent]}]}}"))
	r.Await("Thing p", UpToDate)
	r.OnDemand("ConfigMap")
	r.WaitIdle()

	r.WhileDeposed(r.Proxy, func() {
		r.Delete("Thing p")
		r.WaitObjects("parents", 0)
	})
	r.OnDemand()
}

func TestHookFindsUnselectedParentsBesideAParentKindThatIsNotServed(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	spec := strings.Replace(r.SpecFor(Things+", labelSelector: managed", finalizing), "watches: [",
		"watches: [{name: absent, apiVersion: NS.test/v1, kind: Widget, namespaces: [NS], labelSelector: managed, optional: true, handlers: [NS]}, ", 1)
	r.Run(spec, r.LeastRights(spec))
	r.Apply(Parent("Thing", "p", "{sync: {children: []}, finalize: {finalized: true}}"))
	r.Await("Thing p", UpToDate)
	r.Stop()

	r.Patch("Thing p", "metadata: {labels: null}")
	r.Start()
	r.Await("Thing p", NoFinalizer)
}
