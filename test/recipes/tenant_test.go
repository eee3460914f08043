package recipes_test

import (
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
)

func TestAParentFillsOnlyANamespaceThatItHasMade(t *testing.T) {
	const spec = `
watches: [{name: tenants, apiVersion: v1, kind: ConfigMap, labelSelector: tenant, handlers: [NS]}]
handlers:
  - name: NS
    type: template
    config:
      children:
        home: {object: {apiVersion: v1, kind: Namespace, metadata: {name: "${object.data.home}"}}}
        robot: {object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: robot, namespace: "${children.home.metadata.name}"}}}
`
	r := NewScenario(t)
	r.Run(spec, r.LeastRights(spec))
	tenant := func(name, home string) {
		r.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", labels: {tenant: a}}, data: {home: " + home + "}}")
	}
	tenant("first", "NS-home")
	robot := r.Await("ServiceAccount " + r.NS + "-home/robot")
	tenant("second", "NS-home")
	tenant("third", "default")
	r.Warned("second", "TemplateFailed", "made for this object")
	r.Warned("third", "TemplateFailed", "made for this object")
	r.Gone("ServiceAccount default/robot")
	r.Untouched(robot)
	r.Delete("ConfigMap second")
	r.Delete("ConfigMap first")
	r.Gone("ServiceAccount "+r.NS+"-home/robot", "Namespace "+r.NS+"-home", "ConfigMap first")
}
