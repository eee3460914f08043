package template_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestAnObjectThatLeavesTheSelectorLosesItsChildren(t *testing.T) {
	t.Parallel()
	spec := selecting("managed", `
children:
  near: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}"}}}
  far:
    when: has(object.spec.far)
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "NS-${object.metadata.name}", namespace: default}}
  kept: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-kept", annotations: {watchwright.dev/keep: "true"}}}}`)
	r := NewScenario(t)
	r.Run(spec, r.LeastRights(spec))
	for name, spec := range map[string]string{"up": "{far: true}", "down": "{}", "down-far": "{far: true}"} {
		r.Apply(Parent("Thing", name, spec))
		r.Await("ConfigMap " + name + "-kept")
	}
	r.Settle()
	const unlabel = "metadata: {labels: null}"
	r.Patch("Thing up", unlabel)
	r.Gone("ConfigMap up", "ConfigMap default/NS-up")
	r.Stop()
	r.Patch("Thing down", unlabel)
	r.Patch("Thing down-far", unlabel)
	WantText(t, render(r, r.Spec), "prune ConfigMap NS/down\n", "release ConfigMap NS/down-kept\n")
	r.Start()
	r.Gone("ConfigMap down", "ConfigMap down-far", "ConfigMap default/NS-down-far")
	for _, name := range []string{"up", "down", "down-far"} {
		r.Await("Thing "+name, NoFinalizer, Has("<nil>", "metadata", "annotations"))
		r.Await("ConfigMap "+name+"-kept", Has("<nil>", "metadata", "labels"))
	}
	r.OnDemand()
}

func TestATemplatesWhenGuardsEverything(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, "\nwhen: object.spec.active"+copies+"\npatch: {metadata: {labels: {n: '${object.spec.n}'}}}\nstatus: {n: '${object.spec.n}'}")
	r.Apply(thingWith("a", "{active: true, wanted: true, 'n': '1'}"))
	r.Await("Thing a", Has("1", "status", "n"))
	child := r.Await("ConfigMap a")

	r.Patch("Thing a", "spec: {active: null, wanted: false, 'n': '2'}")
	r.Warned("a", "TemplateFailed", "when: ")
	r.Untouched(child)
	r.Patch("Thing a", "spec: {active: false, wanted: true}")
	r.Gone("ConfigMap a")
	r.WaitIdle()
	r.Await("Thing a", Has("1", "status", "n"), Has("1", "metadata", "labels", "n"))
}

func TestAChildThatHoldsDataGoesOnlyWithItsParent(t *testing.T) {
	t.Parallel()
	const config = `
children:
  space:
    object: {apiVersion: v1, kind: Namespace, metadata: {name: "NS-${object.spec.space}"}}
  claim:
    when: has(object.spec.class)
    updateStrategy: Recreate
    object:
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec: {storageClassName: "${object.spec.class}", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`
	r := NewScenario(t)
	r.Run(WithConfirm(templateSpec(config), "always"), r.Cluster.Config)
	r.Apply(thingWith("a", "{space: one, class: slow}"))
	one := r.Await("Namespace NS-one")
	r.Await("PersistentVolumeClaim data")
	r.Patch("PersistentVolumeClaim data", "metadata: {finalizers: null}") // No controller runs here to remove it.
	r.Settle()
	claim := r.Await("PersistentVolumeClaim data")

	r.Patch("Thing a", "spec: {class: fast}")
	r.Warned("a", "SyncFailed", "it holds data, so it is not recreated")
	r.Patch("Thing a", "spec: {space: two, class: null}")
	r.Await("Namespace NS-two")
	r.Warned("a", "ChildRetained", r.Fill("Namespace NS-one, PersistentVolumeClaim NS/data"))
	WantText(t, render(r, r.Spec), "retain Namespace NS-one", "retain PersistentVolumeClaim NS/data")
	r.RestsAcrossRestart()
	r.Untouched(one, claim)

	r.Edit(strings.Replace(r.Spec, "updateStrategy: Recreate", "prune: Delete", 1))
	r.Gone("PersistentVolumeClaim data")
	r.Untouched(one)
	r.Delete("Thing a")
	r.Gone("Namespace NS-one", "Namespace NS-two", "Thing a")
}

func TestEveryChildStaysWhenItsParentIsDeletedWithCascadeOrphan(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.Run(templateSpec(`
children:
  near:
    when: object.spec.near
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}"}}
  far: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "NS-${object.metadata.name}", namespace: default}}}
  space: {object: {apiVersion: v1, kind: Namespace, metadata: {name: "NS-${object.metadata.name}"}}}`), r.Cluster.Config)
	r.Apply(thingWith("up", "{near: false}"))
	r.Apply(thingWith("down", "{near: true}"))
	r.Apply(thingWith("unseen", "{near: false}"))
	r.Apply(thingWith("cascading", "{near: false}"))
	r.Await("ConfigMap default/NS-up")
	r.Await("ConfigMap default/NS-unseen")
	r.Await("ConfigMap default/NS-cascading")
	r.Await("ConfigMap down")
	// The garbage collector orphans only what it has seen, and it sees ConfigMaps in order.
	r.Apply(ConfigMap("bait, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: absent, uid: absent}]", "1"))
	r.Gone("ConfigMap bait")
	r.Settle()
	orphan := func(name string) {
		client, _ := r.Locate("Thing " + name)
		cluster.Must(t, client.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
		r.Await("Thing "+name, Has(r.Fill("[children.watchwright.dev/NS]"), "metadata", "finalizers"))
	}

	// The handler's first read of a child is held back, so the garbage collector is done before the handler has written anything.
	collected := make(chan struct{})
	r.Proxy.Inject(cluster.Fault{Match: cluster.On("get", "configmaps"), Before: func(cluster.Request) { <-collected }, Status: 500, Times: 1})
	orphan("up")
	close(collected)
	r.Gone("Thing up")
	r.Stop()
	orphan("down")
	// No child of these has an owner reference, and others have written them since the handler did.
	for _, name := range []string{"unseen", "cascading"} {
		r.Patch("Thing "+name, "metadata: {labels: {edited: 'yes'}}")
		r.Apply(thingWith(name, "{near: false, edited: true}"))
	}
	orphan("unseen")
	r.Delete("Thing cascading")
	r.Start()
	r.Gone("Thing down")
	r.Gone("Thing unseen")
	r.Gone("ConfigMap default/NS-cascading")
	for _, child := range []string{
		"ConfigMap default/NS-up", "Namespace NS-up", "ConfigMap down", "ConfigMap default/NS-down", "Namespace NS-down", "ConfigMap default/NS-unseen", "Namespace NS-unseen",
	} {
		r.Alive(child)
		r.Await(child, Has("<nil>", "metadata", "labels", "watchwright.dev/handler"))
	}
}

func TestATemplateAdoptsOnlyWhatItIsTold(t *testing.T) {
	t.Parallel()
	const config = `
allowSecrets: true
children:
  credentials: {object: {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {user: admin}}}
  copies:
    forEach: [mirrored, manual, controlled]
    adoptWhen: existing.metadata.labels.by == "reflector"
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${item}"}, data: {k: new}}`
	r := NewScenario(t)
	thing, other := r.Apply(thingWith("a", "{}")), r.Apply(ConfigMap("other", "1"))
	secret := r.Apply(strings.Replace(Secret, "name: s", "name: s, "+ControlledBy(thing), 1))
	mirrored, manual := r.Apply(ConfigMap("mirrored, labels: {by: reflector}", "old")), r.Apply(ConfigMap("manual", "old"))
	controlled := r.Apply(ConfigMap("controlled, labels: {by: reflector}, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: other, controller: true, uid: "+string(other.GetUID())+"}]", "old"))
	WantText(t, render(r, templateSpec(config)), "change ConfigMap NS/mirrored", "another controller made it for this parent")

	r.Run(templateSpec(config), r.LeastRights(templateSpec(config)))
	r.Await("ConfigMap mirrored", Has("new", "data", "k"), sameObject(mirrored))
	r.Warned("a", "SyncFailed", r.Fill("ConfigMap NS/manual: it exists and was not made for this parent"))
	WantText(t, r.Events(), r.Fill("Secret NS/s: it exists and another controller made it for this parent, so it is left alone"))
	r.Edit(WithConfirm(templateSpec(" {children: {}}"), "always"))
	r.Gone("ConfigMap mirrored")
	r.Untouched(secret, manual, controlled)
}

func TestCreateOnce(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
readyCondition: Ready
children:
  seed:
    updateStrategy: CreateOnce
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: seed}, data: {k: "${object.spec.k}"}}
  after:
    dependsOn: [seed]
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: after}, data: {k: "${object.spec.k}"}}`)
	r.Apply(thingWith("a", "{k: one}"))
	r.Await("ConfigMap after")
	seed := r.Await("ConfigMap seed")
	r.Patch("Thing a", "spec: {k: two}")
	r.Await("ConfigMap after", Has("two", "data", "k"))
	r.Untouched(seed)

	r.Delete("ConfigMap seed")
	r.RestsAcrossRestart()
	r.Patch("Thing a", "spec: {k: three}")
	r.Await("ConfigMap after", Has("three", "data", "k"))
	r.Await("Thing a", ready("True Reconciled", ""))
	r.Gone("ConfigMap seed")
}

func TestAMisspeltFieldFailsItsChild(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  good: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: good}, "${object.spec.key}": {k: "1"}}}
  metadata: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: metadata, lables: {a: b}}}}
  secret: {object: {apiVersion: v1, kind: Secret, metadata: {name: s}, stringdata: {a: b}}}
  service: {object: {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80, targetPrt: 8080}]}}}`)
	r.Apply(thingWith("a", "{key: data}"))
	good := r.Await("ConfigMap good")
	r.Warned("a", "SyncFailed", `a Service has no field spec.ports[port=80,protocol="TCP"].targetPrt`)
	r.Warned("a", "TemplateFailed", `unknown field "lables"`)
	r.Warned("a", "TemplateFailed", `a Secret has no field "stringdata"`)
	r.Gone("ConfigMap metadata", "Secret s", "Service web")

	r.Patch("Thing a", "spec: {key: dat}")
	r.Warned("a", "SyncFailed", "a ConfigMap has no field dat")
	r.Untouched(good)
}

func TestAPausedObjectIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, copies)
	r.Apply(thingWith("a", "{wanted: true}"))
	child := r.Await("ConfigMap a")
	r.Patch("Thing a", "{metadata: {annotations: {watchwright.dev/paused: 'true'}}, spec: {wanted: false}}")
	cluster.Eventually(t, func() error { return explains(r, "Thing", r.NS, "a", "paused by the annotation") })
	r.Untouched(child)
	r.Patch("Thing a", "metadata: {annotations: {watchwright.dev/paused: null}}")
	r.Gone("ConfigMap a")
}
