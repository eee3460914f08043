package template

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

const thingWatch = "{name: w, apiVersion: example.com/v1, kind: Thing, handlers: [t]}"

// specOf returns a spec in which the first line of config is line 8.
func specOf(t *testing.T, watch, config string) *watchconfig.Spec {
	t.Helper()
	spec, err := watchconfig.Parse([]byte("apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\nwatches: [" + watch +
		"]\nhandlers:\n  - name: t\n    type: template\n    config:" + strings.ReplaceAll("\n"+strings.TrimPrefix(config, "\n"), "\n", "\n      ")))
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func registry() *engine.Registry {
	var r engine.Registry
	r.Register("template", New)
	return &r
}

func programOf(t *testing.T, config string) *program {
	t.Helper()
	spec := specOf(t, thingWatch, config)
	p, err := compile(spec.Instances()[0], spec.Watches)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func configMapChild(name, data string) string {
	return "{object: {apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {k: \"" + data + "\"}}}"
}

func TestMistakesAreFoundAtLoad(t *testing.T) {
	const status = "\nstatus: {a: b}"
	for config, want := range map[string]string{
		"allowSecrets: true": "needs children, status, patch or deleteAt",
		"chilren: {}":        `line 8: handlers[0].config.chilren: unknown field; did you mean "children"?`,
		"variables: {team: '1'}\nstatus:\n  a: ${variables.taem}": `line 10: handlers[0].config.status.a: variables.taem is not defined; did you mean "team"?`,
		"status:\n  a:\n    - 1\n    - x ${objet.spec}":           "line 11: handlers[0].config.status.a[1]: ${objet.spec}: at column 1 of the expression: undeclared reference to 'objet' (did you mean 'object'?)",
		"status: {a: '${inputs.x}'}":                              "the template has no inputs",
		"status: {a: '${item}'}":                                  "undeclared reference to 'item'",
		"status: {a: '${object'}":                                 "not closed",
		"status: {'${object.kind}': a}":                           "keys must be plain text",
		"variables: {'a b': '1'}" + status:                        "a name has at most",
		"variables: {a: children.c.data}\nchildren:\n  c: " + configMapChild("c", "${variables.a}"): "line 10: handlers[0].config.children.c.object.data.k: the references form a cycle: variables.a → children.c → variables.a",
		"children: {c: " + configMapChild("c", "${size(children)}") + "}":                           "cycle: children.c → children.c",
		"children: {c: {readyWhen: children.c.ok, " + configMapChild("c", "")[1:] + "}":             "write self",
		"children: {c: {when: '1', " + configMapChild("c", "")[1:] + "}":                            "not true or false",
		"children: {c: {when: [a], " + configMapChild("c", "")[1:] + "}":                            "must be an expression",
		"children: {c: {forEach: '1', " + configMapChild("c", "")[1:] + "}":                         "not a list",
		"children: {c: {updateStrategy: Inplace, " + configMapChild("c", "")[1:] + "}":              "is not OnDelete, InPlace",
		"children: {c: {when: true}}":                                                               "needs an object",
		"children: {c: {object: {apiVersion: v1, kind: ConfigMap, metadata: {}}}}":                  "needs a metadata.name",
		"children: {c: {object: {apiVersion: v1, kind: '${object.kind}', metadata: {name: a}}}}":    "both as plain text",
		"inputs: {s: {apiVersion: v1, kind: Secret, name: a}}" + status:                             "set allowSecrets",
		"inputs: {s: {apiVersion: v1, kind: Pod}}" + status:                                         "exactly one of name, names and labelSelector",
		"inputs: {s: {apiVersion: v1, kind: Pod, names: a}}" + status:                               "must be a list",
		"inputs: {s: {apiVersion: v1, kind: Pod, names: [1]}}" + status:                             "must be a string",
		"inputs: {s: {apiVersion: v1, kind: Pod, names: [a], optional: true}}" + status:             "applies only to an input with a name",
		"inputs: {s: {apiVersion: v1, kind: Pod, labelSelector: {}}}" + status:                      "must not be empty",
		"inputs: {s: {apiVersion: v1, kind: Pod, name: a, namespace: A}}" + status:                  "not the name of a namespace",
		"patch:\n  metadata:\n    annotations:\n      # a: b":                                       "line 10: handlers[0].config.patch.metadata.annotations: has no value",
		"status:\n  a: b\n  c:": "line 10: handlers[0].config.status.c: has no value",
		"when:" + status:        "config.when: has no value",
		"children: {c: {when: , " + configMapChild("c", "")[1:] + "}":                                   "children.c.when: has no value",
		"when: has(children.c)\nchildren: {c: " + configMapChild("c", "") + "}":                         "cannot refer to one",
		"children: {c: {dependsOn: [d], " + configMapChild("c", "")[1:] + "}":                           "children.c.dependsOn[0]: children.d is not defined",
		"children: {c: {dependsOn: [c], " + configMapChild("c", "")[1:] + "}":                           "form a cycle",
		"children: {c: {prune: delete, " + configMapChild("c", "")[1:] + "}":                            "children.c.prune: prune can only be Delete",
		"children: {c: {adoptWhen: true, object: {apiVersion: v1, kind: Secret, metadata: {name: s}}}}": "set allowSecrets",
		"readyCondition: 'true or not'" + status:                                                        "must be the type of a condition",
		"readyCondition: Ready\nstatus: {conditions: [{type: Ready}]}":                                  "remove one of the two",
		"patch: {status: {a: b}}":          "cannot set the status",
		"patch: object.spec":               "must be a mapping",
		"deleteAt: duration('1h')":         "not a timestamp or null",
		"deleteAt: string(object.spec.at)": "not a timestamp or null",
	} {
		err := registry().Check(specOf(t, thingWatch, config))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\ngot %v\nwant one error with %q", config, err, want)
		}
	}
	err := registry().Check(specOf(t, "{name: w, apiVersion: v1, kind: Secret, handlers: [t]}", "deleteAt: 'null'"))
	if err == nil || !strings.Contains(err.Error(), "allowSecrets") {
		t.Errorf("watching Secrets: %v", err)
	}
}

func TestAWatchRuleIsNotTakenForASelector(t *testing.T) {
	const selecting, comparing = `object.data.temporary == 'true'`, `oldObject == null || object.data != oldObject.data`
	for _, c := range []struct{ rule, config, want string }{
		{selecting, "status: {a: b}", "never names oldObject"},
		{selecting, "deleteAt: 'null'", "would not protect an object from deleteAt"},
		{comparing, "deleteAt: 'null'", "move the rule to a when in this handler's config"},
		{comparing, "status: {a: b}", "<nil>"},
	} {
		err := registry().Check(specOf(t, `{name: w, apiVersion: v1, kind: ConfigMap, handlers: [t], when: "`+c.rule+`"}`, c.config))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s with %s: got %v, want %q", c.rule, c.config, err, c.want)
		}
	}
}

func TestPermissions(t *testing.T) {
	const binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: b}, roleRef: {kind: ClusterRole, name: edit}}"
	for _, c := range []struct {
		watch, config string
		want          []string
	}{
		{"{name: w, apiVersion: batch/v1, kind: Job, handlers: [t]}", "deleteAt: 'null'", []string{"Job [delete] []"}},
		{"{name: w, apiVersion: batch/v1, kind: Job, handlers: [t]}", "status: {a: b}", []string{"Job/status [patch] []"}},
		{
			"{name: w, apiVersion: v1, kind: Pod, namespaces: [a], handlers: [t]}", `
allowSecrets: true
inputs:
  one: {apiVersion: v1, kind: Secret, namespace: infra, name: registry}
  any: {apiVersion: v1, kind: ConfigMap, name: "${object.metadata.name}"}
children:
  binding: {object: ` + binding + `}
  role: {object: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r, namespace: b}}}`,
			[]string{
				"ClusterRole [bind] [] edit", "ConfigMap [get list watch] [a]", "Pod [patch] [a]", "Pod/finalizers [update] [a]",
				"Role [escalate] [b] r", "Role [get create patch delete] [b]", "Role [list watch] [b]",
				"RoleBinding [get create patch delete] [a]", "RoleBinding [list watch] [a]", "Secret [get list watch] [infra] registry",
			},
		},
	} {
		permissions, err := registry().Permissions(specOf(t, c.watch, c.config), engine.WebhookOptions{})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, p := range permissions[3:] { // The first are the watch's, and that for Events.
			kind := strings.TrimSuffix(p.Kind.Kind+"/"+p.Subresource, "/")
			got = append(got, strings.TrimSpace(fmt.Sprint(kind, " ", p.Verbs, p.Namespaces, " ", strings.Join(p.Names, ","))))
		}
		if slices.Sort(got); !cmp.Equal(got, c.want) {
			t.Errorf("%s:\n%s", c.config, cmp.Diff(c.want, got))
		}
	}
}

func TestReadsFollowItemsAndVariables(t *testing.T) {
	p := programOf(t, `
inputs: {pods: {apiVersion: v1, kind: Pod, labelSelector: a}}
variables: {spec: object.spec}
children:
  c:
    forEach: variables.spec.parts
    readyWhen: self.immutable
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${item.name}"}}
patch: {extra: {"a.b": "${inputs.pods[0].spec.nodeName}"}}`)
	var got []string
	for _, read := range p.FieldReads() {
		got = append(got, read.Kind.Kind+" "+strings.Join(read.Path, "/"))
	}
	want := []string{
		" extra/a.b", " spec", " spec/parts", " spec/parts/[*]/name",
		"ConfigMap apiVersion", "ConfigMap immutable", "ConfigMap kind", "ConfigMap metadata/name", "Pod spec/nodeName",
	}
	if slices.Sort(got); !cmp.Equal(got, want) {
		t.Error(cmp.Diff(want, got))
	}
	for config, want := range map[string]string{
		"deleteAt: timestamp(object.metadata.annotations.at)": "[metadata]",
		"status: {a: '${object.spec.list[0].b}'}":             "[metadata spec.list status status.a]",
		"patch: {spec: {a: '${sha256(object)}'}}":             "[]",
		"patch: ${object.spec.patch}":                         "[]",
	} {
		if got := fmt.Sprint(programOf(t, config).objectFields()); got != want {
			t.Errorf("%s needs %s, want %s", config, got, want)
		}
	}
}
