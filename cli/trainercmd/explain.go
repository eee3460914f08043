package trainercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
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

// extendExplain makes the built-in explain command read a TrainJob from the cluster, unless --address is given.
func extendExplain(cmd *cobra.Command) {
	var cluster command.Cluster
	var namespace string
	cluster.AddKubeconfigFlags(cmd)
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "", "the TrainJob's `namespace` (default: the kubeconfig context's)")
	cmd.Long += `

"explain trainjob NAME" needs no running process. It uses your kubeconfig to show the chain from the
TrainJob to its Pods, and what the job waits for.`
	cmd.Example += "\n  watchwright explain trainjob llama -n team-a"

	askProcess := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains([]string{"trainjob", "trainjobs"}, strings.TrimSuffix(strings.ToLower(args[0]), ".trainer.kubeflow.org")) {
			return askProcess(cmd, args)
		}
		prefix, name, qualified := strings.Cut(args[1], "/")
		if !qualified {
			prefix, name = namespace, prefix
		}
		switch {
		case cmd.Flags().Changed("address"):
			return askProcess(cmd, []string{args[0], prefix + "/" + name})
		case qualified && !cluster.Given() && askProcess(cmd, args) == nil:
			// NAMESPACE/NAME is how a process is asked about any kind, so a process on this machine answers first.
			return nil
		}
		return explainTrainJob(cmd, &cluster, prefix, name)
	}
}

func explainTrainJob(cmd *cobra.Command, cluster *command.Cluster, namespace, name string) error {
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
	explanation, err := trainjob.Explain(ctx, client, cmp.Or(namespace, contextNamespace), name)
	if len(explanation.Chain) == 0 {
		return err
	}
	return errors.Join(command.Print(cmd, command.Output(cmd.Flag("output").Value.String()), explanation, printChain), err)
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
