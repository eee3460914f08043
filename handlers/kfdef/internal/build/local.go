package build

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
)

// Kustomize has no option to turn off remote files and bases. It downloads any path that looks like a URL, and runs git
// for any that looks like a repository, without asking the file system. So every path is checked first.
var remote = regexp.MustCompile(`(?i)^(git::|https?:|[a-z][a-z0-9+.-]*://|[a-z][a-z0-9-]*@|github\.com[/:])`)

var errRemote = errors.New("remote bases and files are off")

// checkLocal refuses a kustomization that would make kustomize read from outside the repo.
func (v *view) checkLocal(dir string, k *types.Kustomization) error {
	if len(k.HelmCharts)+len(k.HelmChartInflationGenerator) > 0 {
		return errors.New("helmCharts are off")
	}
	paths := slices.Concat(k.Resources, k.Components, k.Crds, k.Configurations, []string{k.OpenAPI["path"]})
	for _, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // Deprecated, and common in Kubeflow's manifests.
		if remote.MatchString(string(patch)) { // It may be inline, and hold anything after a "=".
			return errRemote
		}
	}
	for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) { //nolint:staticcheck // Likewise.
		paths = append(paths, patch.Path)
	}
	for _, replacement := range k.Replacements {
		paths = append(paths, replacement.Path)
	}
	for _, generator := range k.ConfigMapGenerator {
		paths = slices.Concat(paths, generator.FileSources, generator.EnvSources)
	}
	for _, generator := range k.SecretGenerator {
		paths = slices.Concat(paths, generator.FileSources, generator.EnvSources)
	}
	if slices.ContainsFunc(paths, isRemote) {
		return errRemote
	}
	for _, entry := range slices.Concat(k.Generators, k.Transformers, k.Validators) {
		if err := v.checkPlugin(dir, entry); err != nil {
			return err
		}
	}
	return nil
}

// isRemote also understands the "key=path" form of a generator's files.
func isRemote(entry string) bool {
	_, file, _ := strings.Cut(entry, "=")
	return remote.MatchString(entry) || remote.MatchString(file)
}

// checkPlugin allows the configuration of a built-in generator or transformer, inline or in a file. It refuses
// a folder, whose kustomization could generate a configuration that this check never sees.
func (v *view) checkPlugin(dir, entry string) error {
	if remote.MatchString(entry) {
		return errRemote
	}
	factory := resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory())
	configs, err := factory.NewResMapFromBytes([]byte(entry))
	if err != nil {
		if !path.IsAbs(entry) {
			entry = path.Join(mount, dir, entry)
		}
		if _, file, err := v.CleanedAbs(entry); err != nil || file == "" {
			return errors.New("generators, transformers and validators must be inline or name a file in the repo")
		}
		name, _ := v.name(entry)
		if file := path.Base(name); file == paramsFile || isKustomization(file) {
			return fmt.Errorf("%s cannot configure a plugin", file) // The view rewrites these files, so kustomize would read other text.
		}
		data, err := v.read(name)
		if err != nil {
			return err
		}
		if configs, err = factory.NewResMapFromBytes(data); err != nil {
			return fmt.Errorf("%s: %w", name, withoutContent(err))
		}
	}
	for _, config := range configs.Resources() {
		if config.GetApiVersion() != "builtin" || strings.HasPrefix(config.GetKind(), "Helm") {
			return fmt.Errorf("plugins are off, and %s is one", config.GetKind())
		}
		fields, err := config.Map()
		if err != nil {
			return withoutContent(err)
		}
		if namesRemote("", fields) {
			return errRemote
		}
	}
	return nil
}

// namesRemote looks through a built-in plugin's fields for those that hold paths.
func namesRemote(field string, value any) bool {
	switch value := value.(type) {
	case string:
		holdsPath := slices.ContainsFunc([]string{"path", "paths", "files", "env", "envs", "targetFilePath"},
			func(name string) bool { return strings.EqualFold(name, field) })
		return holdsPath && isRemote(value)
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return namesRemote(field, item) })
	case map[string]any:
		for name, item := range value {
			if namesRemote(name, item) {
				return true
			}
		}
	case map[any]any:
		return true // No plugin reads a map with non-string keys, so refuse it instead of searching it.
	}
	return false
}
