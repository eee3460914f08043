// Package build renders one application of a KfDef with kustomize's library, from a repo and nothing else.
package build

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"

	"github.com/watchwright/watchwright/handlers/kfdef/internal/repo"
)

// Application says what to build.
type Application struct {
	// Path is a folder of the repo. It holds a kustomization, or base/ and overlays/.
	Path     string
	Overlays []string
	// Parameters replace the values of the same names in each params.env that the build reads.
	Parameters map[string]string
}

// Output is a built application.
type Output struct {
	// Objects are JSON.
	Objects [][]byte
	// Unused are the parameters that no params.env has.
	Unused []string
	// Stamps has the [repo.Repo.Stamp] of each file that was looked for.
	Stamps map[string]string
}

// turn lets one build run at a time: the library keeps its OpenAPI schema in package variables.
var turn = make(chan struct{}, 1)

// Run builds app.
func Run(ctx context.Context, source repo.Repo, app Application) (*Output, error) {
	v := &view{
		FileSystem: filesys.MakeFsInMemory(), canceled: ctx.Err, source: source, parameters: app.Parameters,
		used: map[string]bool{}, stamps: map[string]string{}, below: map[string]string{},
	}
	target, err := v.layOut(app)
	if err != nil {
		return nil, err
	}
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() {
		if v.ownSchema {
			openapi.ResetOpenAPI() // It would change how the next application's patches merge.
		}
	}()

	options := krusty.MakeDefaultOptions() // Plugins, Helm and files outside a kustomization's folder are off.
	options.Reorder = krusty.ReorderOptionUnspecified
	resources, err := krusty.MakeKustomizer(options).Run(v, path.Join(mount, target))
	if v.refusal != nil {
		return nil, v.refusal // The library takes some failed reads for a missing file.
	}
	if err != nil {
		return nil, withoutContent(err)
	}
	out := &Output{Stamps: v.stamps}
	for _, resource := range resources.Resources() {
		data, err := resource.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", resource.CurId(), withoutContent(err))
		}
		out.Objects = append(out.Objects, data)
	}
	for name := range app.Parameters {
		if !v.used[name] {
			out.Unused = append(out.Unused, name)
		}
	}
	slices.Sort(out.Unused)
	return out, nil
}

// layOut returns the folder to build, having stacked the overlays on the base in their order.
func (v *view) layOut(app Application) (string, error) {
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
	if len(app.Overlays) == 0 && v.hasKustomization(dir) {
		return dir, nil
	}
	top := path.Join(dir, "base")
	if !v.hasKustomization(top) {
		if len(app.Overlays) > 0 {
			return "", fmt.Errorf("overlays need a kustomization in %s", path.Join(app.Path, "base"))
		}
		return "", fmt.Errorf("there is no kustomization in %q or in its base folder", app.Path)
	}
	for _, name := range app.Overlays {
		overlay := path.Join(dir, "overlays", name)
		if !fs.ValidPath(name) || name == "." {
			return "", fmt.Errorf("overlay %q leaves the overlays folder", name)
		}
		if !v.hasKustomization(overlay) {
			return "", fmt.Errorf("overlay %q: there is no kustomization in %s", name, path.Join(app.Path, "overlays", name))
		}
		if _, twice := v.below[overlay]; !twice {
			v.below[overlay], top = top, overlay
		}
	}
	return top, nil
}

func (v *view) hasKustomization(dir string) bool {
	return slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(file string) bool {
		name := path.Join(dir, file)
		v.stamps[name] = v.source.Stamp(name)
		_, err := v.source.IsDir(name)
		return !errors.Is(err, fs.ErrNotExist)
	})
}

var (
	quotedConfig = regexp.MustCompile("(?s)with config: `.*`")
	// quotesContent matches from where the library's messages start to quote a patch, a literal or a value.
	quotesContent = regexp.MustCompile("(?s)(\n|\\[patch:|literal source|line \\[|decoding |for patch |in object |map\\[|[`{]).*")
)

// withoutContent keeps the place and the cause of an error, and cuts it where it might quote a Secret.
func withoutContent(err error) error {
	message := quotedConfig.ReplaceAllString(err.Error(), "")
	message = quotesContent.ReplaceAllString(strings.TrimSpace(message), "$1 (the rest is withheld; kustomize build shows it)")
	return errors.New(strings.NewReplacer(mount+"/", "", "\n", "").Replace(message))
}
