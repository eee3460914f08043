// Package cli gives a program with its own handlers the whole watchwright command line: run, validate, plan,
// rbac, schema, status and explain, with their flags, settings, probes and metrics.
//
//	func main() {
//		var registry engine.Registry
//		registry.Register("greeter", newGreeter)
//		cli.Main(&registry)
//	}
//
// It imports no handler, so a program links only the handlers that it registers. A command that belongs to a
// handler is in a package below this one, such as trainercmd, and is added with an [Option].
package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/cli/internal/settings"
	"github.com/watchwright/watchwright/engine"
)

// An Option edits the command tree after the built-in commands are in place, usually to add a command.
//
// An added command's flags can also be set from the environment and the --config file. An error from its RunE
// exits with status 1. An error from its Args or PreRunE is wrong usage, and exits with status 2.
type Option func(root *cobra.Command, registry *engine.Registry)

// Main runs the command in os.Args with the registry's handler types, and exits. The command's context ends on
// SIGINT or SIGTERM.
func Main(registry *engine.Registry, options ...Option) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Restoring the default handling lets a second signal end the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, rootCommand(filepath.Base(os.Args[0]), registry, options...)))
}

func rootCommand(program string, registry *engine.Registry, options ...Option) *cobra.Command {
	root := &cobra.Command{
		Use:   program,
		Short: "Run handlers on the Kubernetes objects that a watch spec selects",
		Long: `Watchwright reads a YAML watch spec, keeps the smallest cache that serves it, and routes each
change to a handler.

Every flag can also be set as WATCHWRIGHT_<FLAG> in the environment, or as a key of the --config
file. The exit status is 0, 1 for a failure, or 2 for wrong usage.`,
		Example: `  watchwright validate spec.yaml
  watchwright plan --spec spec.yaml
  watchwright rbac --spec spec.yaml | kubectl apply -f -
  watchwright run --spec spec.yaml`,
		Version:           buildVersion(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return settings.Apply(cmd) },
	}
	root.Flags().Bool("version", false, "print the version") // Cobra would add -v, which means verbosity in Kubernetes.
	root.SetFlagErrorFunc(suggestFlag)
	root.PersistentFlags().String(settings.FileFlag, "", "YAML `file` of settings, with flag names as keys")
	root.AddCommand(
		runCommand(registry), validateCommand(registry), planCommand(registry), rbacCommand(registry), crdsCommand(registry), schemaCommand(registry),
		statusCommand(), explainCommand(), versionCommand(),
	)
	for _, option := range options {
		option(root, registry)
	}
	describeBuild(root)
	prepare(root)
	return root
}

// failure is an error from a command's RunE. Any other error means wrong usage.
type failure struct{ error }

var programInExample = regexp.MustCompile(`(?m)^ +watchwright `)

// prepare marks the RunE errors of cmd and its subcommands as failures, and puts the program's name in their examples.
func prepare(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := run(cmd, args); err != nil {
				return failure{err}
			}
			return nil
		}
	}
	cmd.Example = programInExample.ReplaceAllStringFunc(cmd.Example, strings.NewReplacer("watchwright", cmd.Root().Name()).Replace)
	for _, child := range cmd.Commands() {
		prepare(child)
	}
}

// execute returns the exit status: 0, 1 for a failure, or 2 for wrong usage.
func execute(ctx context.Context, root *cobra.Command) int {
	// By default Cobra answers an unknown help topic or shell by printing help and succeeding.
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
