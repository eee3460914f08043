package children_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestHookExample(t *testing.T) {
	t.Parallel()
	const dir = "../../examples/hook/"
	if lines := strings.Count(readFile(t, dir+"hook.py"), "\n"); lines >= 40 {
		t.Errorf("hook.py has %d lines, and is meant to be read at a glance", lines)
	}
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Fatalf("%v: install Debian's python3", err)
	}
	server, err := c.StartProcess(t.Context(), cluster.Command{Program: python, Args: []string{dir + "hook.py", "0"}})
	cluster.Must(t, err)
	server.EndWith(t)
	var address string
	cluster.Eventually(t, func() error {
		address = strings.TrimSpace(regexp.MustCompile(`http://127\.0\.0\.1:\d+\n`).FindString(server.Log()))
		return equal("it listens", address != "", true)
	})
	r := &rig{t: t, ns: "default"}
	spec := strings.Replace(readFile(t, dir+"spec.yaml"), "http://127.0.0.1:8000", address, 1)
	r.run(spec, r.leastRights(spec))

	r.apply(readFile(t, dir+"site.yaml"))
	r.await("Site blog", has("2", "status", "published"))
	home := r.await("ConfigMap blog-home", has("Welcome.", "data", "index.txt"))
	r.delete("ConfigMap blog-home")
	r.await("ConfigMap blog-home", replaces(home))
	r.patch("Site blog", "spec: {pages: {about: null}}")
	r.await("Site blog", has("1", "status", "published"))
	r.gone("ConfigMap blog-about")
	r.patch("Site blog", "spec: {pages: null}") // The watch stops with the last child, and reports nothing.
	r.await("Site blog", has("0", "status", "published"))
	r.apply(readFile(t, dir+"site.yaml"))
	r.await("Site blog", has("2", "status", "published"))
	r.delete("Site blog")
	r.gone("ConfigMap blog-home")
}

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
