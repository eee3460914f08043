// Package childrencmd holds the commands for the handlers that are built on package children.
package childrencmd

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
)

type adoptFlags struct {
	registry *engine.Registry
	apply    bool
	target   command.SpecOnCluster
	output   command.Output
}

// Add is a cli.Option that adds the command adopt.
func Add(root *cobra.Command, registry *engine.Registry) {
	f := adoptFlags{registry: registry}
	cmd := &cobra.Command{
		Use:   "adopt --spec PATH [[NAMESPACE/]PARENT...]",
		Short: "Give restored children back to their parents",
		Long: `List the children that name an existing parent with another UID, as all do after a restore from backup.
With --apply, give them to that parent, which will then update and delete them.

Anyone who can write an object can make it appear in this list, so read the list first. Name parents to
leave the others out. The exit status is 1 if a kind could not be searched or a child could not be adopted.`,
		Example: `  watchwright adopt --spec spec.yaml
  watchwright adopt --spec spec.yaml --apply shop/blog`,
		PreRunE: f.target.Check,
		RunE:    f.adopt,
	}
	f.target.AddFlags(cmd)
	f.output.AddFlag(cmd)
	cmd.Flags().BoolVar(&f.apply, "apply", false, "adopt the children, and not only list them")
	root.AddCommand(cmd)
}

func (f *adoptFlags) adopt(cmd *cobra.Command, parents []string) error {
	spec, config, err := f.target.Open(cmd, f.registry)
	if err != nil {
		return err
	}
	var incomplete error
	found, err := children.FindRestored(cmd.Context(), config, spec, func(err error) {
		cmd.PrintErrln("warning:", display.Plain(err.Error()))
		incomplete = errors.New("the search was incomplete, so there may be more children")
	})
	if err != nil {
		return err
	}
	parentName := func(r children.Restored) string {
		return cache.NewObjectName(r.Parent.Namespace, r.Parent.Name).String()
	}
	for _, name := range parents {
		if !slices.ContainsFunc(found, func(r children.Restored) bool { return parentName(r) == name }) {
			cmd.PrintErrf("warning: no child waits for a parent %q; write one with a namespace as NAMESPACE/NAME\n", name)
		}
	}
	found = slices.DeleteFunc(found, func(r children.Restored) bool { return len(parents) > 0 && !slices.Contains(parents, parentName(r)) })
	rows := []display.Adoption{}
	for _, r := range found {
		rows = append(rows, display.Adoption{Handler: r.Handler, Parent: r.Parent.String(), Child: r.Child.String(), FormerUID: string(r.FormerUID)})
	}
	if err := command.Print(cmd, f.output, rows, display.Adoptions); err != nil {
		return err
	}
	switch {
	case len(found) == 0:
		cmd.PrintErrln("No child waits to be adopted.")
	case !f.apply:
		cmd.PrintErrln("Nothing was changed. Add --apply to give these children to their parents.")
	default:
		var adopted int
		adopted, err = children.AdoptRestored(cmd.Context(), found)
		cmd.PrintErrf("Adopted %d of %d.\n", adopted, len(found))
	}
	return errors.Join(err, incomplete)
}
