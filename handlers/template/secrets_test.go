package template_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func TestASecretStaysHiddenAfterTheTemplateStopsUsingIt(t *testing.T) {
	t.Parallel()
	const config = `
children:
  value:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: value}, data: {k: "VALUE"}}
  key:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: key}, data: "${{'VALUE': 'a'}}"}
patch: {metadata: {labels: {k: "VALUE"}}}
status: {k: "VALUE"}`
	const password = "string(base64.decode(inputs.s.data.password))"
	const inputs = "\nallowSecrets: true\ninputs: {s: {apiVersion: v1, kind: Secret, name: s}}"
	r := NewScenario(t)
	admin, wantWithheld := r.QuoteInWarnings()
	r.Run(templateSpec(inputs+strings.NewReplacer("'VALUE'", password, "VALUE", "${"+password+"}").Replace(config)), admin)
	r.Apply(Secret)
	r.Apply(thingWith("a", "{}"))
	r.Await("Thing a", Has("hunter2", "status", "k"))
	r.Await("ConfigMap key", Has("a", "data", "hunter2"))
	r.RestsAcrossRestart()
	wantWithheld("hunter2")

	render := func(value string) string {
		spec := testengine.SpecFile(t, r.Fill(templateSpec(strings.ReplaceAll(config, "VALUE", value))))
		out, err := watchwright(t, "render", "--spec", spec, "--kubeconfig", r.Cluster.Kubeconfig)
		cluster.Must(t, err)
		return out
	}
	out := render("plain")
	WantText(t, out, `data.k: "plain"`, `metadata.labels.k: "plain"`, `status.k: "plain"`, "change ConfigMap "+r.NS+"/key")
	cluster.Must(t, Equal("the password is in "+out, strings.Contains(out, "hunter2"), false))

	// Once a child has been overwritten, its old values are shown again.
	r.Edit(templateSpec(strings.ReplaceAll(config, "VALUE", "plain")))
	r.Await("Thing a", Has("plain", "status", "k"))
	WantText(t, render("next"), `data.k: "plain" → "next"`)
}

func TestWhatAnEarlierReleaseWroteMayComeFromASecret(t *testing.T) {
	t.Parallel()
	const config = `
children: {value: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: value}, data: {k: plain}}}}
patch: {metadata: {labels: {k: plain}}}`
	r := startTemplate(t, config)
	r.Apply(thingWith("a", "{}"))
	r.Await("ConfigMap value")
	r.Settle()
	r.Stop()
	render := func() string {
		spec := testengine.SpecFile(t, r.Fill(templateSpec(strings.ReplaceAll(config, "plain", "next"))))
		out, err := watchwright(t, "render", "--spec", spec, "--kubeconfig", r.Cluster.Kubeconfig)
		cluster.Must(t, err)
		return out
	}
	WantText(t, render(), `data.k: "plain" → "next"`, `metadata.labels.k: "plain" → "next"`)

	// That release had one field manager for everything, and no digest in its inventory.
	things, _ := r.Locate("Thing a")
	_, err := things.Patch(t.Context(), "a", types.MergePatchType, ToJSON("metadata: {labels: {k: hunter2}}"), metav1.PatchOptions{FieldManager: "watchwright/" + r.NS})
	cluster.Must(t, err)
	r.Patch("ConfigMap value", "data: {k: hunter2}")
	parent, err := things.Get(t.Context(), "a", metav1.GetOptions{})
	cluster.Must(t, err)
	key := "inventory.watchwright.dev/" + r.NS
	r.Patch("Thing a", fmt.Sprintf("metadata: {annotations: {%s: %q}}", key, regexp.MustCompile(`"digest":"\w+",`).ReplaceAllString(parent.GetAnnotations()[key], "")))
	out := render()
	WantText(t, out, `data.k: "next"`, `metadata.labels.k: "next"`)
	cluster.Must(t, Equal("the password is in "+out, strings.Contains(out, "hunter2"), false))
}

func TestAnInvalidKeyFromASecretIsNotQuoted(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
allowSecrets: true
inputs: {s: {apiVersion: v1, kind: Secret, name: s}}
variables:
  map: "{string(base64.decode(inputs.s.data.password)) + '!': 'a'}"
children:
  data:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: data}, data: "${variables.map}"}
  secret:
    object: {apiVersion: v1, kind: Secret, metadata: {name: copy}, stringData: "${variables.map}"}
  label:
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: label, labels: "${variables.map}"}}
  field:
    object: {apiVersion: v1, kind: Service, metadata: {name: field}, spec: "${variables.map}"}
  number:
    object: {apiVersion: v1, kind: Secret, metadata: {name: number}, stringData: "${variables.map.transformMap(k, v, 1)}"}`)
	r.Apply(Secret)
	r.Apply(thingWith("a", "{}"))
	r.Warned("a", "SyncFailed", "data…: FieldValueInvalid")
	r.Warned("a", "TemplateFailed", "children.label")
	rendered, err := watchwright(t, "render", "--spec", testengine.SpecFile(t, r.Spec), "--kubeconfig", r.Cluster.Kubeconfig)
	all := fmt.Sprintf("%s%s%s%+v%s%v", r.Events(), r.Log(), explanation(r, "Thing", r.NS, "a"), r.Status().Handlers[0].LatestFailure, rendered, err)
	cluster.Must(t, Equal("the password is in "+all, strings.Contains(all, "hunter2"), false))
}
