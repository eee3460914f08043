package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/engine"
)

func validateCommand(registry *engine.Registry) *cobra.Command {
	return &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check specs, with no cluster",
		Long:  "Check specs and their handlers' settings, with no cluster. Every problem is listed with its line and field.",
		Example: `  watchwright validate spec.yaml

  # The spec in a cluster
  kubectl -n watchwright-system get configmap watchwright-spec -o jsonpath='{.data.spec\.yaml}' |
    watchwright validate /dev/stdin`,
		Args: func(cmd *cobra.Command, args []string) error {
			return command.Args("FILE")(cmd, args[:min(len(args), 1)])
		},
		RunE: func(cmd *cobra.Command, files []string) error {
			var errs []error
			for _, file := range files {
				spec, err := command.LoadSpec(cmd, registry, file)
				if err == nil {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: valid (watches: %d, handlers: %d)\n", file, len(spec.Watches), len(spec.Instances()))
				}
				errs = append(errs, err)
			}
			return errors.Join(errs...)
		},
	}
}
