package command

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/watchconfig"
)

// AddSpecFlag adds the required flag --spec.
func AddSpecFlag(cmd *cobra.Command, paths *[]string) {
	AddOptionalSpecFlag(cmd, paths)
	cobra.CheckErr(cmd.MarkFlagRequired("spec"))
}

// AddOptionalSpecFlag adds --spec, which can be repeated. A value is never split at commas, because a path may hold one.
func AddOptionalSpecFlag(cmd *cobra.Command, paths *[]string) {
	cmd.Flags().StringArrayVar(paths, "spec", nil, "`path` of a watch spec, or of a directory of them; can be repeated")
	cobra.CheckErr(cmd.MarkFlagFilename("spec", "yaml", "yml", "json"))
}

// SpecOnCluster holds the flags of a command that looks at a cluster on behalf of specs.
type SpecOnCluster struct {
	Cluster
	paths []string
}

// AddFlags adds --spec and the flags of [Cluster.AddFlags].
func (f *SpecOnCluster) AddFlags(cmd *cobra.Command) {
	AddSpecFlag(cmd, &f.paths)
	f.Cluster.AddFlags(cmd)
}

// Open returns what [LoadSpec] does, and the client configuration.
func (f *SpecOnCluster) Open(cmd *cobra.Command, registry *engine.Registry) (*watchconfig.Spec, *rest.Config, error) {
	spec, err := LoadSpec(cmd, registry, f.paths...)
	if err != nil {
		return nil, nil, err
	}
	config, _, err := f.Connect(cmd)
	return spec, config, err
}

// LoadSpec reads the specs in files and directories, checks them as run would, and merges them. The error has the
// problems of all.
func LoadSpec(cmd *cobra.Command, registry *engine.Registry, paths ...string) (*watchconfig.Spec, error) {
	_, merged, err := LoadSpecFiles(cmd, registry, paths...)
	return merged, err
}

// SpecFile is a valid spec, and the file that holds it.
type SpecFile struct {
	Name string
	*watchconfig.Spec
}

// LoadSpecFiles is [LoadSpec] that also returns the files that run would load, even if it would refuse others.
func LoadSpecFiles(cmd *cobra.Command, registry *engine.Registry, paths ...string) (valid []SpecFile, merged *watchconfig.Spec, err error) {
	var files []string
	var errs []error
	for _, path := range paths {
		found, err := specfile.List(path)
		if err == nil && len(found) == 0 {
			err = fmt.Errorf("%s holds no file whose name ends in %s", path, specfile.Extensions)
		}
		files, errs = append(files, found...), append(errs, err)
	}
	var specs []*watchconfig.Spec
	earlier := watchconfig.Claimants{}
	for _, file := range specfile.Unique(files) {
		spec, err := loadFile(cmd, file)
		if err == nil {
			err = errors.Join(earlier.Check(spec), registry.Check(spec))
		}
		if errs = append(errs, err); err == nil {
			specs, valid = append(specs, spec), append(valid, SpecFile{file, spec})
			earlier.Add(spec)
		}
	}
	merged = watchconfig.Merge(specs...)
	if len(specs) > 1 {
		errs = append(errs, registry.Check(merged)) // Two specs may want the same webhook or metric.
	}
	return valid, merged, errors.Join(errs...)
}

// loadFile warns about built-in kinds that look misspelt, because run would wait for them forever.
func loadFile(cmd *cobra.Command, file string) (*watchconfig.Spec, error) {
	spec, err := watchconfig.Load(file)
	if err != nil {
		return nil, err
	}
	if spec.ServiceAccountName != "" && spec.Metadata.Namespace == "" {
		spec.Metadata.Namespace = metav1.NamespaceDefault
		cmd.PrintErrf("%s: warning: metadata.namespace is not set, so the spec is taken to be in %s\n", file, spec.Metadata.Namespace)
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
	return spec, nil
}

// Identity returns the user whose view of the cluster a command should take: the one that was given, or else the specs' account.
func Identity(spec *watchconfig.Spec, given string) (string, error) {
	accounts := sets.New[string]()
	for _, part := range spec.Parts() {
		accounts.Insert(part.Account())
	}
	if given == "" && accounts.Len() > 1 {
		return "", errors.New("the specs run as different accounts; give those of one at a time")
	}
	account, _ := accounts.PopAny()
	return cmp.Or(given, account), nil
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
