package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/metrics"
	"github.com/watchwright/watchwright/handlers/restart"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

const cageCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cages.zoo.example}
spec:
  group: zoo.example
  scope: Namespaced
  names: {kind: Cage, plural: cages}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {x-kubernetes-int-or-string: true}
                open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {known: {type: object, properties: {a: {type: string}}}}}
                any: {x-kubernetes-preserve-unknown-fields: true}
                free: {type: object, additionalProperties: true}
                animals: {type: object, additionalProperties: {type: object, properties: {legs: {type: integer}}}}
                template: {type: object, x-kubernetes-embedded-resource: true, properties: {spec: {type: string}}}`

func expressionRegistry() *engine.Registry {
	return testengine.Registry(map[string]engine.Factory{"metrics": metrics.New, "restart": restart.New, "template": template.New})
}

func fieldProblems(t *testing.T, text string) string {
	t.Helper()
	spec, err := watchconfig.Parse([]byte(testengine.Spec(text)))
	cluster.Must(t, err)
	report, err := expressionRegistry().CheckFields(t.Context(), c.Config, spec)
	cluster.Must(t, err)
	return strings.Join(append(report.Problems, report.Unchecked...), "\n")
}

// waitForSchema is needed because the server publishes a CRD's schema a moment after it serves the kind.
func waitForSchema(t *testing.T, kind string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if got := fieldProblems(t, "watches: [{name: w, "+kind+", when: has(object.none)}]"); !strings.Contains(got, "no field none") {
			return fmt.Errorf("the schema is not published: %q", got)
		}
		return nil
	})
}

func TestFieldsAgainstTheClustersSchemas(t *testing.T) {
	t.Parallel()
	c.MustApply(t, "", cageCRD)
	const deployment, cage = "apiVersion: apps/v1, kind: Deployment", "apiVersion: zoo.example/v1, kind: Cage"
	waitForSchema(t, cage)
	cases := []struct{ watch, read, want string }{
		{deployment, "object.spec.replicas", ""},
		{deployment, "object.spec.replcas", `Deployment has no field spec.replcas; did you mean "replicas"?`},
		{deployment, "oldObject.spec.?replcas", `did you mean "replicas"?`},
		{deployment, "has(object.staus)", `did you mean "status"?`},
		{deployment, "object.colour", "expected one of: apiVersion, kind, metadata, spec, status"},
		{deployment, "object.metadata.lables.app", `did you mean "labels"?`},
		{deployment, `object.metadata.labels["a.b/c"] + object.metadata.annotations.x + object.metadata.labels[object.kind]`, ""},
		{deployment, "object.metadata.managedFields", "is dropped from every object"},
		{deployment, "object.spec.template.spec.containers.all(c, c.image != c.resources.limits.cpu)", ""},
		{deployment, "object.spec.template.spec.containers.map(c, c.imgae)", `spec.template.spec.containers[*].imgae; did you mean "image"?`},
		{deployment, "object.spec.template.spec.containers[0].ports[0].prot", "containers[*].ports[*].prot"},
		{deployment, "object.spec.template.spec.containers.image", "containers is a list"},
		{deployment, "object.spec.replicas.max", "spec.replicas is of type integer"},
		{deployment, "object.spec[object.kind].anything", ""},
		{"apiVersion: apps/v1, kind: ControllerRevision", "object.data.raw.json", ""},
		{"apiVersion: v1, kind: ConfigMap", `object.data["tls.crt"]`, ""},
		{"apiVersion: v1, kind: ConfigMap", "object.spec", "ConfigMap has no field spec"},

		{cage, "[object.spec.size, object.spec.open.x.y, object.spec.any[0].x, object.spec.free.x.y, object.spec.animals.cat.legs]", ""},
		{cage, "[object.kind, object.metadata.name, object.spec.template.metadata.labels.x, object.spec.template.kind]", ""},
		{cage, "object.spec.open.known.b", "no field spec.open.known.b"},
		{cage, "object.spec.animals.all(name, animal, animal.lgs > 2)", `did you mean "legs"?`},
		{"apiVersion: zoo.example/v1, kind: Absent", "object.any.thing", ""},
		{"apiVersion: absent.example/v1, kind: Absent", "object.any.thing", ""},

		{deployment + ", metadataOnly: true", "[object.kind, object.metadata.name, object]", ""},
		{deployment + ", metadataOnly: true", "object.spec.replicas", "the watch w is metadataOnly, so it does not keep spec.replicas"},
		{deployment + ", fields: [spec.replicas, status]", "[has(object.spec), object.spec.replicas, object.status.replicas]", ""},
		{deployment + ", fields: [status]", "object.spec.replicas", "the watch w does not keep spec.replicas"},
		{deployment + ", fields: [status.conditions.type]", "object.status.conditions.map(c, c.type)", ""},
		{deployment + ", fields: [status.conditions.type]", "object.status.conditions.map(c, c.reason)", "does not keep status.conditions.reason"},
		{cage + ", fields: [spec.animals.cat]", "object.spec.animals[object.kind].legs", ""},
		{"apiVersion: absent.example/v1, kind: Absent, fields: [a.b]", "object.c", "does not keep c"},
		{deployment + ", fields: [status.conditions.tpye]", "1", `fields[0]: Deployment has no field status.conditions[*].tpye; did you mean "type"?`},
		{deployment + ", indexes: [spec.pasued]", "1", `indexes[0]: Deployment has no field spec.pasued`},
	}
	// One spec has them all, so that each schema is fetched once.
	text := "watches:\n"
	for i, tc := range cases {
		text += fmt.Sprintf("- {name: w%d, %s, when: 'dyn(%s) != null'}\n", i, tc.watch, tc.read)
	}
	problems := fieldProblems(t, text)
	for i, tc := range cases {
		var got string
		for line := range strings.Lines(problems) {
			if strings.HasPrefix(line, fmt.Sprintf("line %d: watches[%d].", i+4, i)) {
				got += strings.ReplaceAll(line, fmt.Sprint("watch w", i), "watch w")
			}
		}
		if (got == "") != (tc.want == "") || !strings.Contains(got, tc.want) {
			t.Errorf("%s in %s: got %q, want %q", tc.read, tc.watch, got, tc.want)
		}
	}
}

func TestFieldsOfGauges(t *testing.T) {
	t.Parallel()
	got := fieldProblems(t, `watches:
- {name: jobs, apiVersion: batch/v1, kind: Job, handlers: [metrics]}
- {name: pods, apiVersion: v1, kind: Pod, fields: [status], handlers: [metrics]}
handlers:
- name: metrics
  config:
    gauges:
    - name: either_kind
      value: "object.kind == 'Job' ? object.spec.parallelism : object.status.podIPs.size()"
    - name: conditions
      forEach: object.?status.?conditions
      labels:
        type: item.tpye
        node: object.spec.nodeName
        phase: object.status.phse
    - name: filtered
      forEach: object.status.conditions.filter(c, c.status == "True")
      labels: {reason: item.resaon}`)
	const want = `line 16: handlers[0].config.gauges[1].labels.node: the watch pods does not keep spec.nodeName; add it to the watch's fields
line 17: handlers[0].config.gauges[1].labels.phase: Pod has no field status.phse; did you mean "phase"?
line 15: handlers[0].config.gauges[1].labels.type: Job has no field status.conditions[*].tpye; did you mean "type"?
line 20: handlers[0].config.gauges[2].labels.reason: Job has no field status.conditions[*].resaon; did you mean "reason"?`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestFieldsOfATemplate(t *testing.T) {
	t.Parallel()
	got := fieldProblems(t, `watches: [{name: apps, apiVersion: apps/v1, kind: Deployment, fields: [spec.template], handlers: [template]}]
handlers:
- name: template
  config:
    inputs:
      one: {apiVersion: v1, kind: ConfigMap, name: "${object.metadata.nmae}"}
      many: {apiVersion: v1, kind: Service, labelSelector: a}
      later: {apiVersion: absent.example/v1, kind: Widget, name: a}
    variables:
      pod: object.spec.template.spec
      fine: "[inputs.one.data.anything, inputs.later.any.thing, children.job.status.succeeded]"
      input: inputs.one.dta
      list: inputs.many.map(s, s.spec.clusterIp)
      through: variables.pod.contianers
      narrow: object.spec.replicas
    children:
      job:
        readyWhen: self.status.succeded > 0
        object: {apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {paralelism: 2}}
      each:
        forEach: variables.pod.containers
        when: children.job.status.faild == 0
        object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${item.nam}"}, data: {any.key: x}}`)
	wanted := map[int]string{
		8: `metadata.nmae; did you mean "name"?`, 14: `ConfigMap has no field dta; did you mean "data"?`,
		15: `Service has no field spec.clusterIp; did you mean "clusterIP"?`, 16: `did you mean "containers"?`,
		17: "the watch apps does not keep spec.replicas", 20: `Job has no field status.succeded; did you mean "succeeded"?`,
		21: `did you mean "parallelism"?`, 24: `did you mean "failed"?`, 25: `containers[*].nam; did you mean "name"?`,
	}
	for problem := range strings.Lines(got) {
		var line int
		_, _ = fmt.Sscanf(problem, "line %d:", &line)
		if want, ok := wanted[line]; !ok || !strings.Contains(problem, want) {
			t.Errorf("unexpected: %s", problem)
		}
		delete(wanted, line)
	}
	if len(wanted) > 0 {
		t.Errorf("not found: %v", wanted)
	}
}

func TestRecipesNameOnlyFieldsThatExist(t *testing.T) {
	t.Parallel()
	for _, crd := range []string{"webapp-crd.yaml", "certificate-crd.yaml"} {
		cluster.Must(t, c.ApplyFiles(t.Context(), "", cluster.Path("examples", "recipes", "objects", crd)))
	}
	for _, kind := range []string{"example.watchwright.dev/v1, kind: WebApp", "cert-manager.io/v1, kind: Certificate"} {
		waitForSchema(t, "apiVersion: "+kind)
	}
	files, err := specfile.List(cluster.Path("examples", "recipes"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no recipes: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		cluster.Must(t, err)
		if got := fieldProblems(t, string(text)); got != "" {
			t.Errorf("%s:\n%s", file, got)
		}
	}
}

func TestWatchesOfOneHandlerMayListTheSameFields(t *testing.T) {
	t.Parallel()
	got := fieldProblems(t, `watches:
- {name: jobs, apiVersion: batch/v1, kind: Job, fields: [status.phase], handlers: [metrics]}
- {name: pods, apiVersion: v1, kind: Pod, fields: [status.phase], handlers: [metrics]}
- {name: apart, apiVersion: batch/v1, kind: Job, fields: [status.phase]}
handlers: [{name: metrics, config: {gauges: [{name: a}]}}]`)
	if !strings.HasPrefix(got, "line 6: watches[2].fields[0]: Job has no field status.phase") || strings.Contains(got, "\n") {
		t.Errorf("got %s", got)
	}
}

func TestPlanFailsOnAMisspeltField(t *testing.T) {
	t.Parallel()
	spec := testengine.SpecFile(t, "watches:\n- name: w\n  apiVersion: apps/v1\n  kind: Deployment\n  when: object.spec.replcas > 1")
	proxy := c.Proxy(t, c.Config)
	plan := []string{"plan", "--kubeconfig", proxy.Kubeconfig, "--spec", spec}
	want := spec + `:7: watches[0].when: Deployment has no field spec.replcas; did you mean "replicas"?`
	stdout, _ := call(t, 1, plan...)
	contains(t, stdout, "TOTAL", want)
	stdout, _ = call(t, 1, append(plan, "-o", "json")...)
	var preview display.Preview
	if err := json.Unmarshal([]byte(stdout), &preview); err != nil || len(preview.Fields.Problems) != 1 || preview.Fields.Problems[0] != want {
		t.Errorf("%v: got %s", err, stdout)
	}

	// Schemas that cannot be read are mentioned, and are not the spec's fault.
	proxy.Inject(cluster.Fault{Match: func(r cluster.Request) bool { return r.Verb == "discovery" && r.Group != "apps" }, Status: http.StatusForbidden})
	stdout, _ = call(t, 0, plan...)
	contains(t, stdout, "the fields of apps/v1 were not checked", "403")
}
