package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/cli/internal/rbac"
	"github.com/watchwright/watchwright/engine"
)

type planFlags struct {
	registry *engine.Registry
	as       string
	target   command.SpecOnCluster
	output   command.Output
}

func planCommand(registry *engine.Registry) *cobra.Command {
	f := planFlags{registry: registry}
	cmd := &cobra.Command{
		Use:   "plan --spec PATH",
		Short: "Show what a spec would cost on a cluster, changing nothing",
		Long: `Show the objects and bytes that each watch would cache, next to those of the whole kind. The
inputs and children of handlers are counted too. Also show what backfill would label, and which kinds
and permissions are missing. Check the fields that expressions read against the cluster's schemas, and
against what each watch keeps.

It reads every object of each watched kind once, in small pages, and changes nothing.
The exit status is 1 if a field or a required permission is missing, or a watch that is not optional has
a problem. A permission that only one feature needs is reported with that feature.`,
		Example: `  watchwright plan --spec spec.yaml

  # With the permissions of the deployed process, for a script
  watchwright plan --spec spec.yaml --as system:serviceaccount:watchwright-system:watchwright -o json`,
		Args:    command.Args(),
		PreRunE: f.target.Check,
		RunE:    f.plan,
	}
	f.target.AddFlags(cmd)
	f.output.AddFlag(cmd)
	cmd.Flags().StringVar(&f.as, "as", "", "`user` to impersonate (default: the spec's service account, if it has one)")
	return cmd
}

func (f *planFlags) plan(cmd *cobra.Command, _ []string) error {
	spec, config, err := f.target.Open(cmd, f.registry)
	if err != nil {
		return err
	}
	if f.as, err = command.Identity(spec, f.as); err != nil {
		return err
	} else if f.as != "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: f.as}
	}
	var preview display.Preview
	permissions, err := f.registry.Permissions(spec, engine.WebhookOptions{})
	if err != nil {
		return err
	}
	if preview.MissingPermissions, preview.LostFeatures, err = rbac.Check(cmd.Context(), config, permissions, spec.CRDs()...); err != nil {
		return err
	}
	if preview.Fields, err = f.registry.CheckFields(cmd.Context(), config, spec); err != nil {
		return err
	}
	progress, erase := display.Progress(cmd.ErrOrStderr())
	preview.Watches, err = engine.Plan(cmd.Context(), config, spec, progress)
	var started []engine.WatchPlan
	if err == nil {
		started, err = f.registry.PlanHandlers(cmd.Context(), config, spec, progress)
	}
	erase()
	if err != nil {
		return err
	}
	preview.Watches = append(preview.Watches, started...)
	if err := command.Print(cmd, f.output, preview, display.Plan); err != nil {
		return err
	}
	blocked := len(preview.MissingPermissions) > 0 || len(preview.Fields.Problems) > 0
	for i, w := range spec.Watches {
		blocked = blocked || len(preview.Watches[i].Problems) > 0 && !w.Optional
	}
	if blocked {
		return errors.New("the spec would not run as written")
	}
	return nil
}
