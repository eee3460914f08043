package template_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

// templateSpec is a spec whose one handler runs a template on the Things in the scenario's namespace.
func templateSpec(config string) string {
	return `
watches: [{name: things, apiVersion: children.test/v1, kind: Thing, namespaces: [NS], handlers: [NS]}]
handlers:
  - name: NS
    type: template
    config:` + strings.ReplaceAll(config, "\n", "\n      ") + "\n"
}

// startTemplate runs a template with only the RBAC permissions that it declares.
func startTemplate(t *testing.T, config string) *Scenario {
	t.Helper()
	r := NewScenario(t)
	r.Run(templateSpec(config), r.LeastRights(templateSpec(config)))
	return r
}

func thingWith(name, spec string) string {
	return "{apiVersion: children.test/v1, kind: Thing, metadata: {name: " + name + "}, spec: " + spec + "}"
}

func sameObject(old *unstructured.Unstructured) Check {
	return Has(string(old.GetUID()), "metadata", "uid")
}

func explanation(r *Scenario, kind, namespace, name string) string {
	reply, query := httptest.NewRecorder(), url.Values{"kind": {kind}, "namespace": {namespace}, "name": {name}}
	r.DebugHandler().ServeHTTP(reply, httptest.NewRequestWithContext(r.T.Context(), http.MethodGet, "/explain?"+query.Encode(), nil))
	return reply.Body.String()
}

func explains(r *Scenario, kind, namespace, name, part string) error {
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
	r.Apply(ConfigMap("settings", "1"))
	r.Apply(thingWith("a", "{settings: settings, parts: [x, skipped, z], extra: true}"))
	r.Await("Thing a", Has("map[nested:map[reader:1] parts:[part-x part-z]]", "status"))
	x, extra := r.Await("ConfigMap part-x"), r.Await("ConfigMap extra")
	z := r.Await("ConfigMap part-z", Has("map[z:2]", "data"))
	onlyWatchesAcrossRestart(r)

	// A write of another ConfigMap in the namespace does not send the input's read to the server.
	r.Proxy.Reset()
	r.Apply(ConfigMap("settings", "2"))
	r.Await("Thing a", Has("2", "status", "nested", "reader"))
	if n := r.Proxy.Count(cluster.Lists); n > 0 {
		t.Errorf("following the input took %d lists", n)
	}
	reader := r.Await("ConfigMap reader")

	r.Delete("ConfigMap settings")
	r.Warned("a", "TemplateFailed", "children.reader waits for inputs.settings: ConfigMap "+r.NS+"/settings does not exist")
	r.Patch("Thing a", "spec: {parts: null, label: 'not a label'}")
	r.Warned("a", "TemplateFailed", "children.parts.forEach: at column 12 of the expression: no such key: parts")
	r.Warned("a", "TemplateFailed", "children.extra: ")
	r.RestsAcrossRestart()
	r.Untouched(x, z, extra, reader)

	// A child of the same kind that is no longer wanted does not wait with the others.
	r.Patch("Thing a", "spec: {extra: false}")
	r.Gone("ConfigMap extra")
	r.Patch("Thing a", "spec: {parts: [x]}")
	r.Gone("ConfigMap part-z")

	// A new name in the template does not prune a child that waits, and removal from the template does.
	r.Edit(templateSpec(strings.NewReplacer("  reader:", "  renamed:", "children.reader", "children.renamed", `"skipped"`, `"x"`).Replace(config)))
	r.Holds(2)
	r.Confirm()
	r.Settle()
	r.Untouched(x, reader) // The child that waits could be the successor of either.
	r.Apply(ConfigMap("settings", "2"))
	r.Gone("ConfigMap part-x")
	r.Await("ConfigMap reader", Has("renamed", "metadata", "annotations", "watchwright.dev/template-child"), sameObject(reader))
	r.Edit(templateSpec(" {children: {}}"))
	r.Confirm()
	r.Gone("ConfigMap reader")
}

func TestAWaitingChildCanBeKept(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
inputs:
  settings: {apiVersion: v1, kind: ConfigMap, name: settings}
children:
  kept: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: kept}, data: "${inputs.settings.data}"}}
  goes: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: goes}, data: "${inputs.settings.data}"}}`)
	r.Apply(ConfigMap("settings", "1"))
	r.Apply(thingWith("a", "{}"))
	r.Await("ConfigMap kept")
	r.Await("ConfigMap goes")
	r.Delete("ConfigMap settings")
	r.Warned("a", "TemplateFailed", "children.kept waits for inputs.settings")

	r.Patch("ConfigMap kept", "metadata: {annotations: {watchwright.dev/keep: 'true'}}")
	r.Await("ConfigMap kept", NoOwner)
	r.Delete("Thing a")
	r.Gone("Thing a", "ConfigMap goes")
	r.Alive("ConfigMap kept")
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
	r.Apply(thingWith("a", "{version: one}"))
	first := r.Await("Bare migration")
	r.Settle()
	r.Gone("ConfigMap app")
	r.Patch("Bare migration", "status: {done: true}")
	app := r.Await("ConfigMap app", Has("one", "data", "k"))

	// The first migration is still done when the version changes, which must not let the app go ahead.
	r.Patch("Thing a", "spec: {version: two}")
	r.Await("Bare migration", Replaces(first))
	r.Settle()
	r.Untouched(app)
	r.Patch("Bare migration", "status: {done: true}")
	r.Await("ConfigMap app", Has("two", "data", "k"))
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
	r.Apply(thingWith("a", "{version: 1}"))
	r.Await("Bare a")
	second := r.Await("Bare b")
	r.Patch("Thing a", "spec: {version: 2}")
	r.Await("Bare a", Has("2", "spec", "version"))
	r.Settle()
	r.Untouched(second)
	r.Patch("Bare a", "status: {version: 2}")
	r.Await("Bare b", Has("2", "spec", "version"))
}

func TestTemplateReach(t *testing.T) {
	t.Parallel()
	r, other := NewScenario(t), NewScenario(t).NS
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
	r.Run(spec, r.LeastRights(spec))
	r.Cluster.MustApply(t, other, "---\n"+Secret)
	r.Apply(ConfigMap(other+"/b, labels: {shared: 'yes'}", "1"))
	r.Apply(thingWith("a", "{share: 'yes', from: "+other+", metadata: {name: planted, namespace: "+other+"}}"))
	r.Warned("a", "TemplateFailed", "children.stolen waits for inputs.chosen: it must be in the watched object's namespace")
	r.Warned("a", "TemplateFailed", "children.planted: it must be in the watched object's namespace")
	r.Apply(ConfigMap(other+"/a, labels: {shared: 'yes'}", "1"))
	r.Await("ConfigMap "+other+"/allowed", Has("ab", "data", "k"))
	r.Patch("ConfigMap "+other+"/b", "metadata: {labels: {shared: null}}")
	r.Await("ConfigMap "+other+"/allowed", Has("a", "data", "k"))
	r.Gone("Secret stolen", "ConfigMap "+other+"/planted")
	r.Delete("Thing a")
	r.Gone("Thing a", "ConfigMap "+other+"/allowed")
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
	r.Apply(Secret)
	r.Apply(thingWith("a", "{}"))
	for _, child := range []string{"label", "name", "number", "reader"} {
		r.Warned("a", "TemplateFailed", "children."+child)
	}
	r.Warned("a", "SyncFailed", "patch: the server rejected the patch")
	cluster.Must(t, explains(r, "Thing", r.NS, "a", "spec.type: FieldValueNotSupported"))
	if all := r.Events() + r.Log() + explanation(r, "Thing", r.NS, "a"); strings.Contains(all, "hunter2") {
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
	r.Apply(thingWith("a", "{count: 1, size: 1, spin: 0}"))
	part := r.Await("ConfigMap part-0")
	for spec, want := range map[string]string{
		"{count: 1001, size: 2, spin: 0}":     "children.parts.forEach: the list has 1001 items; the limit is 1000",
		"{count: 1000, size: 10000, spin: 0}": "the template's output is over its limit of 16 MiB",
		"{count: 0, size: 2, spin: 1000}":     "variables.spin: the expression ",
	} {
		r.Patch("Thing a", "spec: "+spec)
		r.Warned("a", "TemplateFailed", want)
		r.Untouched(part)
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
	r.Edit(WithConfirm(r.Spec, "always"))
	const past = `{keep: true, at: "2020-01-01T00:00:00Z"}`
	for name, spec := range map[string]string{"due": past, "extended": past, "held": past, "wanted": "{keep: false}", "needed": "{keep: false}"} {
		r.Apply(thingWith(name, spec))
		r.Await("Bare " + name)
	}
	r.Settle()

	// The caches miss these changes, and then the trigger makes everything look due.
	release := r.Proxy.HoldEvents(func(req cluster.Request) bool { return req.Resource == "things" || req.Resource == "configmaps" })
	r.Patch("Thing extended", `spec: {at: "`+time.Now().Add(time.Hour).UTC().Format(time.RFC3339)+`"}`)
	r.Patch("Thing wanted", "spec: {keep: true}")
	r.Apply(ConfigMap("hold-held", "1"))
	r.Apply(ConfigMap("hold-needed", "1"))
	wanted, needed := r.Await("Bare wanted"), r.Await("Bare needed")
	r.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: trigger}}")
	r.Gone("Thing due")
	r.Settle()
	release()
	r.Settle()
	r.Alive("Thing extended", "Thing held")
	r.Untouched(wanted, needed)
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
			r := NewScenario(t)
			r.Run(templateSpec(marking), r.Cluster.Config)
			r.Apply(thingWith("chosen, labels: {cleanup: 'yes'}", "{}"))
			r.Apply(thingWith("other", "{}"))
			r.Await("Thing other", Has("yes", "metadata", "annotations", "seen"))

			unblock := make(chan struct{})
			r.Proxy.Inject(cluster.Fault{
				Match: func(q cluster.Request) bool {
					return q.Query.Get("labelSelector") == "cleanup" && !q.Query.Has("fieldSelector")
				},
				Before: func(cluster.Request) { <-unblock },
			})
			for _, spec := range edits {
				r.LoadSpec(WithConfirm(spec, "always"))
			}
			if waitsFor := r.Status().Handlers[0].HeldBy; !slices.Equal(waitsFor, []string{"things"}) {
				t.Errorf("the handler waits for %q, want the changed watch", waitsFor)
			}
			close(unblock)
			r.Gone("Thing chosen")
			r.Settle()
			r.Alive("Thing other")
		})
	}
}

func TestTemplatesShareAnObject(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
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
	r.Run(spec, r.LeastRights(spec))
	r.Apply(thingWith("a, labels: {stale: x}", "{}"))
	r.SetStatus("Thing a", "{others: kept}")
	obj := r.Await("Thing a", Has("map[a:1 b:1]", "metadata", "labels"), Has("a", "status", "b"), Has("kept", "status", "others"))
	if got := cluster.Conditions(obj); !strings.Contains(got, "A=True") || !strings.Contains(got, "B=False") {
		t.Errorf("the conditions are %s", got)
	}
	r.Await("ConfigMap b")
	onlyWatchesAcrossRestart(r)
}

func TestTemplateThatNeverSettlesStops(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, ` {patch: {spec: {count: "${object.spec.count + 1}"}}}`)
	r.Apply(thingWith("a", "{count: 0}"))
	r.Warned("a", "TemplateFailed", "depends on a field that it sets")
	r.Settle()
	// Another writer's answer to those writes does not start them again.
	r.Proxy.Reset()
	r.Patch("Thing a", "spec: {other: 1}")
	r.Settle()
	cluster.Must(t, Equal("patches", r.Proxy.Count(cluster.On("patch", "things")), 0))
}

func TestTemplateKeepsAChildUntilItsSuccessorExists(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, ` {children: {c: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.spec.name}"}}}}}`)
	r.Apply(ConfigMap("taken", "1"))
	r.Apply(thingWith("a", "{name: first}"))
	first := r.Await("ConfigMap first")
	r.Patch("Thing a", "spec: {name: taken}")
	r.Warned("a", "SyncFailed", "not made for this parent")
	cluster.Must(t, Equal("the UID", r.Await("ConfigMap first").GetUID(), first.GetUID()))
	r.Patch("Thing a", "spec: {name: second}")
	r.Await("ConfigMap second")
	r.Gone("ConfigMap first")
}

func TestTemplateRollsManyChildrenInOneReconcile(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  c:
    forEach: lists.range(12)
    updateStrategy: RollingInPlace
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "c${item}"}, data: {k: "${object.spec.k}"}}`)
	r.Apply(thingWith("a", "{k: old}"))
	r.Await("ConfigMap c11")
	r.Settle()
	r.Patch("Thing a", "spec: {k: new}")
	for i := range 12 {
		r.Await(fmt.Sprint("ConfigMap c", i), Has("new", "data", "k"))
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
	r.Apply(thingWith("a", "{verbs: [get]}"))
	r.Await("RoleBinding reader")
	r.Patch("Thing a", "spec: {verbs: [list]}")
	r.Await("Role reader", Has("[map[apiGroups:[] resources:[pods] verbs:[list]]]", "rules"))
}

func TestTemplateSharesAWatchAmongManyInputs(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
inputs:
  all: {apiVersion: v1, kind: ConfigMap, names: "${lists.range(object.spec.count).map(i, 'c' + string(i))}"}
status:
  seen: ${inputs.all.map(c, c.metadata.name + "=" + c.data.k)}`)
	r.Apply(ConfigMap("c0", "1"))
	r.Apply(ConfigMap("c59", "1"))
	r.Apply(thingWith("a", "{count: 60}"))
	r.Await("Thing a", Has("[c0=1 c59=1]", "status", "seen"))
	cluster.Must(t, Equal("watches", len(r.Status().Watches), 1+50+1))
	r.Apply(ConfigMap("c59", "2"))
	r.Await("Thing a", Has("[c0=1 c59=2]", "status", "seen"))
	r.Apply(ConfigMap("c58", "1"))
	r.Delete("ConfigMap c59")
	r.Await("Thing a", Has("[c0=1 c58=1]", "status", "seen"))
	onlyWatchesAcrossRestart(r)
	r.Delete("Thing a")
	r.OnDemand()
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
	r.Apply(thingWith("a", "{}"))
	r.Warned("a", "TemplateFailed", "children.copies waits for inputs.widgets: the server does not serve")
	r.Apply(WidgetCRD)
	r.Apply(strings.Replace(Widget, "name: w", "name: w, labels: {copied: x}", 1))
	copied := r.Await("ConfigMap w")

	// The Widget still exists, so the list must not count as empty.
	r.Apply(strings.Replace(WidgetCRD, "served: true", "served: false", 1))
	cluster.Eventually(t, func() error {
		r.Patch("Thing a", fmt.Sprintf("spec: {poke: %d}", time.Now().UnixNano()))
		return explains(r, "Thing", r.NS, "a", `"note":"`+r.NS+": ")
	})
	r.Untouched(copied)
}

func TestTemplateMakesANamespaceForAClusterScopedObject(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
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
	r.Run(spec, r.LeastRights(spec))
	r.Apply("{apiVersion: children.test/v1, kind: Global, metadata: {name: NS, labels: {test: NS}}}")
	r.Await("ConfigMap NS/c")
	r.Await("ConfigMap NS-new/c")
	r.RestsAcrossRestart()
	r.Delete("Global NS")
	r.Gone("Global NS", "Namespace NS-new", "ConfigMap NS/c")
	r.Alive("Namespace NS")
}
