package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// source is a git checkout, and what the image says about it.
type source struct {
	root, version, revision string
	// committed stands in for the time of the build everywhere, so that the bytes depend on the commit alone.
	committed time.Time
}

// The version becomes part of -ldflags, which the go command splits at spaces and quotes.
var validVersion = regexp.MustCompile(`^[\w.+/~-]{1,128}$`)

func readSource(ctx context.Context, root, version string) (source, error) {
	head, err := output(exec.CommandContext(ctx, "git", "-C", root, "log", "-1", "--no-show-signature", "--format=%H %ct"))
	if err != nil {
		return source{}, fmt.Errorf("the image is built from a git checkout: %w", err)
	}
	revision, timestamp, _ := strings.Cut(head, " ")
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil {
		return source{}, fmt.Errorf("reading the time of commit %s: %w", revision, err)
	}
	if version == "" {
		// Without --abbrev, the length of the hash would depend on the size of the clone.
		version, err = output(exec.CommandContext(ctx, "git", "-C", root, "describe", "--tags", "--always", "--dirty", "--abbrev=12"))
		if err != nil {
			return source{}, err
		}
	}
	if !validVersion.MatchString(version) {
		return source{}, fmt.Errorf("the version %q must be at most 128 letters, digits and any of _.+/~-", version)
	}
	return source{root: root, version: version, revision: revision, committed: time.Unix(seconds, 0).UTC()}, nil
}

// parseArchitectures sorts the list, so that its order does not change the image.
func parseArchitectures(list string) ([]string, error) {
	architectures := strings.Fields(strings.ReplaceAll(list, ",", " "))
	slices.Sort(architectures)
	if len(architectures) == 0 || slices.ContainsFunc(architectures, func(a string) bool { return a != "amd64" && a != "arm64" }) {
		return nil, fmt.Errorf("the architectures %q must be amd64, arm64 or both", list)
	}
	return slices.Compact(architectures), nil
}

// buildFlags are those of deploy/Dockerfile. The linker drops DWARF anyway, and not making it is quicker.
func buildFlags(version string) []string {
	return []string{
		"-tags", "kustomize_disable_go_plugin_support", "-trimpath", "-buildvcs=false", "-gcflags", "all=-dwarf=false",
		"-ldflags", "-s -w -X main.stamped=" + version,
	}
}

const mainPackage = "./cmd/watchwright"

// compile returns the static program for Linux on one architecture.
func (s source) compile(ctx context.Context, arch string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "watchwright-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "watchwright")
	cmd := exec.CommandContext(ctx, "go", slices.Concat([]string{"build"}, buildFlags(s.version), []string{"-o", program, mainPackage})...)
	cmd.Dir = s.root
	// These override every setting of the user's that would change the program. An empty value would not
	// override "go env -w".
	toolchain, _, _ := strings.Cut(runtime.Version(), " ")
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0",
		"GOFLAGS=-mod=readonly", "GOEXPERIMENT=,", "GOFIPS140=off", "GOWORK=off", "GOTOOLCHAIN="+toolchain)
	fmt.Fprintf(os.Stderr, "compiling %s for linux/%s\n", s.version, arch)
	if _, err := output(cmd); err != nil {
		return nil, err
	}
	return os.ReadFile(program)
}

// output returns what a command prints, or an error that includes its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}
