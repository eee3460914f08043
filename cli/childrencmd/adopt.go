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
	renamed  string
	target   command.SpecOnCluster
	output   command.Output
}

// Add is a cli.Option that adds the commands adopt and release.
func Add(root *cobra.Command, registry *engine.Registry) {
	f := adoptFlags{registry: registry}
	cmd := &cobra.Command{
		Use:   "adopt --spec PATH [[NAMESPACE/]PARENT...]",
		Short: "Give children back after a restore, or after their handler was renamed",
		Long: `List the children that name an existing parent with another UID, as all do after a restore from backup.
With --apply, give them to that parent, which will then update and delete them.

With --rename OLD=NEW, list the children of the handler that was named OLD instead, and with --apply give
them to the handler NEW.

Anyone who can write an object can make it appear in this list, so read the list first. Name parents to
leave the others out. The exit status is 1 if a kind could not be searched or a child could not be adopted.`,
		Example: `  watchwright adopt --spec spec.yaml
  watchwright adopt --spec spec.yaml --apply shop/blog
  watchwright adopt --spec spec.yaml --rename copy=copy-secret --apply`,
		PreRunE: f.target.Check,
		RunE:    f.adopt,
	}
	f.target.AddFlags(cmd)
	f.output.AddFlag(cmd)
	cmd.Flags().BoolVar(&f.apply, "apply", false, "adopt the children, and not only list them")
	cmd.Flags().StringVar(&f.renamed, "rename", "", "move the children of a renamed handler, given as `OLD=NEW`")
	root.AddCommand(cmd, releaseCommand())
}

func (f *adoptFlags) adopt(cmd *cobra.Command, parents []string) error {
	spec, config, err := f.target.Open(cmd, f.registry)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("rename") {
		return f.rename(cmd, config, spec, parents)
	}
	search := &search{cmd: cmd}
	found, err := children.FindRestored(cmd.Context(), config, spec, search.warn)
	if err != nil {
		return err
	}
	found = ofParents(cmd, found, parents, func(r children.Restored) engine.Key { return r.Parent })
	rows := []display.Adoption{}
	for _, r := range found {
		rows = append(rows, display.Adoption{Handler: r.Handler, Parent: r.Parent.String(), Child: r.Child.String(), FormerUID: string(r.FormerUID)})
	}
	if err := command.Print(cmd, f.output, rows, display.Adoptions); err != nil {
		return err
	}
	switch {
	case len(found) == 0:
		cmd.PrintErrln("No restored child waits to be adopted. For a handler that was renamed, add --rename OLD=NEW.")
	case !f.apply:
		cmd.PrintErrln("Nothing was changed. Add --apply to give these children to their parents.")
	default:
		var adopted int
		adopted, err = children.AdoptRestored(cmd.Context(), found)
		cmd.PrintErrf("Adopted %d of %d.\n", adopted, len(found))
	}
	return errors.Join(err, search.incomplete)
}

// search prints the warnings of a search of the cluster.
type search struct {
	cmd        *cobra.Command
	incomplete error
}

func (s *search) warn(err error) {
	s.cmd.PrintErrln("warning:", display.Plain(err.Error()))
	s.incomplete = errors.New("the search was incomplete, so there may be more children")
}

// ofParents keeps what belongs to the named parents, or all if none is named.
func ofParents[T any](cmd *cobra.Command, found []T, names []string, parent func(T) engine.Key) []T {
	nameOf := func(item T) string { return cache.NewObjectName(parent(item).Namespace, parent(item).Name).String() }
	for _, name := range names {
		if !slices.ContainsFunc(found, func(item T) bool { return nameOf(item) == name }) {
			cmd.PrintErrf("warning: no child waits for a parent %q; write one with a namespace as NAMESPACE/NAME\n", name)
		}
	}
	return slices.DeleteFunc(found, func(item T) bool { return len(names) > 0 && !slices.Contains(names, nameOf(item)) })
}
