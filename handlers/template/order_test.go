package template_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

// ready checks the Ready condition's status and reason, a part of its message, and that it is for the present generation.
func ready(want, part string) Check {
	return func(obj *unstructured.Unstructured) error {
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		for _, item := range conditions {
			c := item.(map[string]any)
			if c["type"] == "Ready" && fmt.Sprint(c["status"], " ", c["reason"]) == want && strings.Contains(fmt.Sprint(c["message"]), part) &&
				c["observedGeneration"] == obj.GetGeneration() {
				return UpToDate(obj)
			}
		}
		return fmt.Errorf("generation %d has the conditions %v, want Ready %s with %q", obj.GetGeneration(), conditions, want, part)
	}
}

func deploymentRunning(name, image string) string {
	return "{apiVersion: apps/v1, kind: Deployment, metadata: {name: " + name + "}, spec: {selector: {matchLabels: {app: a}}, " +
		"template: {metadata: {labels: {app: a}, annotations: {image: '" + image + "'}}, spec: {containers: [{name: a, image: '" + image + "'}]}}}}"
}

func runs(image string) Check {
	return Has(image, "spec", "template", "metadata", "annotations", "image")
}

func TestADependentWaitsForTheNewVersion(t *testing.T) {
	t.Parallel()
	for name, readyWhen := range map[string]string{"a rule of its own": "self.status.availableReplicas > 0", "kstatus": "ready(self)"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startTemplate(t, `
readyCondition: Ready
children:
  canary: {readyWhen: `+readyWhen+`, object: `+deploymentRunning("canary", "${object.spec.image}")+`}
  main: {dependsOn: [canary], object: `+deploymentRunning("main", "${object.spec.image}")+`}`)
			report := func(name string, generation, pods int) {
				r.SetStatus("Deployment "+name, fmt.Sprintf(`{observedGeneration: %d, replicas: %d, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1,
  conditions: [{type: Available, status: "True"}, {type: Progressing, status: "True", reason: NewReplicaSetAvailable}]}`, generation, pods))
			}
			r.Apply(thingWith("a", "{image: one}"))
			r.Await("Deployment canary")
			report("canary", 1, 1)
			r.Await("Thing a", ready("False ChildNotReady", "children.main: Deployment.apps "+r.NS+"/main is not ready yet: Replicas: 0/1"))
			report("main", 1, 1)
			r.Await("Thing a", ready("True Reconciled", ""))
			main := r.Await("Deployment main")

			r.Patch("Thing a", "spec: {image: two}")
			canary := r.Await("Deployment canary", runs("two"))
			r.Await("Thing a", ready("False ChildNotReady", "canary has not rolled out its latest spec yet"))
			report("canary", int(canary.GetGeneration()), 2) // The Pod that is available is still the old one.
			r.RestsAcrossRestart()
			r.Untouched(main)
			report("canary", int(canary.GetGeneration()), 1)
			r.Await("Deployment main", runs("two"))
		})
	}
}

func TestAChildOutlivesWhatDependsOnIt(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
variables: {network: children.network.metadata.name}
children:
  network: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: network}}}
  database: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: database}, data: {network: "${variables.network}"}}}
  unrelated: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: unrelated}}}`)
	r.Apply(thingWith("a", "{}"))
	r.Await("ConfigMap database")
	r.Patch("ConfigMap database", "metadata: {finalizers: [test/slow]}")
	r.Delete("Thing a")
	r.Gone("ConfigMap unrelated")
	r.RestsAcrossRestart()
	r.Alive("ConfigMap network")
	r.Await("Thing a")
	r.Patch("ConfigMap database", "metadata: {finalizers: null}")
	r.Gone("ConfigMap database", "ConfigMap network", "Thing a")
}

func TestARenamedChildStaysUntilItsDependentsHaveMoved(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children:
  settings: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.spec.name}"}}}
  user: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: user}, data: {"${object.spec.key}": "${children.settings.metadata.name}"}}}`)
	r.Apply(thingWith("a", "{name: one, key: k}"))
	r.Await("ConfigMap user")
	r.Patch("Thing a", "spec: {name: two, key: 'not a key'}")
	r.Warned("a", "SyncFailed", "is invalid")
	r.Alive("ConfigMap one", "ConfigMap two")
	r.Patch("Thing a", "spec: {key: k}")
	r.Gone("ConfigMap one")
}

func TestReadyOnAKindWithNoStatusSubresource(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	spec := strings.Replace(templateSpec("\nreadyCondition: Ready"+copies), "kind: Thing", "kind: Bare", 1)
	r.Run(spec, r.LeastRights(spec))
	r.Apply(ConfigMap("a", "taken"))
	r.Apply(Parent("Bare", "a", "{wanted: true}"))
	r.Await("Bare a", ready("False SyncFailed", "was not made for this parent"))
	r.Patch("Bare a", "spec: {wanted: false}")
	r.Await("Bare a", ready("True Reconciled", ""))
	r.RestsAcrossRestart()
}

func TestARecreateChildIsReplacedWhateverCodeRefusesTheChange(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
children: {c: {updateStrategy: Recreate, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {k: "${object.spec.k}"}}}}`)
	r.Apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: NS}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]},
  validations: [{expression: "(oldObject == null || object.data == oldObject.data) && object.data.k != 'never'", reason: Forbidden}]}}`)
	r.Apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: NS}, spec: {
  policyName: NS, validationActions: [Deny], matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}}}}`)
	attempt := 0
	cluster.Eventually(t, func() error {
		attempt++
		_, err := r.Cluster.Apply(t.Context(), r.NS, "---\n"+ConfigMap(fmt.Sprint("probe-", attempt), "never"))
		return Equal("the policy is in force", err != nil, true)
	})
	r.Apply(thingWith("a", "{k: one}"))
	first := r.Await("ConfigMap c")
	r.Patch("Thing a", "spec: {k: two}")
	second := r.Await("ConfigMap c", Replaces(first), Has("two", "data", "k"))
	r.Patch("Thing a", "spec: {k: never}")
	r.Warned("a", "SyncFailed", "its replacement is refused")
	r.Untouched(second)
}
