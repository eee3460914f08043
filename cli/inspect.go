package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
)

const (
	debugTimeout  = 30 * time.Second
	maxDebugReply = 64 << 20
)

func statusCommand() *cobra.Command {
	return inspectCommand(&cobra.Command{
		Use:   "status",
		Short: "Show the watches and handlers of a running process",
		Example: `  watchwright status

  # In a cluster
  kubectl -n watchwright-system exec deploy/watchwright -- watchwright status`,
		Args: command.Args(),
	}, display.Status, func([]string) string { return "/status" })
}

func explainCommand() *cobra.Command {
	return inspectCommand(&cobra.Command{
		Use:   "explain KIND [NAMESPACE/]NAME",
		Short: "Show why a running process did or did not reconcile an object",
		Long: `Show which watches cache an object, which events queued it or why they were dropped, and how each
reconcile ended. Only recent history is kept, and only the leader reconciles.`,
		Example: `  watchwright explain TrainJob team-a/llama
  watchwright explain Node worker-3 -o json`,
		Args:              command.Args("KIND", "[NAMESPACE/]NAME"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}, display.Explanation, func(args []string) string {
		namespace, name, namespaced := strings.Cut(args[1], "/")
		if !namespaced {
			namespace, name = "", namespace
		}
		return "/explain?" + url.Values{"kind": {args[0]}, "namespace": {namespace}, "name": {name}}.Encode()
	})
}

// inspectCommand makes cmd get a path from the debug address of a running process, and print the reply.
func inspectCommand[Reply any](cmd *cobra.Command, table func(io.Writer, Reply) error, path func(args []string) string) *cobra.Command {
	address := cmd.Flags().String("address", "127.0.0.1:8082", "the process's --debug-bind-address, as `host:port` or a URL")
	var output command.Output
	output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		base := strings.TrimSuffix(*address, "/")
		if !strings.Contains(base, "://") {
			base = "http://" + base
		}
		request, err := http.NewRequestWithContext(cmd.Context(), http.MethodGet, base+path(args), nil)
		if err != nil {
			return err
		}
		response, err := (&http.Client{Timeout: debugTimeout}).Do(request)
		if err != nil {
			return fmt.Errorf("%w\nis a process running with --debug-bind-address at %s?", err, *address)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
			return fmt.Errorf("%s answered %s: %s", *address, response.Status, strings.TrimSpace(string(text)))
		}
		var reply Reply
		if err := json.NewDecoder(io.LimitReader(response.Body, maxDebugReply)).Decode(&reply); err != nil {
			return fmt.Errorf("%s is not a debug address: %w", *address, err)
		}
		return command.Print(cmd, output, reply, table)
	}
	return cmd
}
