package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

type validateFlags struct {
	registry *engine.Registry
	specs    []string
	// typed says that --spec is on the command line. One from the environment or the settings file yields to arguments.
	typed bool
}

func validateCommand(registry *engine.Registry) *cobra.Command {
	f := validateFlags{registry: registry}
	cmd := &cobra.Command{
		Use:   "validate (PATH... | --spec PATH...)",
		Short: "Check specs, with no cluster",
		Long: `Check specs and their handlers' settings, with no cluster. Every problem is listed with its line and field.

The specs of one directory, and all those of --spec, are checked as one process would run them, so two
of them cannot use the same name. Between separate arguments that is only a warning.`,
		Example: `  watchwright validate spec.yaml

  # Specs that run together
  watchwright validate --spec platform.yaml --spec teams/

  # The spec in a cluster
  kubectl -n watchwright-system get configmap watchwright-spec -o jsonpath='{.data.spec\.yaml}' |
    watchwright validate /dev/stdin`,
		// Cobra calls Args before the settings are applied, and PreRunE after.
		Args: func(cmd *cobra.Command, _ []string) error {
			f.typed = cmd.Flags().Changed("spec")
			return nil
		},
		PreRunE: func(_ *cobra.Command, paths []string) error {
			if len(paths)+len(f.specs) == 0 {
				return errors.New("validate needs FILE, DIRECTORY or --spec")
			}
			return nil
		},
		RunE: f.validate,
	}
	command.AddOptionalSpecFlag(cmd, &f.specs)
	return cmd
}

func (f *validateFlags) validate(cmd *cobra.Command, paths []string) error {
	if f.typed || len(paths) == 0 {
		_, err := f.validateTogether(cmd, append(f.specs, paths...)...)
		return err
	}
	var errs []error
	var earlier []*watchconfig.Spec
	for _, path := range paths {
		spec, err := f.validateTogether(cmd, path)
		if shared := spec.CheckNames(earlier...); shared != nil {
			first, _, _ := strings.Cut(shared.Error(), "\n")
			cmd.PrintErrln("warning: one process could not run all of these specs:", display.Plain(first))
		}
		earlier, errs = append(earlier, spec), append(errs, err)
	}
	return errors.Join(errs...)
}

// validateTogether prints a line for each valid spec, and returns those specs merged.
func (f *validateFlags) validateTogether(cmd *cobra.Command, paths ...string) (*watchconfig.Spec, error) {
	files, merged, err := command.LoadSpecFiles(cmd, f.registry, paths...)
	for _, file := range files {
		_, printErr := fmt.Fprintf(cmd.OutOrStdout(), "%s: valid (watches: %d, handlers: %d)\n", display.Plain(file.Name), len(file.Watches), len(file.Instances()))
		err = errors.Join(err, printErr)
	}
	return merged, err
}
