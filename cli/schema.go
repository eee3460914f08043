package cli

import (
	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

func schemaCommand(registry *engine.Registry) *cobra.Command {
	var crd bool
	cmd := &cobra.Command{
		Use:     "schema",
		Short:   "Print a JSON schema of the spec and of each handler's config, for editors",
		Example: "  watchwright schema > schema.json",
		Args:    command.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			generate := registry.Schema
			if crd {
				generate = watchconfig.CRD
			}
			schema, err := generate()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(schema)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&crd, "crd", false, "print the CustomResourceDefinition of WatchSpec instead")
	return cmd
}
