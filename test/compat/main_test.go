//go:build compat

// Package compat checks that what was written against the released commit, or stored by it, still works. It builds
// that commit from the git history and compares the two programs. Run it with "make compat".
package compat

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

// releasedCommit is by default the latest release. "make compat" also runs the upgrade tests from each earlier one.
var releasedCommit = flag.String("release", "4e2f6d0", "the `commit` to compare with")

// version is a source tree and the program built from it.
type version struct{ dir, binary string }

var (
	c                 *cluster.Cluster
	released, current version
)

func TestMain(m *testing.M) {
	install := append([]cluster.Manifests{cluster.KueueCRDs}, cluster.Trainer...)
	cluster.Main(m, &c, cluster.Options{Install: install}, func(ctx context.Context, _ *cluster.Cluster) (err error) {
		current.dir = cluster.Path()
		if current.binary, err = cluster.Binary(ctx); err != nil {
			return err
		}
		released, err = buildReleased(ctx)
		return err
	})
}

// buildReleased uses the released Makefile and the caller's Go flags, so both versions share their compiled
// dependencies. The build cache is keyed by path, which is why the folder is always the same.
func buildReleased(ctx context.Context) (version, error) {
	dir := cluster.Path("bin", "released", *releasedCommit)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return version{}, err
	}
	archive := dir + ".tar"
	defer os.Remove(archive)
	if _, err := run(ctx, cluster.Path(), "git", "archive", "--output", archive, *releasedCommit); err != nil {
		return version{}, fmt.Errorf("these tests need the git history (in a shallow clone, run git fetch --unshallow): %w", err)
	}
	if _, err := run(ctx, dir, "tar", "-xf", archive); err != nil {
		return version{}, err
	}
	_, err := run(ctx, dir, "make", "build")
	return version{dir, filepath.Join(dir, "bin", "watchwright")}, err
}

// run returns a command's standard output.
func run(ctx context.Context, dir, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), nil
}

func (v version) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := run(t.Context(), v.dir, program, args...)
	cluster.Must(t, err)
	return out
}

func (v version) read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(v.dir, path))
	cluster.Must(t, err)
	return string(text)
}

// wantKept fails the test for each released entry that the current version has lost or changed.
func wantKept(t *testing.T, what string, before, after map[string]string) {
	t.Helper()
	if len(before) == 0 {
		t.Errorf("found no %s in the released version", what)
	}
	for key, want := range before {
		if got, ok := after[key]; !ok {
			broke(t, fmt.Sprintf("%s %s is gone", what, key))
		} else if got != want {
			broke(t, fmt.Sprintf("%s %s changed from %q to %q", what, key, want, got))
		}
	}
}
