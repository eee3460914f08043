package crcache

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

type versions struct{ clientGo, controllerRuntime string }

// supportedVersions reads the manual's table, oldest first. A row may have no controller-runtime.
func supportedVersions(t *testing.T) (all []versions) {
	for _, row := range regexp.MustCompile(`(?m)^\| (v0\.\S+) \| (v0\.\S+)?`).FindAllStringSubmatch(manual(t), -1) {
		all = append(all, versions{row[1], row[2]})
	}
	if len(all) < 3 {
		t.Fatalf("the manual lists only %v", all)
	}
	return all
}

// Compiling client-go takes minutes for each version. Checking types takes seconds, and finds the same errors.
func TestSupportedVersionsTypeCheck(t *testing.T) {
	t.Parallel()
	module := cluster.Path("crcache")
	for _, v := range supportedVersions(t)[1:] {
		tmp := t.TempDir()
		modfile := "-modfile=" + write(t, filepath.Join(tmp, "go.mod"), read(t, module, "go.mod"))
		write(t, filepath.Join(tmp, "go.sum"), read(t, module, "go.sum"))
		get, packages := []string{"get", modfile, "k8s.io/client-go@" + v.clientGo}, "./informers/..."
		if v.controllerRuntime != "" {
			get, packages = append(get, controllerRuntime+"@"+v.controllerRuntime), "./..."
		}
		run(t, module, nil, "go", get...)
		listed := run(t, module, []string{"CGO_ENABLED=0"}, "go", "list", modfile, "-mod=mod", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap", packages)
		if !strings.Contains(listed, "client-go@"+v.clientGo+"/") {
			t.Errorf("%v: the build has another client-go", v)
		}
		typeCheck(t, v, listed)
	}
}

type importer func(path string) *types.Package

func (i importer) Import(path string) (*types.Package, error) { return i(path), nil }

// typeCheck takes what go list prints, in which a package follows its imports.
func typeCheck(t *testing.T, v versions, listed string) {
	checked, positions := map[string]*types.Package{"unsafe": types.Unsafe}, token.NewFileSet()
	for list := json.NewDecoder(strings.NewReader(listed)); list.More(); {
		var pkg struct {
			ImportPath, Dir string
			GoFiles         []string
			ImportMap       map[string]string
		}
		if cluster.Must(t, list.Decode(&pkg)); checked[pkg.ImportPath] != nil {
			continue
		}
		var files []*ast.File
		for _, name := range pkg.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(pkg.Dir, name), nil, parser.SkipObjectResolution)
			cluster.Must(t, err)
			files = append(files, file)
		}
		ours := strings.HasPrefix(pkg.ImportPath, project)
		config := types.Config{IgnoreFuncBodies: !ours, Importer: importer(func(path string) *types.Package {
			if vendored, ok := pkg.ImportMap[path]; ok {
				path = vendored
			}
			return checked[path]
		})}
		var err error
		if checked[pkg.ImportPath], err = config.Check(pkg.ImportPath, positions, files, nil); err != nil {
			t.Fatalf("%v: %v", v, err)
		}
	}
}
