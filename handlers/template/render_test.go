package template_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestRenderFromFiles(t *testing.T) {
	t.Parallel()
	const dir = "../../examples/recipes/"
	out, err := watchwright(t, "render", "--spec", dir, dir+"objects/webapp.yaml", dir+"objects/team.yaml")
	cluster.Must(t, err)
	objects, err := cluster.Decode(out)
	cluster.Must(t, err)
	var kinds []string
	for _, obj := range objects {
		kinds = append(kinds, obj.GetKind())
	}
	cluster.Must(t, Equal("the kinds", strings.Join(kinds, " "), "Secret LimitRange RoleBinding NetworkPolicy ResourceQuota Deployment Service Ingress"))
	wantParts(t, out, "token: (hidden)", "create Service default/shop, after children.deployment is ready", `status.url: "http://shop.example.com/"`)

	broken := filepath.Join(t.TempDir(), "webapp.yaml")
	cluster.Must(t, os.WriteFile(broken, []byte("{apiVersion: example.watchwright.dev/v1, kind: WebApp, metadata: {name: a}, spec: {}}"), 0o600))
	if _, err := watchwright(t, "render", "--spec", dir+"webapp.yaml", broken); err == nil || !strings.Contains(err.Error(), "no such key: image") {
		t.Errorf("for a WebApp with no image: %v", err)
	}
	if _, err := watchwright(t, "render", "--spec", "../../examples/trainer/spec.yaml", broken); err == nil || !strings.Contains(err.Error(), "has no template handler") {
		t.Errorf("with Trainer's spec: %v", err)
	}
}

func TestRenderAgainstACluster(t *testing.T) {
	t.Parallel()
	const config = `
allowSecrets: true
inputs:
  s: {apiVersion: v1, kind: Secret, name: s}
children:
  parts:
    forEach: object.spec.parts
    prune: AtOnce
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${item}"}, data: {k: "${object.spec.value}", extra: "${object.spec.?extra}"}}
  copy:
    when: has(object.spec.copy)
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: copy}, data: {url: "db://${string(base64.decode(inputs.s.data.password))}"}}
  app:
    when: has(object.spec.copy)
    object: {apiVersion: v1, kind: ResourceQuota, metadata: {name: rewritten}, spec: {hard: {cpu: 0.5}}}
patch: {metadata: {labels: {value: "${object.spec.value}"}}}
status: {value: "${object.spec.value}"}
deleteAt: object.spec.?at.optMap(at, timestamp(at))`
	r := startTemplate(t, config)
	r.Edit(WithConfirm(r.Spec, "always"))
	r.Apply(Secret)
	r.Apply(thingWith("a", "{parts: [changed, pruned, kept], value: one, extra: x, copy: true}"))
	r.Await("Thing a", Has("one", "status", "value"))
	r.Patch("ConfigMap kept", "metadata: {annotations: {watchwright.dev/keep: 'true'}}")
	r.Settle()
	r.Stop()

	reader := r.Cluster.Proxy(t, r.Cluster.Config)
	render := func() (string, error) {
		return watchwright(t, "render", "--spec", testengine.SpecFile(t, r.Spec), "--kubeconfig", reader.Kubeconfig)
	}
	out, err := render()
	cluster.Must(t, err)
	cluster.Must(t, Equal("the output", out, "Nothing would change.\n"))

	r.Apply(strings.Replace(Secret, "hunter2", "hunter3", 1))
	r.Apply(ConfigMap("taken", "1"))
	r.Patch("Thing a", "spec: {parts: [changed, new, taken], value: two, extra: null}")
	r.Apply(thingWith("due", "{at: '2020-01-01T00:00:00Z'}"))
	r.Apply(thingWith("later", "{at: '2999-01-01T00:00:00Z', parts: [], value: x}"))
	out, err = render()
	if err == nil {
		t.Error("a name that is taken did not make it fail")
	}
	wantParts(t, strings.ReplaceAll(out, r.NS, "NS"),
		`patch Thing.children.test NS/a metadata.labels.value: "one" → "two"`,
		`change ConfigMap NS/copy data.url: "(hidden)"`,
		`change ConfigMap NS/changed data.k: "one" → "two" data.extra: removed create ConfigMap NS/new`,
		"ConfigMap NS/taken: it exists and was not made for this parent", "prune ConfigMap NS/pruned", "release ConfigMap NS/kept",
		`status.value: "one" → "two"`, "delete Thing.children.test NS/due, due since 2020-01-01T00:00:00Z",
		"schedule the deletion of Thing.children.test NS/later for 2999")
	if strings.Contains(out, "hunter") || strings.Contains(out, "rewritten") {
		t.Errorf("it shows a password, or a child that would not be written:\n%s", out)
	}
	if writes := reader.Requests(cluster.Writes); len(writes) > 0 {
		t.Errorf("it sent %v", writes)
	}
}
