// Package cli holds the commands of the watchwright program.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/cli/internal/settings"
)

// Main runs the command line and exits.
func Main(version string) {
	stamped = version
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// execute returns the exit status: 0, 1 for a failure, or 2 for wrong usage.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// As they come, these commands answer an unknown shell or topic with help and success.
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, topic []string) error {
			_, _, err := root.Find(topic)
			return err
		}
	}
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = func(*cobra.Command, []string) error {
			return errors.New("completion needs bash, zsh, fish or powershell")
		}
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
		cmd.PrintErrln(display.Plain(line))
	}
	if errors.As(err, &failure{}) {
		return 1
	}
	cmd.PrintErrf("See %q.\n", cmd.CommandPath()+" --help")
	return 2
}

// failure is an error from a command's work. Any other comes from checking how the command was called.
type failure struct{ error }

// work makes a RunE whose errors are failures.
func work(do func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := do(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "watchwright",
		Short: "Run handlers on the Kubernetes objects that a watch spec selects",
		Long: `Watchwright reads a YAML watch spec, keeps the smallest cache that serves it, and routes each
change to a handler.

Every flag can also be set as WATCHWRIGHT_<FLAG> in the environment, or as a key of the --config
file. The exit status is 0, 1 for a failure, or 2 for wrong usage.`,
		Example: `  watchwright validate spec.yaml
  watchwright plan --spec spec.yaml
  watchwright rbac --spec spec.yaml | kubectl apply -f -
  watchwright run --spec spec.yaml`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return settings.Apply(cmd) },
	}
	root.Flags().Bool("version", false, "print the version") // Cobra would take -v, which means verbosity in Kubernetes.
	root.SetFlagErrorFunc(suggestFlag)
	root.PersistentFlags().String(settings.FileFlag, "", "YAML `file` of settings, with flags' names as keys")
	root.AddCommand(
		runCommand(), validateCommand(), planCommand(), rbacCommand(),
		statusCommand(), explainCommand(), renderCommand(), versionCommand(),
	)
	return root
}

// arguments asks for exactly these, and names them when it does not get them.
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s needs %s", cmd.Name(), strings.Join(names, " and "))
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
