package command

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// AddSpecFlag adds the required flag --spec.
func AddSpecFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVar(file, "spec", "", "the watch spec's `file`")
	cobra.CheckErr(cmd.MarkFlagRequired("spec"))
	cobra.CheckErr(cmd.MarkFlagFilename("spec", "yaml", "yml", "json"))
}

// LoadSpec reads a spec and checks it as run would. It warns about built-in kinds that look misspelt, because
// run would wait for them forever.
func LoadSpec(cmd *cobra.Command, registry *engine.Registry, file string) (*watchconfig.Spec, error) {
	spec, err := watchconfig.Load(file)
	if err != nil {
		return nil, err
	}
	for _, w := range spec.Watches {
		if selector := selectorFor(w.When); selector != "" {
			cmd.PrintErrf("%s: warning: watch %s: when only saves work and selects nothing, because an event passes whenever the rule fails; use %s\n",
				file, w.Name, selector)
		}
		named := []schema.GroupVersionKind{w.GroupVersionKind()}
		if w.Owner != nil {
			named = append(named, w.Subject())
			for _, hop := range w.Owner.Through {
				named = append(named, hop.GroupVersionKind())
			}
		}
		for _, kind := range named {
			if doubt := builtin.Doubt(kind); doubt != "" {
				cmd.PrintErrf("%s: warning: watch %s: %s\n", file, w.Name, doubt)
			}
		}
	}
	return spec, registry.Check(spec)
}

var readsMetadata = regexp.MustCompile(`metadata\.\??(label|annotation)s`)

// selectorFor returns the field to use in place of a when rule that looks like a selector, or "". Such a rule reads
// labels or annotations without comparing them with oldObject's.
func selectorFor(when string) string {
	if match := readsMetadata.FindStringSubmatch(when); match != nil && !strings.Contains(when, "oldObject") {
		return match[1] + "Selector"
	}
	return ""
}
