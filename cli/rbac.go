package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/cli/internal/rbac"
	"github.com/watchwright/watchwright/cli/internal/serve"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

type rbacFlags struct {
	registry *engine.Registry
	sources  sourceFlags
	account  rbac.Account
	cluster  command.Cluster
	replica  replicaFlags
}

func rbacCommand(registry *engine.Registry) *cobra.Command {
	f := rbacFlags{registry: registry}
	cmd := &cobra.Command{
		Use:   "rbac (--spec PATH | --spec-selector SELECTOR | --watch-specs)...",
		Short: "Print the RBAC roles that a spec and its handlers need",
		Long: `Print least-privilege roles for a spec and its handlers, with their bindings: a Role for each
namespace that the spec lists, and a ClusterRole for the rest. It does not print the namespaces or
the service account.

A spec with a serviceAccountName gets roles for that account, and adds nothing to those of the process.

Give it the leader election, shard, webhook and --metrics-secure flags that run gets.
--spec-selector adds what reading the ConfigMaps needs. Give the specs that they hold with --spec.
With --kubeconfig or --context it asks the cluster for the plural and scope of custom kinds.
Without them, it guesses them and says so.`,
		Example: `  watchwright rbac --spec spec.yaml --leader-elect | kubectl apply -f -

  # For another account, with custom kinds looked up
  watchwright rbac --spec spec.yaml -n tools --service-account notifier --kubeconfig ~/.kube/config`,
		Args:    command.Args(),
		PreRunE: f.check,
		RunE:    f.print,
	}
	f.sources.add(cmd)
	f.cluster.AddOptionalFlags(cmd)
	f.replica.add(cmd.Flags())
	cmd.Flags().StringVarP(&f.account.Namespace, "namespace", "n", rbac.DefaultNamespace, "the `namespace` that the process runs in")
	cmd.Flags().StringVar(&f.account.Name, "service-account", "watchwright", "`name` of the service account, after which the roles and bindings are named")
	return cmd
}

func (f *rbacFlags) check(cmd *cobra.Command, _ []string) error {
	if len(validation.IsDNS1123Label(f.account.Namespace)) > 0 || len(validation.IsDNS1123Subdomain(f.account.Name)) > 0 {
		return errors.New(`--namespace and --service-account must be names of lower-case letters, digits and "-"`)
	}
	return errors.Join(f.sources.check(), f.replica.check(cmd))
}

func (f *rbacFlags) print(cmd *cobra.Command, _ []string) error {
	spec, err := command.LoadSpec(cmd, f.registry, f.sources.paths...)
	if err != nil {
		return err
	}
	var own []*watchconfig.Spec
	needs := map[rbac.Account][]engine.Permission{}
	for _, part := range spec.Parts() {
		if part.Account() == "" {
			own = append(own, part)
			continue
		}
		permissions, err := f.registry.Permissions(part, engine.WebhookOptions{})
		if err != nil {
			return err
		}
		account := rbac.Account{Namespace: part.Metadata.Namespace, Name: part.ServiceAccountName}
		needs[account] = append(needs[account], permissions...)
	}
	if len(own) > 0 || len(needs) == 0 || f.sources.watchSpecs || f.sources.selector != "" {
		permissions, err := f.processPermissions(watchconfig.Merge(own...))
		if err != nil {
			return err
		}
		needs[f.account] = append(needs[f.account], permissions...)
	}
	return f.printRoles(cmd, spec, needs)
}

func (f *rbacFlags) processPermissions(spec *watchconfig.Spec) ([]engine.Permission, error) {
	f.replica.defaultNamespace(f.account.Namespace)
	permissions, err := f.registry.Permissions(spec, f.replica.webhooks)
	permissions = append(permissions, f.sources.configMaps(f.account.Namespace).Permissions()...)
	if f.sources.watchSpecs {
		permissions = append(permissions, engine.WatchSpecs{}.Permissions()...)
	}
	if f.replica.leaderElect {
		permissions = append(permissions, rbac.LeasePermissions(f.replica.lease.Namespace, f.replica.lease.Name, f.replica.shard.Count)...)
	}
	if f.replica.checksScrapers() {
		permissions = append(permissions, serve.AuthPermissions...)
	}
	return permissions, err
}

func (f *rbacFlags) printRoles(cmd *cobra.Command, spec *watchconfig.Spec, needs map[rbac.Account][]engine.Permission) error {
	var resolver *kinds.Resolver
	if f.cluster.Given() {
		config, _, err := f.cluster.Connect(cmd)
		if err != nil {
			return err
		}
		if resolver, err = kinds.Connect(config); err != nil {
			return err
		}
	}
	var roles []any
	for _, account := range slices.SortedFunc(maps.Keys(needs), func(a, b rbac.Account) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		grants, guessed, err := rbac.Grants(cmd.Context(), needs[account], resolver, spec.CRDs()...)
		if err != nil {
			return err
		}
		if len(guessed) > 0 {
			cmd.PrintErrf("note: guessed the plural and scope of %s; pass --kubeconfig to look them up in a cluster that serves them\n", strings.Join(guessed, ", "))
		}
		roles = append(roles, rbac.Roles(grants, account)...)
	}
	return display.YAML(cmd.OutOrStdout(), roles)
}
