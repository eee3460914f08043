// Package testcmd holds the command that runs the tests of specs. It runs each handler that is a [simulation.Handler].
package testcmd

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/simulation"
	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/watchconfig"
)

// Add is a cli.Option that adds test.
func Add(root *cobra.Command, registry *engine.Registry) {
	root.AddCommand(&cobra.Command{
		Use:   "test PATH...",
		Short: "Run the tests of specs, with no cluster",
		Long: `Run the cases in the files named *_test.yaml, with no cluster. A directory is searched with all that is
below it. NAME_test.yaml tests the spec NAME.yaml beside it, unless it names another.

A case gives objects and a time, and says which children, patches, status, deletions, gauges or error
it expects. Each difference is printed with its file and line. The exit status is 1 for that, for a
path with no case, and for a case in which no watch selects an object.`,
		Example: `  watchwright test examples/recipes
  watchwright test webapp_test.yaml`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error { return runPaths(cmd, registry, paths) },
	})
}

func runPaths(cmd *cobra.Command, registry *engine.Registry, paths []string) error {
	var files []string
	var errs []error
	for _, path := range paths {
		found, err := find(path)
		files, errs = append(files, found...), append(errs, err)
	}
	for _, name := range specfile.Unique(files) {
		errs = append(errs, runFile(cmd, registry, name))
	}
	return errors.Join(errs...)
}

// find leaves out hidden directories, such as .git and the kubelet's copies of a ConfigMap.
func find(root string) (files []string, err error) {
	if specfile.IsDir(root) {
		root += string(filepath.Separator) // WalkDir then follows it if it is a link.
	}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		case !entry.IsDir() && specfile.IsTestName(entry.Name()):
			files = append(files, path)
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s has no case: the name of a file of tests ends in %s.yaml", filepath.Clean(root), specfile.TestSuffix)
	}
	return files, err
}

func runFile(cmd *cobra.Command, registry *engine.Registry, name string) error {
	f, err := readFile(name)
	if err != nil {
		return err
	}
	spec, err := command.LoadSpec(cmd, registry, f.specPath())
	if err != nil {
		return fmt.Errorf("%s: its spec cannot be loaded:\n%w", name, err)
	}
	var out strings.Builder
	failed := 0
	for i, c := range f.Cases {
		// A handler may have state, so each case gets its own.
		instances, left, err := buildInstances(registry, spec)
		if err != nil {
			return err
		}
		if i == 0 && len(left) > 0 {
			cmd.PrintErrln(display.Plain(fmt.Sprintf("%s: warning: these handlers need a cluster, and are not run: %s", name, strings.Join(left, ", "))))
		}
		if failures := runCase(cmd.Context(), f, c, spec, instances); len(failures) > 0 {
			failed++
			fmt.Fprintf(&out, "FAIL  %s\n", display.Plain(c.Name.value))
			for _, failure := range failures {
				for line := range strings.SplitSeq(fmt.Sprintf("%s:%d: %s", name, failure.line, failure.message), "\n") {
					fmt.Fprintf(&out, "  %s\n", display.Plain(line))
				}
			}
		}
	}
	if failed == 0 {
		fmt.Fprintf(&out, "%s: passed (cases: %d)\n", display.Plain(name), len(f.Cases))
	}
	if _, err = fmt.Fprint(cmd.OutOrStdout(), out.String()); failed > 0 {
		err = errors.Join(err, fmt.Errorf("%s: %d of %d cases failed", name, failed, len(f.Cases)))
	}
	return err
}

// buildInstances also returns the names of the handlers that cannot be simulated.
func buildInstances(registry *engine.Registry, spec *watchconfig.Spec) (instances []simulation.Instance, left []string, err error) {
	handlers, err := registry.Handlers(spec)
	for _, entry := range spec.Instances() {
		if handler, ok := handlers[entry.Name].(simulation.Handler); ok {
			instances = append(instances, simulation.Instance{Name: entry.Name, Handler: handler})
		} else {
			left = append(left, entry.Name)
		}
	}
	return instances, left, err
}
