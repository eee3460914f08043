//go:build interop

package hook_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestWithPythonHookExample(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.NS = "default"
	const dir = "../../examples/hook/"
	if lines := strings.Count(ReadFile(t, dir+"hook.py"), "\n"); lines >= 40 {
		t.Errorf("hook.py has %d lines, and is meant to be read at a glance", lines)
	}
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Fatalf("%v: install Debian's python3", err)
	}
	server, err := r.Cluster.StartProcess(t.Context(), cluster.Command{Program: python, Args: []string{dir + "hook.py", "0"}})
	cluster.Must(t, err)
	server.EndWith(t)
	var address string
	cluster.Eventually(t, func() error {
		address = strings.TrimSpace(regexp.MustCompile(`http://127\.0\.0\.1:\d+\n`).FindString(server.Log()))
		return Equal("it listens", address != "", true)
	})
	spec := strings.Replace(ReadFile(t, dir+"spec.yaml"), "http://127.0.0.1:8000", address, 1)
	r.Run(spec, r.LeastRights(spec))

	r.Apply(ReadFile(t, dir+"site.yaml"))
	r.Await("Site blog", Has("2", "status", "published"))
	home := r.Await("ConfigMap blog-home", Has("Welcome.", "data", "index.txt"))
	r.Delete("ConfigMap blog-home")
	r.Await("ConfigMap blog-home", Replaces(home))
	r.Patch("Site blog", "spec: {pages: {about: null}}")
	r.Await("Site blog", Has("1", "status", "published"))
	r.Gone("ConfigMap blog-about")
	r.Patch("Site blog", "spec: {pages: null}") // The watch stops with the last child, and reports nothing.
	r.Await("Site blog", Has("0", "status", "published"))
	r.Apply(ReadFile(t, dir+"site.yaml"))
	r.Await("Site blog", Has("2", "status", "published"))
	r.Delete("Site blog")
	r.Gone("ConfigMap blog-home")
}
