package childrencmd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/watchconfig"
)

type releaseFlags struct {
	apply, prune bool
	cluster      command.Cluster
	output       command.Output
}

func releaseCommand() *cobra.Command {
	var f releaseFlags
	cmd := &cobra.Command{
		Use:   "release HANDLER [[NAMESPACE/]PARENT...]",
		Short: "Let go of a removed handler's children and finalizers",
		Long: `List the parents that still have the inventory or the finalizer of a handler, and their children.
With --apply, remove those from the parents, and the marks from the children, which then stay for good.
With --prune too, delete the children, except those that hold data or have the keep annotation.

Remove the handler from the spec first. Name parents to leave the others out. The exit status is 1 if
a kind could not be searched or a parent could not be released.`,
		Example: `  watchwright release copy-secret
  watchwright release copy-secret --prune --apply`,
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("release needs the name that the handler had in the spec")
			}
			return f.cluster.Check(cmd, args)
		},
		RunE: f.release,
	}
	f.cluster.AddFlags(cmd)
	f.output.AddFlag(cmd)
	cmd.Flags().BoolVar(&f.apply, "apply", false, "make the changes, and not only list them")
	cmd.Flags().BoolVar(&f.prune, "prune", false, "delete the children in place of releasing them")
	return cmd
}

func (f *releaseFlags) release(cmd *cobra.Command, args []string) error {
	config, namespace, err := f.cluster.Connect(cmd)
	if err != nil {
		return err
	}
	return handover{
		handler: args[0], parents: args[1:], apply: f.apply, output: f.output,
		// A user who has only Roles can search at least the kubeconfig's namespace.
		spec: &watchconfig.Spec{Watches: []watchconfig.Watch{{Namespaces: []string{namespace}}}},
		action: func(child children.LeftoverChild) string {
			if f.prune && !child.Stays {
				return "delete"
			}
			return "release"
		},
		do: func(l children.Leftover) error { return l.Release(cmd.Context(), f.prune) },
	}.run(cmd, config)
}

// rename moves a handler's parents and children to its new name, which is given as OLD=NEW.
func (f *adoptFlags) rename(cmd *cobra.Command, config *rest.Config, spec *watchconfig.Spec, parents []string) error {
	from, to, _ := strings.Cut(f.renamed, "=")
	// The marks of a spec with a service account hold longer names than the spec does, and either can be given as the new one.
	instances := spec.Instances()
	successor := slices.IndexFunc(instances, func(h watchconfig.Handler) bool { return h.Name == to || h.StoredName() == to })
	switch {
	case from == "" || to == "":
		return fmt.Errorf("--rename takes the handler's old and new names, as in copy=copy-secret, not %q", f.renamed)
	case slices.ContainsFunc(instances, func(h watchconfig.Handler) bool { return h.StoredName() == from }):
		return fmt.Errorf("the spec still has a handler named %q", from)
	case successor < 0:
		return fmt.Errorf("the spec has no handler named %q", to)
	}
	to = instances[successor].StoredName()
	return handover{
		handler: from, successor: to, spec: spec, parents: parents, apply: f.apply, output: f.output,
		action: func(children.LeftoverChild) string { return "move to " + to },
		do:     func(l children.Leftover) error { return l.Rename(cmd.Context(), to) },
	}.run(cmd, config)
}

// handover lists what a handler that no longer runs has left behind, and deals with each of its parents.
type handover struct {
	handler, successor string
	spec               *watchconfig.Spec
	parents            []string
	apply              bool
	output             command.Output
	action             func(children.LeftoverChild) string
	do                 func(children.Leftover) error
}

func (h handover) run(cmd *cobra.Command, config *rest.Config) error {
	search := &search{cmd: cmd}
	found, err := children.FindLeftovers(cmd.Context(), config, h.handler, h.spec, h.successor, search.warn)
	if err != nil {
		return err
	}
	found = ofParents(cmd, found, h.parents, func(l children.Leftover) engine.Key { return l.Parent })
	rows := []display.Leftover{}
	for _, l := range found {
		if len(l.Children) == 0 {
			rows = append(rows, display.Leftover{Parent: l.Parent.String()})
		}
		for _, child := range l.Children {
			rows = append(rows, display.Leftover{Parent: l.Parent.String(), Child: child.String(), Action: h.action(child)})
		}
	}
	if err := command.Print(cmd, h.output, rows, display.Leftovers); err != nil {
		return err
	}
	var errs []error
	switch {
	case len(found) == 0:
		cmd.PrintErrf("No object has the inventory or the finalizer of a handler named %q.\n", h.handler)
	case !h.apply:
		cmd.PrintErrln("Nothing was changed. Add --apply to do this.")
	default:
		for _, l := range found {
			if err := h.do(l); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", l.Parent, err))
			}
		}
		cmd.PrintErrf("Done for %d of %d parents.\n", len(found)-len(errs), len(found))
	}
	return errors.Join(append(errs, search.incomplete)...)
}
