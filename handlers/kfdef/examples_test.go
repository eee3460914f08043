package kfdef_test

import (
	"path/filepath"
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestKfDefExample(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.NS = "default"
	dir, err := filepath.Abs("../../examples/kfdef")
	cluster.Must(t, err)
	local := func(file string) string {
		return strings.ReplaceAll(ReadFile(t, filepath.Join(dir, file)), "/srv/manifests", dir+"/repo")
	}
	// The other tests' KfDefs are not this handler's to refuse.
	r.Run(strings.Replace(local("spec.yaml"), "kind: KfDef", "kind: KfDef\n    namespaces: [default]", 1), r.Cluster.Config)

	r.Apply(local("kfdef.yaml"))
	r.Await("KfDef demo.v1", Is("Available", "Applied", "4 objects are applied"))
	r.Await("ConfigMap greeter/greeter", Has("map[audience:world greeting:Good morning logLevel:debug]", "data"))
	r.RestsAcrossRestart()
	r.Patch("Deployment greeter/greeter", "spec: {replicas: 1}")
	r.Await("Deployment greeter/greeter", Has("3", "spec", "replicas"))
	role := r.Await("ClusterRole greeter-reader")
	r.Delete("ClusterRole greeter-reader")
	r.Await("ClusterRole greeter-reader", Replaces(role))
	r.Delete("KfDef demo.v1")
	r.Gone("KfDef demo.v1", "Namespace greeter", "ClusterRole greeter-reader")
}
