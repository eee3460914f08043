package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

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

// describeBuild adds the toolchain and the platform to the version. Cobra's version template could do that, but the linker
// keeps every exported method in a program that can execute a text/template.
func describeBuild(root *cobra.Command) {
	root.Version += fmt.Sprintf(" (%s, %s/%s)", runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  watchwright version",
		Args:    command.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().Name(), "version", cmd.Root().Version)
			return err
		},
	}
}
