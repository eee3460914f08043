package template_test

import (
	"strconv"
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
)

const namedByList = "\nchildren: {c: {forEach: object.spec.names, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: '${item}'}}}}"

func TestAListsItemWaitsOnlyForWhatMayReplaceIt(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, namedByList)
	r.Apply(ConfigMap("taken", "1"))
	r.Apply(ConfigMap("renamed", "1"))
	r.Apply(thingWith("a", "{names: [sibling, old]}"))
	r.Await("ConfigMap old")
	r.Patch("Thing a", "spec: {names: [sibling, renamed]}")
	r.Warned("a", "SyncFailed", "/renamed")
	r.Patch("Thing a", "metadata: {labels: {again: 'yes'}}")
	r.Settle()
	spec := r.Spec
	for _, edited := range []string{strings.Replace(spec, "object.spec.names", "'object.spec.names + []'", 1), spec} {
		r.Edit(edited)
		r.Settle()
	}
	r.Alive("ConfigMap old")

	r.Patch("Thing a", "spec: {names: [sibling, old, taken]}")
	r.Warned("a", "SyncFailed", "/taken")
	r.Patch("Thing a", "spec: {names: [old, taken]}")
	r.Gone("ConfigMap sibling")
	r.Settle()
	r.Stop()
	r.Patch("Thing a", "spec: {names: [taken]}")
	r.Start()
	r.Gone("ConfigMap old")
}

func TestATerminatingObjectIsNoSuccessor(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, namedByList)
	r.Apply(thingWith("a", "{names: [blue]}"))
	blue := r.Await("ConfigMap blue")
	r.Patch("ConfigMap blue", "metadata: {finalizers: [example.com/slow]}")
	r.Patch("Thing a", "spec: {names: [green]}")
	green := r.Await("ConfigMap green")
	r.Settle()
	r.Patch("Thing a", "spec: {names: [blue]}")
	r.Settle()
	r.Untouched(green)
	r.Patch("ConfigMap blue", "metadata: {finalizers: null}")
	r.Await("ConfigMap blue", Replaces(blue))
	r.Gone("ConfigMap green")
}

func TestARolloutKeepsWhatItsOutdatedChildrenUse(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  config: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "config-${object.spec.version}"}}}
  users:
    forEach: lists.range(2)
    updateStrategy: RollingInPlace
    readyWhen: self.data.uses != object.spec.broken
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "user-${item}"}, data: {uses: "${children.config.metadata.name}"}}`)
	r.Apply(thingWith("a", "{version: a, broken: config-b}"))
	r.Await("ConfigMap user-1")
	r.Patch("Thing a", "spec: {version: b}")
	r.Await("ConfigMap user-0", Has("config-b", "data", "uses"))
	r.Settle()
	r.Await("ConfigMap user-1", Has("config-a", "data", "uses"))
	r.Alive("ConfigMap config-a")
	r.Patch("Thing a", "spec: {broken: none}")
	r.Await("ConfigMap user-1", Has("config-b", "data", "uses"))
	r.Gone("ConfigMap config-a")
}

func TestAChildIsCreatedOnceThroughAWaitAndASlip(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  db:
    readyWhen: object.spec.up
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: db}}
  init:
    when: object.spec.wanted
    dependsOn: [db]
    updateStrategy: CreateOnce
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: init}}`)
	r.Apply(thingWith("a", "{up: true, wanted: true}"))
	r.Await("ConfigMap init")
	r.Delete("ConfigMap init")
	r.Patch("Thing a", "spec: {up: false}")
	r.Settle()
	r.Stop()
	r.Start()
	r.Settle()
	r.Patch("Thing a", "spec: {up: true}")
	r.Settle()
	r.Gone("ConfigMap init")

	spec := r.Spec
	for _, edited := range []string{strings.Replace(spec, "when: object.spec.wanted", "when: '!object.spec.wanted'", 1), spec} {
		r.Edit(edited)
		r.Settle()
	}
	r.Gone("ConfigMap init")

	// An object that stops wanting the child, and then wants it again, gets a new one.
	r.Patch("Thing a", "spec: {wanted: false}")
	r.Settle()
	r.Patch("Thing a", "spec: {wanted: true}")
	r.Await("ConfigMap init")
}

func TestAChildWhoseCreationWasNotRecordedIsNotRecreated(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, "\nchildren: {c: {updateStrategy: Recreate, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {k: asked}}}}")
	r.Apply(thingWith("a", "{}"))
	uid := r.Await("ConfigMap c").GetUID()
	r.Settle()
	r.Stop()
	// This is what a crash leaves after a webhook has rewritten the new child.
	r.Patch("ConfigMap c", "data: {k: rewritten}")
	inventory := strings.Replace(r.Await("Thing a").GetAnnotations()[r.InventoryKey()], string(uid), "pending", 1)
	r.Patch("Thing a", "metadata: {annotations: {"+r.InventoryKey()+": "+strconv.Quote(inventory)+"}}")
	child := r.Await("ConfigMap c")
	r.Start()
	r.Settle()
	r.Untouched(child)
	r.Patch("ConfigMap c", "data: {k: drift}")
	r.Await("ConfigMap c", Replaces(child))
}
