package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

func validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check specs, with no cluster",
		Long:  "Check specs and their handlers' settings, with no cluster. Every problem is listed with its line and field.",
		Example: `  watchwright validate spec.yaml

  # The spec in a cluster
  kubectl -n watchwright-system get configmap watchwright-spec -o jsonpath='{.data.spec\.yaml}' |
    watchwright validate /dev/stdin`,
		Args: func(cmd *cobra.Command, args []string) error { return arguments("FILE")(cmd, args[:min(len(args), 1)]) },
		RunE: work(func(cmd *cobra.Command, files []string) error {
			var errs []error
			for _, file := range files {
				errs = append(errs, validate(cmd, file))
			}
			return errors.Join(errs...)
		}),
	}
}

func validate(cmd *cobra.Command, file string) error {
	spec, err := loadSpec(cmd, file)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: valid (watches: %d, handlers: %d)\n", file, len(spec.Watches), len(spec.Instances()))
	return err
}

// loadSpec returns a spec that run would accept, and warns of kinds that run would wait for in vain.
func loadSpec(cmd *cobra.Command, file string) (*watchconfig.Spec, error) {
	spec, err := watchconfig.Load(file)
	if err != nil {
		return nil, err
	}
	for _, w := range spec.Watches {
		named := []schema.GroupVersionKind{w.GroupVersionKind()}
		if w.Owner != nil {
			named = append(named, w.Subject())
			for _, hop := range w.Owner.Through {
				named = append(named, hop.GroupVersionKind())
			}
		}
		for _, kind := range named {
			if doubt := kinds.Doubt(kind); doubt != "" {
				cmd.PrintErrf("%s: warning: watch %s: %s\n", file, w.Name, doubt)
			}
		}
	}
	return spec, registry().Check(spec)
}
