package children_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

// templateSpec is a spec whose one handler runs a template on the Things in the rig's namespace.
func templateSpec(config string) string {
	return `
watches: [{name: things, apiVersion: children.test/v1, kind: Thing, namespaces: [NS], handlers: [NS]}]
handlers:
  - name: NS
    type: template
    config:` + strings.ReplaceAll(config, "\n", "\n      ") + "\n"
}

// startTemplate runs a template with only the RBAC permissions that it declares.
func startTemplate(t *testing.T, config string) *rig {
	t.Helper()
	r := newRig(t)
	r.run(templateSpec(config), r.leastRights(templateSpec(config)))
	return r
}

func thingWith(name, spec string) string {
	return "{apiVersion: children.test/v1, kind: Thing, metadata: {name: " + name + "}, spec: " + spec + "}"
}

func explanation(r *rig, kind, namespace, name string) string {
	reply, query := httptest.NewRecorder(), url.Values{"kind": {kind}, "namespace": {namespace}, "name": {name}}
	r.DebugHandler().ServeHTTP(reply, httptest.NewRequestWithContext(r.t.Context(), http.MethodGet, "/explain?"+query.Encode(), nil))
	return reply.Body.String()
}

func explains(r *rig, kind, namespace, name, part string) error {
	if got := explanation(r, kind, namespace, name); !strings.Contains(got, part) {
		return fmt.Errorf("explain does not say %q: %s", part, got)
	}
	return nil
}

func TestTemplateWaitingIsNotPruning(t *testing.T) {
	t.Parallel()
	const config = `
inputs:
  settings: {apiVersion: v1, kind: ConfigMap, name: "${object.spec.settings}"}
children:
  parts:
    forEach: object.spec.parts
    when: item != "skipped"
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "part-${item}"}, data: {"${item}": "${string(index)}"}}
  reader:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: reader}, data: "${inputs.settings.data}"}
  extra:
    when: object.spec.extra
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: extra, labels: {a: "${object.spec.?label}"}}}
status:
  parts: ${children.parts.map(c, c.metadata.name)}
  nested: {reader: "${children.reader.data.k}"}`
	r := startTemplate(t, config)
	r.apply(configMap("settings", "1"))
	r.apply(thingWith("a", "{settings: settings, parts: [x, skipped, z], extra: true}"))
	r.await("Thing a", has("map[nested:map[reader:1] parts:[part-x part-z]]", "status"))
	x, extra := r.await("ConfigMap part-x"), r.await("ConfigMap extra")
	z := r.await("ConfigMap part-z", has("map[z:2]", "data"))
	r.onlyWatchesAcrossRestart()

	// A write of another ConfigMap in the namespace does not send the input's read to the server.
	r.proxy.Reset()
	r.apply(configMap("settings", "2"))
	r.await("Thing a", has("2", "status", "nested", "reader"))
	if n := r.proxy.Count(cluster.Lists); n > 0 {
		t.Errorf("following the input took %d lists", n)
	}
	reader := r.await("ConfigMap reader")

	r.delete("ConfigMap settings")
	r.warned("a", "TemplateFailed", "children.reader waits for inputs.settings: ConfigMap "+r.ns+"/settings does not exist")
	r.patch("Thing a", "spec: {parts: null, label: 'not a label'}")
	r.warned("a", "TemplateFailed", "children.parts.forEach: at column 12 of the expression: no such key: parts")
	r.warned("a", "TemplateFailed", "children.extra: ")
	r.restsAcrossRestart()
	r.untouched(x, z, extra, reader)

	// A child of the same kind that is no longer wanted does not wait with the others.
	r.patch("Thing a", "spec: {extra: false}")
	r.gone("ConfigMap extra")
	r.patch("Thing a", "spec: {parts: [x]}")
	r.gone("ConfigMap part-z")

	// A new name in the template does not prune a child that waits, and removal from the template does.
	r.WriteSpec(r.fill(templateSpec(strings.NewReplacer("  reader:", "  renamed:", "children.reader", "children.renamed", `"skipped"`, `"x"`).Replace(config))))
	r.gone("ConfigMap part-x")
	r.settle()
	r.untouched(reader)
	r.WriteSpec(r.fill(templateSpec(" {children: {}}")))
	r.gone("ConfigMap reader")
}

func TestAWaitingChildCanBeKept(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
inputs:
  settings: {apiVersion: v1, kind: ConfigMap, name: settings}
children:
  kept: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: kept}, data: "${inputs.settings.data}"}}
  goes: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: goes}, data: "${inputs.settings.data}"}}`)
	r.apply(configMap("settings", "1"))
	r.apply(thingWith("a", "{}"))
	r.await("ConfigMap kept")
	r.await("ConfigMap goes")
	r.delete("ConfigMap settings")
	r.warned("a", "TemplateFailed", "children.kept waits for inputs.settings")

	r.patch("ConfigMap kept", "metadata: {annotations: {watchwright.dev/keep: 'true'}}")
	r.await("ConfigMap kept", noOwner)
	r.delete("Thing a")
	r.gone("Thing a", "ConfigMap goes")
	r.alive("ConfigMap kept")
}

func TestTemplateOrder(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  app:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {k: "${object.spec.version}", after: "${children.migration.metadata.name}"}}
  migration:
    updateStrategy: Recreate
    readyWhen: self.status.done
    object: {apiVersion: children.test/v1, kind: Bare, metadata: {name: migration}, spec: {version: "${object.spec.version}"}}`)
	r.apply(thingWith("a", "{version: one}"))
	first := r.await("Bare migration")
	r.settle()
	r.gone("ConfigMap app")
	r.patch("Bare migration", "status: {done: true}")
	app := r.await("ConfigMap app", has("one", "data", "k"))

	// The first migration is still done when the version changes, which must not let the app go ahead.
	r.patch("Thing a", "spec: {version: two}")
	r.await("Bare migration", replaces(first))
	r.settle()
	r.untouched(app)
	r.patch("Bare migration", "status: {done: true}")
	r.await("ConfigMap app", has("two", "data", "k"))
}

func TestTemplateRollsOneChildAtATime(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  members:
    forEach: [a, b]
    updateStrategy: RollingInPlace
    readyWhen: self.status.version == self.spec.version
    object: {apiVersion: children.test/v1, kind: Bare, metadata: {name: "${item}"}, spec: {version: "${object.spec.version}"}}`)
	r.apply(thingWith("a", "{version: 1}"))
	r.await("Bare a")
	second := r.await("Bare b")
	r.patch("Thing a", "spec: {version: 2}")
	r.await("Bare a", has("2", "spec", "version"))
	r.settle()
	r.untouched(second)
	r.patch("Bare a", "status: {version: 2}")
	r.await("Bare b", has("2", "spec", "version"))
}

func TestTemplateReach(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), c.Namespace(t)
	spec := templateSpec(`
allowSecrets: true
inputs:
  chosen: {apiVersion: v1, kind: Secret, namespace: "${object.spec.from}", name: s}
  named: {apiVersion: v1, kind: ConfigMap, namespace: ` + other + `, labelSelector: "shared=${object.spec.share}"}
children:
  stolen:
    object: {apiVersion: v1, kind: Secret, metadata: {name: stolen}, data: "${inputs.chosen.data}"}
  planted:
    object: {apiVersion: v1, kind: ConfigMap, metadata: "${object.spec.metadata}"}
  allowed:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: allowed, namespace: ` + other + `}, data: {k: "${inputs.named.map(c, c.metadata.name).join()}"}}`)
	r.run(spec, r.leastRights(spec))
	c.MustApply(t, other, "---\n"+secret)
	r.apply(configMap(other+"/b, labels: {shared: 'yes'}", "1"))
	r.apply(thingWith("a", "{share: 'yes', from: "+other+", metadata: {name: planted, namespace: "+other+"}}"))
	r.warned("a", "TemplateFailed", "children.stolen waits for inputs.chosen: it must be in the watched object's namespace")
	r.warned("a", "TemplateFailed", "children.planted: it must be in the watched object's namespace")
	r.apply(configMap(other+"/a, labels: {shared: 'yes'}", "1"))
	r.await("ConfigMap "+other+"/allowed", has("ab", "data", "k"))
	r.patch("ConfigMap "+other+"/b", "metadata: {labels: {shared: null}}")
	r.await("ConfigMap "+other+"/allowed", has("a", "data", "k"))
	r.gone("Secret stolen", "ConfigMap "+other+"/planted")
	r.delete("Thing a")
	r.gone("Thing a", "ConfigMap "+other+"/allowed")
}

func TestTemplateErrorsHoldNoSecret(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
allowSecrets: true
inputs:
  s: {apiVersion: v1, kind: Secret, name: s}
  named: {apiVersion: v1, kind: ConfigMap, name: "${variables.password}"}
variables:
  password: string(base64.decode(inputs.s.data.password))
children:
  label:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: label, labels: {a: "!${variables.password}"}}}
  name:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "!${variables.password}"}}
  number:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: number}, data: {k: "${int(variables.password)}"}}
  reader:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: reader}, data: "${inputs.named.data}"}
  refused:
    object: {apiVersion: v1, kind: Service, metadata: {name: refused}, spec: {type: "${variables.password}"}}
patch:
  metadata: {labels: {a: "!${variables.password}"}}`)
	r.apply(secret)
	r.apply(thingWith("a", "{}"))
	for _, child := range []string{"label", "name", "number", "reader"} {
		r.warned("a", "TemplateFailed", "children."+child)
	}
	r.warned("a", "SyncFailed", "patch: the server rejected the patch")
	cluster.Must(t, explains(r, "Thing", r.ns, "a", "spec.type: FieldValueNotSupported"))
	if all := r.events() + r.Log() + explanation(r, "Thing", r.ns, "a"); strings.Contains(all, "hunter2") {
		t.Errorf("the password is in:\n%s", all)
	}
}

func TestTemplateLimitsLeaveChildren(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
variables:
  spin: lists.range(object.spec.spin).all(a, lists.range(1000).all(b, b >= 0))
  text: lists.range(object.spec.size).map(i, "0123456789").join()
children:
  parts:
    forEach: lists.range(object.spec.count)
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "part-${item}"}, data: {k: "${variables.text}"}}`)
	r.apply(thingWith("a", "{count: 1, size: 1, spin: 0}"))
	part := r.await("ConfigMap part-0")
	for spec, want := range map[string]string{
		"{count: 1001, size: 2, spin: 0}":     "children.parts.forEach: the list has 1001 items; the limit is 1000",
		"{count: 1000, size: 10000, spin: 0}": "the template's output is over its limit of 16 MiB",
		"{count: 0, size: 2, spin: 1000}":     "variables.spin: the expression ",
	} {
		r.patch("Thing a", "spec: "+spec)
		r.warned("a", "TemplateFailed", want)
		r.untouched(part)
	}
}

func TestTemplateDeletesOnlyWhatIsStillDue(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
inputs:
  hold: {apiVersion: v1, kind: ConfigMap, name: "hold-${object.metadata.name}", optional: true}
  trigger: {apiVersion: v1, kind: ServiceAccount, name: trigger, optional: true}
children:
  child:
    when: inputs.trigger == null || object.spec.keep || inputs.hold != null
    object: {apiVersion: children.test/v1, kind: Bare, metadata: {name: "${object.metadata.name}"}}
deleteAt: "inputs.trigger != null && inputs.hold == null && has(object.spec.at) ? timestamp(object.spec.at) : null"`)
	const past = `{keep: true, at: "2020-01-01T00:00:00Z"}`
	for name, spec := range map[string]string{"due": past, "extended": past, "held": past, "wanted": "{keep: false}", "needed": "{keep: false}"} {
		r.apply(thingWith(name, spec))
		r.await("Bare " + name)
	}
	r.settle()

	// The caches miss these changes, and then the trigger makes everything look due.
	release := r.proxy.HoldEvents(func(req cluster.Request) bool { return req.Resource == "things" || req.Resource == "configmaps" })
	r.patch("Thing extended", `spec: {at: "`+time.Now().Add(time.Hour).UTC().Format(time.RFC3339)+`"}`)
	r.patch("Thing wanted", "spec: {keep: true}")
	r.apply(configMap("hold-held", "1"))
	r.apply(configMap("hold-needed", "1"))
	wanted, needed := r.await("Bare wanted"), r.await("Bare needed")
	r.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: trigger}}")
	r.gone("Thing due")
	r.settle()
	release()
	r.settle()
	r.alive("Thing extended", "Thing held")
	r.untouched(wanted, needed)
}

func TestANewTemplateNeverRunsOnTheOldSelector(t *testing.T) {
	t.Parallel()
	const (
		marking  = "\npatch: {metadata: {annotations: {seen: 'yes'}}}"
		deleting = "\ndeleteAt: timestamp('2020-01-01T00:00:00Z')"
	)
	narrowed := func(config string) string {
		return strings.Replace(templateSpec(config), "namespaces: [NS]", "namespaces: [NS], labelSelector: cleanup", 1)
	}
	for name, edits := range map[string][]string{
		"in one edit": {narrowed(deleting)},
		"in two":      {narrowed(marking), narrowed(deleting)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.run(templateSpec(marking), c.Config)
			r.apply(thingWith("chosen, labels: {cleanup: 'yes'}", "{}"))
			r.apply(thingWith("other", "{}"))
			r.await("Thing other", has("yes", "metadata", "annotations", "seen"))

			unblock := make(chan struct{})
			r.proxy.Inject(cluster.Fault{
				Match: func(q cluster.Request) bool {
					return q.Query.Get("labelSelector") == "cleanup" && !q.Query.Has("fieldSelector")
				},
				Before: func(cluster.Request) { <-unblock },
			})
			for _, spec := range edits {
				r.load(spec)
			}
			if waitsFor := r.Status().Handlers[0].HeldBy; !slices.Equal(waitsFor, []string{"things"}) {
				t.Errorf("the handler waits for %q, want the changed watch", waitsFor)
			}
			close(unblock)
			r.gone("Thing chosen")
			r.settle()
			r.alive("Thing other")
		})
	}
}

func TestTemplatesShareAnObject(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const spec = `
watches: [{name: things, apiVersion: children.test/v1, kind: Thing, namespaces: [NS], handlers: [NS-a, NS-b]}]
handlers:
  - name: NS-a
    type: template
    config:
      children: {c: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}}}
      patch: {metadata: {labels: {a: "1", stale: null}}}
      status: {a: "${children.c.metadata.name}", conditions: [{type: A, status: "True", reason: Done}]}
  - name: NS-b
    type: template
    config:
      children: {c: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}}}
      patch: {metadata: {labels: {b: "${object.metadata.?labels.a}"}}}
      status: {b: "${object.status.a}", conditions: [{type: B, status: "False", reason: Done}]}`
	r.run(spec, r.leastRights(spec))
	r.apply(thingWith("a, labels: {stale: x}", "{}"))
	r.setStatus("Thing a", "{others: kept}")
	obj := r.await("Thing a", has("map[a:1 b:1]", "metadata", "labels"), has("a", "status", "b"), has("kept", "status", "others"))
	if got := cluster.Conditions(obj); !strings.Contains(got, "A=True") || !strings.Contains(got, "B=False") {
		t.Errorf("the conditions are %s", got)
	}
	r.await("ConfigMap b")
	r.onlyWatchesAcrossRestart()
}

func TestTemplateThatNeverSettlesStops(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, ` {patch: {spec: {count: "${object.spec.count + 1}"}}}`)
	r.apply(thingWith("a", "{count: 0}"))
	r.warned("a", "TemplateFailed", "depends on a field that it sets")
	r.settle()
	// Another writer's answer to those writes does not start them again.
	r.proxy.Reset()
	r.patch("Thing a", "spec: {other: 1}")
	r.settle()
	cluster.Must(t, equal("patches", r.proxy.Count(cluster.On("patch", "things")), 0))
}

func TestTemplateKeepsAChildUntilItsSuccessorExists(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, ` {children: {c: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.spec.name}"}}}}}`)
	r.apply(configMap("taken", "1"))
	r.apply(thingWith("a", "{name: first}"))
	first := r.await("ConfigMap first")
	r.patch("Thing a", "spec: {name: taken}")
	r.warned("a", "SyncFailed", "not made for this parent")
	cluster.Must(t, equal("the UID", r.await("ConfigMap first").GetUID(), first.GetUID()))
	r.patch("Thing a", "spec: {name: second}")
	r.await("ConfigMap second")
	r.gone("ConfigMap first")
}

func TestTemplateRollsManyChildrenInOneReconcile(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  c:
    forEach: lists.range(12)
    updateStrategy: RollingInPlace
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "c${item}"}, data: {k: "${object.spec.k}"}}`)
	r.apply(thingWith("a", "{k: old}"))
	r.await("ConfigMap c11")
	r.settle()
	r.patch("Thing a", "spec: {k: new}")
	for i := range 12 {
		r.await(fmt.Sprint("ConfigMap c", i), has("new", "data", "k"))
	}
	if log := r.Log(); strings.Contains(log, "keep changing") {
		t.Errorf("a rolling update was taken for a fight: %s", log)
	}
}

func TestTemplateGrantsRolesByName(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  role:
    object:
      {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: [""], resources: [pods], verbs: "${object.spec.verbs}"}]}
  binding:
    object:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: "${children.role.metadata.name}"}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
      subjects: [{kind: ServiceAccount, name: default}]`)
	r.apply(thingWith("a", "{verbs: [get]}"))
	r.await("RoleBinding reader")
	r.patch("Thing a", "spec: {verbs: [list]}")
	r.await("Role reader", has("[map[apiGroups:[] resources:[pods] verbs:[list]]]", "rules"))
}

func TestTemplateSharesAWatchAmongManyInputs(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
inputs:
  all: {apiVersion: v1, kind: ConfigMap, names: "${lists.range(object.spec.count).map(i, 'c' + string(i))}"}
status:
  seen: ${inputs.all.map(c, c.metadata.name + "=" + c.data.k)}`)
	r.apply(configMap("c0", "1"))
	r.apply(configMap("c59", "1"))
	r.apply(thingWith("a", "{count: 60}"))
	r.await("Thing a", has("[c0=1 c59=1]", "status", "seen"))
	cluster.Must(t, equal("watches", len(r.Status().Watches), 1+50+1))
	r.apply(configMap("c59", "2"))
	r.await("Thing a", has("[c0=1 c59=2]", "status", "seen"))
	r.apply(configMap("c58", "1"))
	r.delete("ConfigMap c59")
	r.await("Thing a", has("[c0=1 c58=1]", "status", "seen"))
	r.onlyWatchesAcrossRestart()
	r.delete("Thing a")
	r.onDemand()
}

func TestTemplateWaitsForAKind(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
inputs:
  widgets: {apiVersion: NS.test/v1, kind: Widget, labelSelector: copied}
children:
  copies:
    forEach: inputs.widgets
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${item.metadata.name}"}}`)
	r.apply(thingWith("a", "{}"))
	r.warned("a", "TemplateFailed", "children.copies waits for inputs.widgets: the server does not serve")
	r.apply(widgetCRD)
	r.apply(strings.Replace(widget, "name: w", "name: w, labels: {copied: x}", 1))
	copied := r.await("ConfigMap w")

	// The Widget still exists, so the list must not count as empty.
	r.apply(strings.Replace(widgetCRD, "served: true", "served: false", 1))
	cluster.Eventually(t, func() error {
		r.patch("Thing a", fmt.Sprintf("spec: {poke: %d}", time.Now().UnixNano()))
		return explains(r, "Thing", r.ns, "a", `"note":"`+r.ns+": ")
	})
	r.untouched(copied)
}

func TestTemplateMakesANamespaceForAClusterScopedObject(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const spec = `
watches: [{name: globals, apiVersion: children.test/v1, kind: Global, labelSelector: test=NS, handlers: [NS]}]
handlers:
  - name: NS
    type: template
    config:
      children:
        spaces:
          forEach: [NS, "${object.metadata.name}-new"]
          object: {apiVersion: v1, kind: Namespace, metadata: {name: "${item}"}}
        contents:
          forEach: children.spaces
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: "${item.metadata.name}"}}`
	r.run(spec, r.leastRights(spec))
	r.apply("{apiVersion: children.test/v1, kind: Global, metadata: {name: NS, labels: {test: NS}}}")
	r.await("ConfigMap NS/c")
	r.await("ConfigMap NS-new/c")
	r.restsAcrossRestart()
	r.delete("Global NS")
	r.gone("Global NS", "Namespace NS-new", "ConfigMap NS/c")
	r.alive("Namespace NS")
}
