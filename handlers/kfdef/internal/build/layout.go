package build

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

const namespaceParameter = "namespace"

// layOut returns the path for kustomize to build.
func (v *view) layOut() (string, error) {
	app := v.app
	if slices.Contains(strings.Split(app.Path, "/"), "..") || path.IsAbs(app.Path) {
		return "", fmt.Errorf("path %q leaves the repo", app.Path)
	}
	for name, value := range app.Parameters {
		if strings.ContainsAny(value, "\r\n") {
			return "", fmt.Errorf("parameter %q has a line break, which params.env cannot hold", name)
		}
	}
	dir := v.source.Locate(path.Clean(app.Path))
	if _, err := v.source.IsDir(dir); err != nil {
		return "", fmt.Errorf("path %q: %w", app.Path, err)
	}
	base := path.Join(dir, "base")
	// kfctl overwrites the folder's own kustomization if there is a base.
	prefersBase := len(app.Overlays) > 0 || !app.Stack && v.findKustomization(base) != ""
	if own := v.findKustomization(dir); own != "" && !prefersBase {
		if app.Stack || v.setsNamespace(own) {
			return path.Join(mount, dir), nil
		}
		return v.inNamespace(dir, app.KfDef.Namespace)
	}
	top, err := v.stackOverlays(dir, base)
	if err != nil || app.Stack {
		return path.Join(mount, top), err
	}
	v.base = base
	delete(v.unused, namespaceParameter)
	return v.inNamespace(top, cmp.Or(app.Parameters[namespaceParameter], app.KfDef.Namespace))
}

// stackOverlays puts the overlays on the base in their order, and returns the top one.
func (v *view) stackOverlays(dir, base string) (string, error) {
	if v.findKustomization(base) == "" {
		if len(v.app.Overlays) > 0 {
			return "", fmt.Errorf("overlays need a kustomization in %s", path.Join(v.app.Path, "base"))
		}
		return "", fmt.Errorf("there is no kustomization in %q or in its base folder", v.app.Path)
	}
	top := base
	for _, name := range v.app.Overlays {
		overlay := path.Join(dir, "overlays", name)
		if !fs.ValidPath(name) || name == "." {
			return "", fmt.Errorf("overlay %q leaves the overlays folder", name)
		}
		if v.findKustomization(overlay) == "" {
			return "", fmt.Errorf("overlay %q: there is no kustomization in %s", name, path.Join(v.app.Path, "overlays", name))
		}
		if _, twice := v.below[overlay]; !twice {
			v.below[overlay], top = top, overlay
		}
	}
	return top, nil
}

// findKustomization returns the name of the folder's kustomization file, or "" if it has none.
func (v *view) findKustomization(dir string) string {
	for _, file := range konfig.RecognizedKustomizationFileNames() {
		name := path.Join(dir, file)
		v.stamps[name] = v.source.Stamp(name)
		if _, err := v.source.IsDir(name); !errors.Is(err, fs.ErrNotExist) {
			return name
		}
	}
	return ""
}

// setsNamespace is true for a kustomization that cannot be read, so that the build goes on to report why.
func (v *view) setsNamespace(kustomization string) bool {
	var k types.Kustomization
	data, err := v.ReadFile(path.Join(mount, kustomization))
	return err != nil || k.Unmarshal(data) != nil || k.Namespace != ""
}

// inNamespace generates a kustomization that moves the objects of dir to a namespace, and returns its folder.
//
// It configures the transformer itself, because the namespace field of today's kustomize also renames every
// Namespace object and redirects every APIService and conversion webhook. The version in kfctl did neither.
func (v *view) inNamespace(dir, namespace string) (string, error) {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return "", fmt.Errorf("parameter %q: %.80q is not a valid namespace name", namespaceParameter, namespace)
	}
	data, err := yaml.Marshal(types.Kustomization{
		Resources: []string{path.Join("..", mount, dir)},
		Transformers: []string{
			fmt.Sprintf("{apiVersion: builtin, kind: NamespaceTransformer, metadata: {name: kfdef, namespace: %q}}", namespace),
		},
	})
	v.generated = data
	return generatedDir, err
}

// setParameters replaces the values in the params.env of a folder.
func (v *view) setParameters(dir string, env []byte) []byte {
	values := map[string]string{}
	if _, isOverlay := v.below[dir]; !v.app.Stack && (dir == v.base || isOverlay) {
		values = map[string]string{namespaceParameter: v.app.KfDef.Namespace, "appName": v.app.KfDef.Name}
	}
	maps.Copy(values, v.app.Parameters)
	lines := strings.Split(string(env), "\n")
	for i, line := range lines {
		name, _, _ := strings.Cut(strings.TrimSpace(line), "=")
		if value, ok := values[name]; ok && name != "" {
			lines[i] = name + "=" + value
			delete(v.unused, name)
		}
	}
	return []byte(strings.Join(lines, "\n"))
}
