package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
)

func crdsCommand(registry *engine.Registry) *cobra.Command {
	var paths []string
	cmd := &cobra.Command{
		Use:   "crds --spec PATH",
		Short: "Print the CRDs of the kinds that a spec declares",
		Long: `Print the CustomResourceDefinition of each entry of the spec's kinds, with no cluster. A running spec
makes them itself. If you apply them instead, it needs only permission to get them.

kubectl does not check that a change keeps what is stored. The plan command does.`,
		Example: "  watchwright crds --spec spec.yaml | kubectl apply -f -",
		Args:    command.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			spec, err := command.LoadSpec(cmd, registry, paths...)
			if err != nil {
				return err
			}
			if len(spec.Kinds) == 0 {
				return errors.New("the spec declares no kinds")
			}
			return display.YAML(cmd.OutOrStdout(), spec.CRDs())
		},
	}
	command.AddSpecFlag(cmd, &paths)
	return cmd
}
