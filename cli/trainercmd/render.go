// Package trainercmd holds the commands that belong to the Kubeflow Trainer handlers.
package trainercmd

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/trainjob"
)

// Add is a cli.Option that adds "trainjob render" and "trainjob explain".
func Add(root *cobra.Command, registry *engine.Registry) {
	cmd := &cobra.Command{
		Use: "trainjob", Short: "Render a TrainJob, or explain why it is not running",
		Example: `  watchwright trainjob render trainjob.yaml runtime.yaml
  watchwright trainjob explain llama -n team-a`,
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(renderCommand(registry), explainCommand())
	root.AddCommand(cmd)
}

func renderCommand(registry *engine.Registry) *cobra.Command {
	var specs []string
	cmd := &cobra.Command{
		Use:   "render TRAINJOB_FILE RUNTIME_FILE",
		Short: "Print the objects that a TrainJob would produce, with no cluster",
		Long: `Print the objects that a TrainJob and its runtime would produce, or why the job would be refused.
It needs no cluster. Secrets hold placeholders, and what the server would default is left out.
With --spec, that spec's trainjob settings apply.`,
		Example: `  kubectl get clustertrainingruntime deepspeed-distributed -o yaml > runtime.yaml
  watchwright trainjob render trainjob.yaml runtime.yaml`,
		Args: command.Args("TRAINJOB_FILE", "RUNTIME_FILE"),
		RunE: func(cmd *cobra.Command, files []string) error {
			config, err := trainJobConfig(cmd, registry, specs)
			if err != nil {
				return err
			}
			job, err := os.ReadFile(files[0])
			if err != nil {
				return err
			}
			runtime, err := os.ReadFile(files[1])
			if err != nil {
				return err
			}
			objects, err := trainjob.Render(job, runtime, config)
			if err != nil {
				return err
			}
			for _, warning := range trainjob.Warnings(job, runtime, config) {
				cmd.PrintErrln("Warning:", display.Plain(warning))
			}
			return display.YAML(cmd.OutOrStdout(), objects)
		},
	}
	command.AddOptionalSpecFlag(cmd, &specs)
	return cmd
}

func trainJobConfig(cmd *cobra.Command, registry *engine.Registry, paths []string) (json.RawMessage, error) {
	if paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" }); len(paths) == 0 {
		return nil, nil
	}
	spec, err := command.LoadSpec(cmd, registry, paths...)
	if err != nil {
		return nil, err
	}
	for _, h := range spec.Instances() {
		if h.Type == "trainjob" {
			return h.Config, nil
		}
	}
	return nil, fmt.Errorf("%s has no trainjob handler", strings.Join(paths, ", "))
}
