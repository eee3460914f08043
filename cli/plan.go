package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/client-go/discovery"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/cli/internal/rbac"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

type planFlags struct {
	spec, as string
	cluster  clusterFlags
	output   outputFlag
}

func planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan --spec FILE",
		Short: "Show what a spec would cost on a cluster, changing nothing",
		Long: `Show the objects and bytes that each watch would hold, beside those of a cache of the whole kind;
what backfill would label; and which kinds and permissions are missing.

It reads every object of each watched kind once, in small pages, and changes nothing.
The exit status is 1 if a permission is missing, or a watch that is not optional has a problem.`,
		Example: `  watchwright plan --spec spec.yaml

  # With the rights of the deployed process, for a script
  watchwright plan --spec spec.yaml --as system:serviceaccount:watchwright-system:watchwright -o json`,
		Args:    arguments(),
		PreRunE: func(*cobra.Command, []string) error { return f.cluster.check() },
		RunE:    work(f.plan),
	}
	addSpecFlag(cmd, &f.spec)
	f.cluster.addWithLimits(cmd.Flags())
	f.output.add(cmd)
	cmd.Flags().StringVar(&f.as, "as", "", "`user` to impersonate")
	return cmd
}

func (f *planFlags) plan(cmd *cobra.Command, _ []string) error {
	spec, err := loadSpec(cmd, f.spec)
	if err != nil {
		return err
	}
	config, _, err := f.cluster.connect()
	if err != nil {
		return err
	}
	if f.as != "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: f.as}
	}
	var preview display.Preview
	if preview.MissingPermissions, err = missingRights(cmd, config, spec); err != nil {
		return err
	}
	progress, erase := display.Progress(cmd.ErrOrStderr())
	preview.Watches, err = engine.Plan(cmd.Context(), config, spec, progress)
	erase()
	if err != nil {
		return err
	}
	if err := show(cmd, f.output, preview, display.Plan); err != nil {
		return err
	}
	blocked := len(preview.MissingPermissions) > 0
	for i, w := range preview.Watches {
		blocked = blocked || len(w.Problems) > 0 && !spec.Watches[i].Optional
	}
	if blocked {
		return errors.New("the spec would not run as written")
	}
	return nil
}

func missingRights(cmd *cobra.Command, config *rest.Config, spec *watchconfig.Spec) ([]rbac.Right, error) {
	permissions, err := registry().Permissions(spec, engine.WebhookOptions{})
	if err != nil {
		return nil, err
	}
	served, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	rights, _, err := rbac.Rights(permissions, &kinds.Resolver{Discovery: served})
	if err != nil {
		// An API group that is down is its own watch's problem, and should not hide the rest of the plan.
		rights, _, err = rbac.Rights(permissions, &kinds.Resolver{})
	}
	if err != nil {
		return nil, err
	}
	client, err := authorization.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return rbac.Missing(cmd.Context(), client.SelfSubjectAccessReviews(), rights)
}
