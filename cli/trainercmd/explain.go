package trainercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/handlers/trainjob"
)

const explainTimeout = time.Minute

func explainCommand() *cobra.Command {
	var cluster command.Cluster
	var namespace string
	var output command.Output
	cmd := &cobra.Command{
		Use:   "explain NAME",
		Short: "Show why a TrainJob is not running",
		Long: `Show the chain from a TrainJob to its Pods, and what the job waits for. It uses your kubeconfig, and
needs no running process.`,
		Example: "  watchwright trainjob explain llama -n team-a",
		Args:    command.Args("NAME"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, contextNamespace, err := cluster.Connect(cmd)
			if err != nil {
				return err
			}
			client, err := dynamic.NewForConfig(config)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), explainTimeout)
			defer cancel()
			explanation, err := trainjob.Explain(ctx, client, cmp.Or(namespace, contextNamespace), args[0])
			if len(explanation.Chain) == 0 {
				return err
			}
			return errors.Join(command.Print(cmd, output, explanation, printChain), err)
		},
	}
	cluster.AddKubeconfigFlags(cmd)
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "", "the TrainJob's `namespace` (default: the kubeconfig context's)")
	output.AddFlag(cmd)
	return cmd
}

func printChain(w io.Writer, e trainjob.Explanation) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, step := range e.Chain {
		fmt.Fprintf(table, "%s%s %s\t%s\n", strings.Repeat("  ", step.Depth), step.Kind, display.Plain(step.Name), display.Plain(step.State))
	}
	if err := table.Flush(); err != nil || e.WaitingFor == "" {
		return err
	}
	_, err := fmt.Fprintln(w, "\nWaiting for:", display.Plain(e.WaitingFor))
	return err
}
