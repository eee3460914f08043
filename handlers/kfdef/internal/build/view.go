package build

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/handlers/kfdef/internal/repo"
)

const (
	// mount is where kustomize sees the repo. It is not "/", so that a ".." that leaves the repo can be detected.
	mount      = "/watchwright-repo"
	paramsFile = "params.env"
	// generatedDir holds the kustomization that sets the namespace. It is outside the repo, so it hides no file.
	generatedDir = "/watchwright-generated"
)

// view is the file system that one build sees: the repo, read-only, with overlays stacked and parameters set.
type view struct {
	// FileSystem is empty, and answers the calls that a build does not make.
	filesys.FileSystem
	canceled func() error
	source   repo.Repo
	app      Application

	// generated is the kustomization in generatedDir, if the build has one.
	generated []byte
	// base is the application's base folder, if it is built under kfctl's rules.
	base string
	// below maps an overlay's folder to the one that it is stacked on.
	below map[string]string

	// unused has the parameters that have had no effect so far.
	unused    map[string]string
	stamps    map[string]string
	usage     usage
	ownSchema bool
	// refusal is the first violation of a rule or a limit. Nothing is read after it.
	refusal error
}

func (v *view) refuse(err error) error {
	if v.refusal == nil {
		v.refusal = err
	}
	return v.refusal
}

// name converts an absolute path from kustomize to a name in the repo.
func (v *view) name(abs string) (string, error) {
	rest, ok := strings.CutPrefix(path.Clean(abs)+"/", mount+"/")
	if !ok {
		return "", v.refuse(errors.New("a kustomization refers to a path outside the repo"))
	}
	return path.Clean(rest), v.refusal
}

func (v *view) CleanedAbs(abs string) (filesys.ConfirmedDir, string, error) {
	if v.generated != nil && abs == generatedDir {
		return generatedDir, "", nil
	}
	name, err := v.name(abs)
	if err != nil {
		return "", "", err
	}
	v.stamps[name] = v.source.Stamp(name)
	isDir, err := v.source.IsDir(name)
	if err != nil {
		return "", "", err
	}
	if abs = path.Clean(abs); isDir {
		return filesys.ConfirmedDir(abs), "", nil
	}
	return filesys.ConfirmedDir(path.Dir(abs)), path.Base(abs), nil
}

func (v *view) ReadFile(abs string) ([]byte, error) {
	if v.generated != nil && path.Dir(abs) == generatedDir {
		if path.Base(abs) != konfig.DefaultKustomizationFileName() {
			return nil, fs.ErrNotExist
		}
		return v.generated, nil
	}
	name, err := v.name(abs)
	if err != nil {
		return nil, err
	}
	data, err := v.read(name)
	if err != nil {
		return nil, err
	}
	switch {
	case isKustomization(name):
		if data, err = v.kustomization(path.Dir(name), data); err != nil {
			return nil, v.refuse(fmt.Errorf("%s: %w", name, err))
		}
	case path.Base(name) == paramsFile:
		data = v.setParameters(path.Dir(name), data)
	}
	return data, nil
}

// read returns a file as the repo has it, if the build is still within its limits.
func (v *view) read(name string) ([]byte, error) {
	if err := v.canceled(); err != nil {
		return nil, v.refuse(err)
	}
	v.stamps[name] = v.source.Stamp(name)
	data, err := v.source.ReadFile(name)
	if err != nil {
		return nil, err
	}
	if err := v.usage.addFile(name, data); err != nil {
		return nil, v.refuse(fmt.Errorf("%s: %w", name, err))
	}
	return data, nil
}

func isKustomization(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), path.Base(name))
}

// kustomization checks a kustomization before kustomize acts on it, and points an overlay at the layer below.
func (v *view) kustomization(dir string, data []byte) ([]byte, error) {
	var k types.Kustomization
	if err := k.Unmarshal(data); err != nil {
		return nil, withoutContent(err)
	}
	k.FixKustomization()
	if err := v.checkLocal(dir, &k); err != nil {
		return nil, err
	}
	v.ownSchema = v.ownSchema || len(k.OpenAPI) > 0
	below, isOverlay := v.below[dir]
	if !isOverlay {
		return data, nil
	}
	relative, err := filepath.Rel(dir, below)
	if err != nil {
		return nil, err
	}
	// The base, and any overlay that this one builds on, are part of the layer below already.
	included := map[string]bool{}
	for layer := below; layer != ""; layer = v.below[layer] {
		included[layer] = true
	}
	others := slices.DeleteFunc(k.Resources, func(entry string) bool { return included[path.Join(dir, entry)] })
	k.Resources = append([]string{filepath.ToSlash(relative)}, others...)
	k.APIVersion, k.Kind = types.KustomizationVersion, types.KustomizationKind // It may be a Component.
	return yaml.Marshal(k)
}
