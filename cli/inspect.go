package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/debugclient"
	"github.com/watchwright/watchwright/cli/internal/display"
)

// inspectFlags are those of the commands that ask a running process.
type inspectFlags struct {
	address string
	output  command.Output
}

func (f *inspectFlags) add(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&f.address, "address", "127.0.0.1:8082", "the process's --debug-bind-address, as `host:port` or a URL")
	f.output.AddFlag(cmd)
	return cmd
}

func statusCommand() *cobra.Command {
	var f inspectFlags
	return f.add(&cobra.Command{
		Use:   "status",
		Short: "Show the watches and handlers of a running process",
		Example: `  watchwright status

  # In a cluster
  kubectl -n watchwright-system exec deploy/watchwright -- watchwright status`,
		Args: command.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := debugclient.Status(cmd.Context(), f.address)
			if err != nil {
				return err
			}
			return command.Print(cmd, f.output, status, display.Status)
		},
	})
}

func explainCommand() *cobra.Command {
	var f inspectFlags
	return f.add(&cobra.Command{
		Use:   "explain KIND [NAMESPACE/]NAME",
		Short: "Show why a running process did or did not handle an object",
		Long: `Show which watches hold an object, which events and routes queued it or what dropped them, and how
each run ended. The history is bounded, and only the leader runs handlers.`,
		Example: `  watchwright explain TrainJob team-a/llama
  watchwright explain Node worker-3 -o json`,
		Args:              command.Args("KIND", "[NAMESPACE/]NAME"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, name, namespaced := strings.Cut(args[1], "/")
			if !namespaced {
				namespace, name = "", namespace
			}
			explanation, err := debugclient.Explain(cmd.Context(), f.address, args[0], namespace, name)
			if err != nil {
				return err
			}
			return command.Print(cmd, f.output, explanation, display.Explanation)
		},
	})
}
