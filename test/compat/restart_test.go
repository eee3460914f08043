//go:build compat

package compat

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

// The released recipe is a template, and the current one uses the restart handler.
func TestRestartRecipeTakesOverItsDigest(t *testing.T) {
	const recipe = "examples/recipes/restart-on-change.yaml"
	in := newInstallation(t)
	settings := func(name, level string) {
		in.apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {level: %s}}", name, level))
	}
	in.apply("{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {token: a}}")
	for _, name := range []string{"same", "changed"} {
		settings(name, "info")
		in.apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, labels: {restart-on-change: "true"}},
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},
    spec: {volumes: [{name: v, secret: {secretName: token}}], containers: [{name: a, image: a, envFrom: [{configMapRef: {name: %[1]s}}]}]}}}}`, name))
	}
	in.install(released.read(t, recipe))
	in.waitFor("apps/v1", "Deployment", in.namespace, "restart-on-change/digest", true)
	in.waitAtRest()
	cluster.Must(t, in.process.Stop())
	settings("changed", "debug")

	c.Watchwright(t, cluster.WatchwrightOptions{Binary: current.binary, Spec: cluster.Path(recipe)})
	in.waitFor("apps/v1", "Deployment", in.namespace, "restart-on-change/digest", false)
	in.waitFor("apps/v1", "Deployment", in.namespace, "restarted-at", true)
	cluster.Consistently(t, 2*time.Second, func() error {
		var restarted []string
		for _, d := range in.waitFor("apps/v1", "Deployment", in.namespace, "restarted-at", true) {
			if _, found, _ := unstructured.NestedMap(d.Object, "spec", "template", "metadata", "annotations"); found {
				restarted = append(restarted, d.GetName())
			}
		}
		if !slices.Equal(restarted, []string{"changed"}) {
			return fmt.Errorf("it restarted %v", restarted)
		}
		return nil
	})
}
