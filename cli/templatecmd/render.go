// Package templatecmd holds the command that belongs to the template handler.
package templatecmd

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/cli/internal/manifest"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/watchconfig"
)

// handlerType is the name under which the handler must be registered.
const handlerType = "template"

// otherTypes are the handlers whose held deletions render can list, although it cannot work out what they want.
var otherTypes = []string{"hook", "kfdef"}

type renderFlags struct {
	registry *engine.Registry
	specs    []string
	cluster  command.Cluster
	output   string
}

// Add is a cli.Option that adds render.
func Add(root *cobra.Command, registry *engine.Registry) {
	f := &renderFlags{registry: registry, output: "text"}
	cmd := &cobra.Command{
		Use:   "render --spec FILE [OBJECTS_FILE...]",
		Short: "Show what a spec's templates would do",
		Long: `Show what the spec's template handlers would do. With files, print the objects that they would make
of the objects in those; "-" is standard input. With no file, compare with the cluster and list what
they would create, change, prune, patch and delete, and what any handler holds until its entry has the
confirm line that is printed. Nothing is written, and the values of Secrets are hidden.
The exit status is 1 if something could not be worked out.`,
		Example: `  watchwright render --spec webapp.yaml shop.yaml
  watchwright render --spec delete-finished.yaml`,
		PreRunE: f.cluster.Check,
		RunE:    f.render,
	}
	command.AddSpecFlag(cmd, &f.specs)
	f.cluster.AddFlags(cmd)
	command.AddChoice(cmd, &f.output, "output", "o", "output `format`", "text", "json")
	root.AddCommand(cmd)
}

func (f *renderFlags) render(cmd *cobra.Command, files []string) error {
	spec, err := command.LoadSpec(cmd, f.registry, f.specs...)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(spec.Instances(), func(h watchconfig.Handler) bool {
		return h.Type == handlerType || len(files) == 0 && slices.Contains(otherTypes, h.Type)
	}) {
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
		return template.Diff(cmd.Context(), spec, handlerType, config, otherTypes...)
	}
	objects, err := readObjects(cmd, files)
	if err != nil {
		return nil, err
	}
	return template.Render(cmd.Context(), spec, handlerType, objects, builtin.Namespaced)
}

func readObjects(cmd *cobra.Command, files []string) (objects manifest.Objects, err error) {
	for i := 0; err == nil && i < len(files); i++ {
		if files[i] == "-" {
			err = manifest.Read("standard input", cmd.InOrStdin(), objects.Add)
		} else {
			err = manifest.ReadFile(files[i], objects.Add)
		}
	}
	return objects, err
}
