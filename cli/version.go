package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/engine"
)

// WithVersion sets the version that the program reports. An empty version keeps the default, which is the one
// that the go command recorded from the module or the repository.
func WithVersion(version string) Option {
	return func(root *cobra.Command, _ *engine.Registry) { root.Version = cmp.Or(version, root.Version) }
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func versionAndBuild(root *cobra.Command) string {
	return fmt.Sprintf("%s (%s, %s/%s)", root.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// describeBuildInVersionFlag makes --version print what the version command prints. Cobra's version template could do
// that, but the linker keeps every exported method in a program that can execute a text/template.
func describeBuildInVersionFlag(root *cobra.Command) {
	flag := root.Flags().Lookup("version")
	flag.Value = versionFlag{Value: flag.Value, root: root, text: versionAndBuild(root)}
}

// versionFlag replaces the command's version when it is set, just before Cobra prints that and returns.
type versionFlag struct {
	pflag.Value
	root *cobra.Command
	text string
}

func (f versionFlag) Set(value string) error {
	err := f.Value.Set(value)
	if f.String() == "true" {
		f.root.Version = f.text
	}
	return err
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  watchwright version",
		Args:    command.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().Name(), "version", versionAndBuild(cmd.Root()))
			return err
		},
	}
}
