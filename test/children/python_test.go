//go:build interop

package children_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestWithPythonHookExample(t *testing.T) {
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
