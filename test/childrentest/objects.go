package childrentest

import (
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

// Parent is a Thing, Bare, Global or Strict.
func Parent(kind, name, spec string) string {
	return "{apiVersion: children.test/v1, kind: " + kind + ", metadata: {name: " + name + ", labels: {managed: 'yes'}}, spec: " + spec + "}"
}

// ConfigMap takes "name" or "namespace/name", which more fields of metadata may follow.
func ConfigMap(name, value string) string {
	metadata := "name: " + name
	if namespace, rest, ok := strings.Cut(name, "/"); ok && !strings.Contains(namespace, ",") {
		metadata = "name: " + rest + ", namespace: " + namespace
	}
	return "{apiVersion: v1, kind: ConfigMap, metadata: {" + metadata + "}, data: {k: '" + value + "'}}"
}

// Objects that many tests use.
const (
	ClusterRole = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}}"
	Widget      = "{apiVersion: NS.test/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}"
	WidgetCRD   = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.NS.test},
  spec: {group: NS.test, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [
    {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
	// Deployment has fields that the server defaults, rewrites and drops.
	Deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: app, creationTimestamp: null}, status: {},
  spec: {replicas: 2, paused: false, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}},
    spec: {volumes: [], containers: [{name: a, image: a, ports: [{containerPort: 80}], resources: {requests: {cpu: 0.5}}}]}}}}`
	Secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: hunter2}}"
)

// Namespace takes a name, which more fields of metadata may follow.
func Namespace(name string) string {
	return "{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}"
}

// ToJSON converts YAML.
func ToJSON(text string) []byte {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(fmt.Errorf("%s: %w", text, err))
	}
	return data
}

// ReadFile returns a file's text.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	cluster.Must(t, err)
	return string(data)
}

// ControlledBy returns the field of metadata that makes a Thing an object's controller.
func ControlledBy(thing metav1.Object) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: children.test/v1, kind: Thing, name: %s, controller: true, uid: %s}]", thing.GetName(), thing.GetUID())
}

// PodRunning is a Pod with one container.
func PodRunning(name, image string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: " + name + "}, spec: {containers: [{name: a, image: " + image + "}]}}"
}
