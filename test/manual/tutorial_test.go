// Package manual_test follows the tutorial against a real API server, and checks the manual's links.
package manual_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

var codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// A yaml block is the spec, a diff block edits it, and a console block has commands with what they print.
func TestTutorial(t *testing.T) {
	r := newReader(t)
	for _, block := range codeBlock.FindAllStringSubmatch(read(t, cluster.Path("docs", "tutorial.md")), -1) {
		switch language, text := block[1], block[2]; language {
		case "yaml":
			cluster.Must(t, cluster.ReplaceFile(r.spec, []byte(text)))
		case "diff":
			r.edit(text)
		case "console":
			for _, step := range strings.Split("\n"+text, "\n$ ")[1:] {
				command, output, _ := strings.Cut(step, "\n")
				r.enter(command, strings.TrimSpace(output))
			}
		default:
			t.Fatalf("cannot follow a block in %q:\n%s", language, text)
		}
	}
	if r.run == nil || !r.run.Exited() {
		t.Error("the tutorial does not both start and stop the controller")
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	cluster.Must(t, err)
	return string(text)
}

// reader is someone who follows the tutorial in a folder, with a cluster of their own.
type reader struct {
	t           *testing.T
	cluster     *cluster.Cluster
	spec, debug string
	env         []string
	run         *cluster.Process
}

func newReader(t *testing.T) *reader {
	t.Helper()
	c, err := cluster.Start(t.Context(), cluster.Options{})
	cluster.Must(t, err)
	t.Cleanup(c.Stop)
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	kubectl, err := cluster.Program(t.Context(), "kubectl")
	cluster.Must(t, err)
	debug, err := cluster.FreeAddress()
	cluster.Must(t, err)
	dir := t.TempDir()
	cluster.Must(t, os.Symlink(binary, filepath.Join(dir, "watchwright")))
	cluster.Must(t, os.Symlink(kubectl, filepath.Join(dir, "kubectl")))
	return &reader{t: t, cluster: c, spec: filepath.Join(dir, "spec.yaml"), debug: debug, env: []string{
		"PATH=" + dir + string(os.PathListSeparator) + os.Getenv("PATH"), "HOME=" + dir, "KUBECONFIG=" + c.Kubeconfig,
		// By default these two listen on every interface.
		"WATCHWRIGHT_METRICS_BIND_ADDRESS=0", "WATCHWRIGHT_HEALTH_PROBE_BIND_ADDRESS=0", "WATCHWRIGHT_ADDRESS=" + debug,
	}}
}

func (r *reader) edit(diff string) {
	r.t.Helper()
	var before, after string
	for line := range strings.Lines(diff) {
		if line[0] != '+' {
			before += line[1:]
		}
		if line[0] != '-' {
			after += line[1:]
		}
	}
	spec := read(r.t, r.spec)
	if strings.Count(spec, before) != 1 {
		r.t.Fatalf("the spec does not have this exactly once:\n%s", before)
	}
	cluster.Must(r.t, cluster.ReplaceFile(r.spec, []byte(strings.Replace(spec, before, after, 1))))
}

// enter repeats a command until it succeeds and, if the tutorial shows its output, prints that.
func (r *reader) enter(command, want string) {
	r.t.Helper()
	script := fmt.Sprintf("cd %q && exec %s", filepath.Dir(r.spec), strings.ReplaceAll(command, "127.0.0.1:8082", r.debug))
	if strings.HasPrefix(command, "watchwright run ") {
		var err error
		r.run, err = r.cluster.StartProcess(r.t.Context(), cluster.Command{Program: "sh", Args: []string{"-c", script}, Env: r.env})
		cluster.Must(r.t, err)
		return
	}
	if strings.HasPrefix(command, "watchwright release ") {
		cluster.Must(r.t, r.run.Stop())
	}
	cluster.Eventually(r.t, func() error {
		cmd := exec.CommandContext(r.t.Context(), "sh", "-c", script)
		cmd.Env = r.env
		out, err := cmd.CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w\n%s", command, err, out)
		}
		if got := strings.TrimSpace(string(out)); want != "" && got != want {
			return fmt.Errorf("%s printed:\n%s\nand the tutorial shows:\n%s", command, got, want)
		}
		r.t.Logf("$ %s\n%s", command, out)
		return nil
	})
}
