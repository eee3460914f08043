package kfdef

import (
	"context"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/kfdef/internal/build"
	"github.com/watchwright/watchwright/handlers/kfdef/internal/repo"
)

const (
	instanceAnnotation = "kfctl.kubeflow.io/kfdef-instance"
	// stackName is the application by which kfctl recognises a KfDef that uses stacks.
	stackName = "kubeflow-apps"
)

type spec struct {
	Repos []struct {
		Name string `json:"name"`
		URI  string `json:"uri"`
	} `json:"repos"`
	Applications []application `json:"applications"`
}

type application struct {
	Name            string `json:"name"`
	KustomizeConfig struct {
		RepoRef struct {
			Name string `json:"name"`
			Path string `json:"path"`
		} `json:"repoRef"`
		Overlays   []string `json:"overlays"`
		Parameters []struct {
			Name  string `json:"name"`
			Value string `json:"value"`
		} `json:"parameters"`
	} `json:"kustomizeConfig"`
}

// rendering is a built spec. It is kept between reconciles, because every change to a child triggers one.
type rendering struct {
	spec    spec
	objects [][]byte
	// notes describe the parts of the spec that had no effect.
	notes []string
	// stamps has, for each folder repo, the files that the build depends on.
	stamps map[string]map[string]string
}

// isCurrent reports whether building want again would give the same objects.
func (r *rendering) isCurrent(ctx context.Context, opener *repo.Opener, want spec) bool {
	if !reflect.DeepEqual(r.spec, want) {
		return false
	}
	for uri, stamps := range r.stamps {
		source, err := opener.Open(ctx, uri)
		if err != nil {
			return false
		}
		same := true
		for name, stamp := range stamps {
			same = same && source.Stamp(name) == stamp
		}
		if _ = source.Close(); !same {
			return false
		}
	}
	return true
}

// render builds every application or fails, because applying only some of them would prune the others.
func render(ctx context.Context, opener *repo.Opener, s spec, kfdef engine.Ref) (*rendering, error) {
	uris := map[string]string{}
	for _, r := range s.Repos {
		if first, twice := uris[r.Name]; twice && first != r.URI {
			return nil, fmt.Errorf("spec.repos gives %q two addresses", r.Name)
		}
		uris[r.Name] = r.URI
	}
	sources := map[string]repo.Repo{}
	defer func() {
		for _, source := range sources {
			_ = source.Close()
		}
	}()
	r := &rendering{spec: s, stamps: map[string]map[string]string{}}
	stack := slices.ContainsFunc(s.Applications, func(app application) bool { return app.Name == stackName })
	for _, app := range r.distinct(s.Applications) {
		ref := app.KustomizeConfig.RepoRef
		uri, ok := uris[ref.Name]
		if !ok {
			return nil, fmt.Errorf("application %q: spec.repos has no %q", app.Name, ref.Name)
		}
		if sources[uri] == nil {
			source, err := opener.Open(ctx, uri)
			if err != nil {
				return nil, fmt.Errorf("repo %q: %w", ref.Name, err)
			}
			sources[uri] = source
		}
		if err := r.add(ctx, sources[uri], uri, r.settings(app, kfdef, stack)); err != nil {
			return nil, fmt.Errorf("application %q: %w", app.Name, err)
		}
	}
	return r, nil
}

// distinct drops an entry that repeats the name, the repo and the path of an earlier one.
func (r *rendering) distinct(all []application) []application {
	var apps []application
	seen := map[[3]string]application{}
	for _, app := range all {
		app.KustomizeConfig.RepoRef.Path = path.Clean(app.KustomizeConfig.RepoRef.Path)
		key := [3]string{app.Name, app.KustomizeConfig.RepoRef.Name, app.KustomizeConfig.RepoRef.Path}
		if first, twice := seen[key]; !twice {
			seen[key], apps = app, append(apps, app)
		} else if !reflect.DeepEqual(first, app) {
			r.notes = append(r.notes, fmt.Sprintf("application %q is listed again with other settings, which are ignored", app.Name))
		}
	}
	return apps
}

// settings translates an entry of spec.applications for the builder.
func (r *rendering) settings(app application, kfdef engine.Ref, stack bool) build.Application {
	config := app.KustomizeConfig
	out := build.Application{
		Name: app.Name, Path: config.RepoRef.Path, Parameters: map[string]string{},
		KfDef: types.NamespacedName{Namespace: kfdef.Namespace, Name: kfdef.Name}, Stack: stack,
	}
	if stack {
		if len(config.Overlays)+len(config.Parameters) > 0 {
			r.notes = append(r.notes, fmt.Sprintf("application %q has overlays or parameters, which are ignored in a KfDef with %s", app.Name, stackName))
		}
		return out
	}
	out.Overlays = config.Overlays
	for _, p := range config.Parameters {
		if p.Value != "" { // As in kfctl, an empty value leaves the repo's own.
			out.Parameters[p.Name] = p.Value
		}
	}
	return out
}

func (r *rendering) add(ctx context.Context, source repo.Repo, uri string, app build.Application) error {
	out, err := build.Run(ctx, source, app)
	if err != nil {
		return err
	}
	r.objects = append(r.objects, out.Objects...)
	for _, name := range out.Unused {
		if name != "namespace" || app.Parameters[name] != app.KfDef.Namespace {
			r.notes = append(r.notes, fmt.Sprintf("application %q has no parameter %q", app.Name, name))
		}
	}
	if repo.IsFolder(uri) {
		// The earlier stamp wins, so that a change between two builds is seen.
		maps.Copy(out.Stamps, r.stamps[uri])
		r.stamps[uri] = out.Stamps
	}
	return nil
}

// desired decodes the objects and annotates them as kfctl does.
func (r *rendering) desired(kfdef engine.Ref) ([]children.Child, error) {
	desired := make([]children.Child, len(r.objects))
	for i, data := range r.objects {
		obj := &unstructured.Unstructured{}
		if err := kjson.Unmarshal(data, &obj.Object); err != nil {
			return nil, err
		}
		if annotations, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "metadata", "annotations"); annotations == nil {
			obj.SetAnnotations(map[string]string{})
		}
		err := unstructured.SetNestedField(obj.Object, kfdef.Name+"."+kfdef.Namespace, "metadata", "annotations", instanceAnnotation)
		if err != nil {
			return nil, fmt.Errorf("%s %q: its annotations are not an object", obj.GetKind(), obj.GetName())
		}
		desired[i].Object = obj
	}
	return desired, nil
}
