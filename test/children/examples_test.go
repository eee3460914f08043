package children_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestKfDefExample(t *testing.T) {
	t.Parallel()
	dir, err := filepath.Abs("../../examples/kfdef")
	cluster.Must(t, err)
	local := func(file string) string {
		return strings.ReplaceAll(readFile(t, filepath.Join(dir, file)), "/srv/manifests", dir+"/repo")
	}
	r := &rig{t: t, ns: "default"}
	// The other tests' KfDefs are not this handler's to refuse.
	r.run(strings.Replace(local("spec.yaml"), "kind: KfDef", "kind: KfDef\n    namespaces: [default]", 1), c.Config)

	r.apply(local("kfdef.yaml"))
	r.await("KfDef demo.v1", is("Available", "Applied", "4 objects are applied"))
	r.await("ConfigMap greeter/greeter", has("map[audience:world greeting:Good morning logLevel:debug]", "data"))
	r.restsAcrossRestart()
	r.patch("Deployment greeter/greeter", "spec: {replicas: 1}")
	r.await("Deployment greeter/greeter", has("3", "spec", "replicas"))
	role := r.await("ClusterRole greeter-reader")
	r.delete("ClusterRole greeter-reader")
	r.await("ClusterRole greeter-reader", replaces(role))
	r.delete("KfDef demo.v1")
	r.gone("KfDef demo.v1", "Namespace greeter", "ClusterRole greeter-reader")
}
