package children_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func TestHookRecreatesOnlyWhatCanBeCreated(t *testing.T) {
	pod := func(container string) string {
		return wanting("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{image: a, name: " + container + "}]}}")
	}
	r := newHookRig(t, fromSpec)
	r.serve(things, "children: [{apiVersion: v1, kind: Pod, updateStrategy: Recreate}]")
	r.apply(parent("Thing", "p", pod("one")))
	healthy := r.await("Pod p")

	r.apply(parent("Thing", "p", pod("Not_A_Name")))
	r.warned("p", "SyncFailed", "Not_A_Name")
	r.untouched(healthy)

	r.apply(parent("Thing", "p", pod("two")))
	r.await("Pod p", replaces(healthy))
}

func TestHookLetsGoDespiteTheStatus(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve("kind: Strict, namespaces: [NS], labelSelector: managed", finalizing)
	for name, reply := range map[string]string{
		"silent": "{finalized: true}", "refused": "{finalized: true, status: {a: 1}}", "unselected": "{finalized: true}",
	} {
		r.apply(parent("Strict", name, "{sync: {status: {phase: up}, children: []}, finalize: "+reply+"}"))
		r.await("Strict "+name, upToDate)
	}
	r.delete("Strict silent")
	r.delete("Strict refused")
	r.patch("Strict unselected", "metadata: {labels: null}")
	r.gone("Strict silent", "Strict refused")
	r.await("Strict unselected", noFinalizer, has("up", "status", "phase"))
	r.warned("refused", "SyncFailed", "status.phase")
	cluster.Must(t, equal("Events", strings.Count(r.events(), "SyncFailed"), 1))
}

func TestHookRemovesChildrenOfRetiredVersions(t *testing.T) {
	t.Parallel()
	// Only a custom kind among the children brings the permission to read CRDs.
	for name, more := range map[string]string{"without CRDs": "", "with CRDs": ", {apiVersion: children.test/v1, kind: Bare}"} {
		t.Run(name, func(t *testing.T) {
			r := newHookRig(t, fromSpec)
			r.serve("kind: Thing, labelSelector: test=NS", "children: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole}"+more+"]")
			r.apply(parent("Thing", "p", wanting(clusterRole)))
			r.patch("Thing p", "metadata: {labels: {test: NS}}")
			thing := r.await("Thing p", upToDate)
			r.Stop()

			// This is what an older cluster would have left: a version, and a whole kind, that are no longer served.
			old := strings.NewReplacer("k8s.io/v1", "k8s.io/v1beta1", `"kinds":[`, `"kinds":[{"apiVersion":"policy/v1beta1",`+
				`"kind":"PodSecurityPolicy","resource":"podsecuritypolicies","children":{"old":"pending"}},`,
			).Replace(thing.GetAnnotations()[r.inventoryKey()])
			cluster.Must(t, equal("retired versions", strings.Count(old, "v1beta1"), 2))
			r.patch("Thing p", fmt.Sprintf("metadata: {annotations: {%s: '%s'}}", r.inventoryKey(), old))
			r.delete("Thing p")
			r.start()
			r.gone("Thing p", "ClusterRole NS")
		})
	}
}

func TestHookLearnsWhatWentBeforeTheFirstList(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*hookRig){
		"deleted":    func(r *hookRig) { r.delete("ConfigMap a") },
		"relabelled": func(r *hookRig) { r.patch("ConfigMap a", "metadata: {labels: null}") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newHookRig(t, fromSpec)
			r.serve(things, "customizeURL: 'HOOK/customize', related: [{apiVersion: v1, kind: ConfigMap}]")
			held := make(chan struct{})
			release := sync.OnceFunc(func() { close(held) })
			defer release()
			r.proxy.Inject(cluster.Fault{
				Match:  func(req cluster.Request) bool { return req.Resource == "configmaps" && req.MetadataOnly },
				Before: func(cluster.Request) { <-held },
			})
			r.apply(configMap("a, labels: {for: p}", "1"))
			r.apply(parent("Thing", "p", `{sync: {}, customize: {relatedResources: [
  {apiVersion: v1, resource: configmaps, labelSelector: {matchLabels: {for: p}}}]}}`))
			r.await("Thing p", upToDate)
			r.shown(func(c call) error { return equal("related", c.Related.String(), "map[ConfigMap.v1:[a]]") })
			change(r)
			release()
			r.shown(func(c call) error { return equal("related", c.Related.String(), "map[ConfigMap.v1:[]]") })
		})
	}
}

func TestHookForgetsAParentThatWentUnderAnotherLeader(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.proxy = c.Proxy(t, c.Config)
	spec := r.fill(r.specFor(things, "customizeURL: 'HOOK/customize', related: [{apiVersion: v1, kind: ConfigMap}]"))
	r.Engine = testengine.Start(t, spec, engine.Options{Config: r.proxy.Config, Registry: registry(), LeaderElection: testengine.Election(r.ns, "only", 4*time.Second)})
	r.apply(parent("Thing", "p", "{sync: {}, customize: {relatedResources: [{apiVersion: v1, resource: configmaps, names: [absent]}]}}"))
	r.await("Thing p", upToDate)
	r.onDemand("ConfigMap")
	r.WaitIdle()

	r.WhileDeposed(r.proxy, func() {
		r.delete("Thing p")
		r.WaitObjects("parents", 0)
	})
	r.onDemand()
}

func TestHookAuditsBesideAParentKindThatIsNotServed(t *testing.T) {
	r := newHookRig(t, fromSpec)
	spec := strings.Replace(r.specFor(things+", labelSelector: managed", finalizing), "watches: [",
		"watches: [{name: absent, apiVersion: NS.test/v1, kind: Widget, namespaces: [NS], labelSelector: managed, optional: true, handlers: [NS]}, ", 1)
	r.run(spec, r.leastRights(spec))
	r.apply(parent("Thing", "p", "{sync: {children: []}, finalize: {finalized: true}}"))
	r.await("Thing p", upToDate)
	r.Stop()

	r.patch("Thing p", "metadata: {labels: null}")
	r.start()
	r.await("Thing p", noFinalizer)
}
