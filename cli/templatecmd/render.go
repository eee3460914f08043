// Package templatecmd holds the command that belongs to the template handler.
package templatecmd

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/cli/internal/manifest"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/watchconfig"
)

// handlerType is the name under which the handler must be registered.
const handlerType = "template"

const (
	usage = "render --spec FILE [OBJECTS_FILE...]"
	long  = `Show what the spec's template handlers would do. With files, print the objects that they would make
of the objects in those; "-" is standard input. With no file, compare with the cluster and list what
they would create, change, prune, patch and delete. Nothing is written, and the values of Secrets are
hidden. The exit status is 1 if something could not be worked out.`
	example = `  watchwright render --spec webapp.yaml shop.yaml
  watchwright render --spec delete-finished.yaml`
)

type renderFlags struct {
	registry *engine.Registry
	cluster  command.Cluster
	output   string
	// other is the command's other use, if it has one.
	other *cobra.Command
}

// Add is a cli.Option that adds render for templates. Give it after trainercmd.Add, whose render it extends.
func Add(root *cobra.Command, registry *engine.Registry) {
	f := &renderFlags{registry: registry, output: "text"}
	cmd, _, err := root.Find([]string{"render"})
	if err != nil || cmd == root {
		cmd = &cobra.Command{Short: "Show what a spec's templates would do", Long: long, Example: example}
		command.AddSpecFlag(cmd, new([]string))
		root.AddCommand(cmd)
	} else {
		f.other = &cobra.Command{Args: cmd.Args, RunE: cmd.RunE}
		cmd.Short = "Show what a spec's templates would do, or what a TrainJob would produce"
		cmd.Long, cmd.Example = long+"\n\n"+cmd.Use+"\n"+cmd.Long, example+"\n\n"+cmd.Example
	}
	// Which arguments are right depends on --spec, which may come from the environment. That is read after Args.
	cmd.Use, cmd.Args, cmd.PreRunE, cmd.RunE = usage, cobra.ArbitraryArgs, f.check, f.render
	f.cluster.AddFlags(cmd)
	command.AddChoice(cmd, &f.output, "output", "o", "output `format` for templates", "text", "json")
}

func (f *renderFlags) check(cmd *cobra.Command, files []string) error {
	if f.isOtherUse(cmd, files) {
		if len(files) == 0 {
			return errors.New("render needs --spec with a template handler, or TRAINJOB_FILE and RUNTIME_FILE")
		}
		return f.other.Args(cmd, files)
	}
	return f.cluster.Check()
}

// isOtherUse reports whether the command is to render a TrainJob. It is unless the specs have a template, and then only if they
// have a trainjob handler too, and are given a TrainJob and a runtime.
func (f *renderFlags) isOtherUse(cmd *cobra.Command, files []string) bool {
	if f.other == nil {
		return false
	}
	var types []string
	paths, _ := cmd.Flags().GetStringArray("spec")
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return path == "" }) {
		found, err := specfile.List(path)
		if err != nil || len(found) == 0 {
			return false // Loading the specs reports it.
		}
		for _, file := range found {
			spec, err := watchconfig.Load(file)
			if err != nil {
				return false
			}
			for _, h := range spec.Instances() {
				types = append(types, h.Type)
			}
		}
	}
	if !slices.Contains(types, handlerType) {
		return true
	}
	if len(files) != 2 || slices.Contains(files, "-") || !slices.Contains(types, "trainjob") {
		return false
	}
	objects, err := readObjects(cmd, files)
	return err == nil && len(objects) == 2 && objects[0].GetKind() == "TrainJob" &&
		slices.Contains([]string{"TrainingRuntime", "ClusterTrainingRuntime"}, objects[1].GetKind())
}

func (f *renderFlags) render(cmd *cobra.Command, files []string) error {
	if f.isOtherUse(cmd, files) {
		return f.other.RunE(cmd, files)
	}
	paths, _ := cmd.Flags().GetStringArray("spec")
	spec, err := command.LoadSpec(cmd, f.registry, paths...)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(spec.Instances(), func(h watchconfig.Handler) bool { return h.Type == handlerType }) {
		return errors.New("the spec has no template handler")
	}
	changes, err := f.changes(cmd, spec, files)
	switch {
	case err != nil:
		return err
	case f.output == "json":
		err = display.JSON(cmd.OutOrStdout(), changes)
	case len(files) > 0:
		err = printObjects(cmd, changes)
	default:
		err = printDiff(cmd.OutOrStdout(), changes)
	}
	if err == nil && slices.ContainsFunc(changes, func(c template.Change) bool { return c.Action == template.Fail }) {
		err = errors.New("some of the templates could not be worked out")
	}
	return err
}

func (f *renderFlags) changes(cmd *cobra.Command, spec *watchconfig.Spec, files []string) ([]template.Change, error) {
	if len(files) == 0 {
		config, _, err := f.cluster.Connect(cmd)
		if err != nil {
			return nil, err
		}
		return template.Diff(cmd.Context(), spec, handlerType, config)
	}
	objects, err := readObjects(cmd, files)
	if err != nil {
		return nil, err
	}
	return template.Render(cmd.Context(), spec, handlerType, objects, func(kind schema.GroupVersionKind) bool {
		resource, _ := builtin.Guess(kind)
		return resource.Namespaced
	})
}

func readObjects(cmd *cobra.Command, files []string) (objects []*unstructured.Unstructured, err error) {
	var add func(document any) error
	add = func(document any) error {
		fields, _ := document.(map[string]any)
		obj := &unstructured.Unstructured{Object: fields}
		if items, isList := fields["items"].([]any); isList && obj.GetName() == "" {
			for i, item := range items {
				if err := add(item); err != nil {
					return fmt.Errorf("items[%d]: %w", i, err)
				}
			}
			return nil
		}
		if obj.GroupVersionKind().Version == "" || obj.GetKind() == "" || obj.GetName() == "" {
			return errors.New("it needs an apiVersion, a kind and a metadata.name")
		}
		for _, key := range []string{"labels", "annotations"} {
			// A selector would otherwise see none of them.
			if _, _, err := unstructured.NestedNullCoercingStringMap(fields, "metadata", key); err != nil {
				return fmt.Errorf("each of its %s must be a string; quote true, false and numbers", key)
			}
		}
		objects = append(objects, obj)
		return nil
	}
	decode := func(data []byte) error {
		var document any
		if err := json.Unmarshal(data, &document); err != nil {
			return err
		}
		return add(document)
	}
	for i := 0; err == nil && i < len(files); i++ {
		if files[i] == "-" {
			err = manifest.Read("standard input", cmd.InOrStdin(), decode)
		} else {
			err = manifest.ReadFile(files[i], decode)
		}
	}
	return objects, err
}
