package cli

import (
	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/engine"
)

func schemaCommand(registry *engine.Registry) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print a JSON schema of the spec and of each handler's config, for editors",
		Example: "  watchwright schema > schema.json",
		Args:    command.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			schema, err := registry.Schema()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(schema)
			}
			return err
		},
	}
}
