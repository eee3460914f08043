//go:build compat

package compat

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestGoAPI(t *testing.T) {
	t.Parallel()
	apidiff := filepath.Join(t.TempDir(), "apidiff")
	current.run(t, "go", "-C", "test/tools/apidiff", "build", "-o", apidiff, "golang.org/x/exp/cmd/apidiff")

	// Commands, internal packages and the helpers under test/ and examples/ are not API.
	private := regexp.MustCompile(`/(internal|test|examples)(/|$)`)
	var checked int
	for pkg := range strings.FieldsSeq(released.run(t, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")) {
		if private.MatchString(pkg) {
			continue
		}
		checked++
		if _, err := run(t.Context(), current.dir, "go", "list", pkg); err != nil {
			broke(t, "package "+pkg+" is gone")
			continue
		}
		exported := filepath.Join(t.TempDir(), "api")
		released.run(t, apidiff, "-w", exported, pkg)
		for line := range strings.Lines(current.run(t, apidiff, "-incompatible", exported, pkg)) {
			broke(t, path.Base(pkg)+" "+strings.TrimSpace(line))
		}
	}
	if checked == 0 {
		t.Error("found no public package")
	}
}

var (
	commandLine  = regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)
	flagLine     = regexp.MustCompile(`(?m)^ +(-\w, )?(--[\w-]+)( \S+)?  +(.*)$`)
	defaultValue = regexp.MustCompile(`\(default [^ ]+\)$`)
)

// flags reads the help of a command and its subcommands. It returns each flag's default, and whether it takes a value.
func (v version) flags(t *testing.T, into map[string]string, command ...string) map[string]string {
	t.Helper()
	help, name := v.run(t, v.binary, append(command, "--help")...), strings.Join(command, " ")
	for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
		// Whether the help quotes a default depends on the name of the flag's type.
		into[name+" "+m[2]] = fmt.Sprintf("takes a value: %t %s", m[3] != "", strings.ReplaceAll(defaultValue.FindString(m[4]), `"`, ""))
		if m[1] != "" {
			into[name+" "+m[1][:2]] = m[2]
		}
	}
	_, subcommands, _ := strings.Cut(help, "Commands:")
	for _, m := range commandLine.FindAllStringSubmatch(subcommands, -1) {
		if m[1] != "help" {
			v.flags(t, into, append(command, m[1])...)
		}
	}
	return into
}

func TestFlags(t *testing.T) {
	t.Parallel()
	before := released.flags(t, map[string]string{})
	if got := before["run --metrics-bind-address"]; !strings.Contains(got, ":8080") {
		t.Fatalf("the help was not parsed: run --metrics-bind-address is %q", got)
	}
	wantKept(t, "flag", before, current.flags(t, map[string]string{}))
}

// leaves returns each scalar of a YAML or JSON document by its path. The items of a list share one path.
func leaves(t *testing.T, text string) map[string]string {
	t.Helper()
	found := map[string]string{}
	var visit func(path string, value any)
	visit = func(path string, value any) {
		found[path] = ""
		switch value := value.(type) {
		case map[string]any:
			for key, item := range value {
				visit(path+"."+key, item)
			}
		case []any:
			for _, item := range value {
				visit(path+"[]", item)
			}
		default:
			found[path] = fmt.Sprint(value)
		}
	}
	var document any
	cluster.Must(t, yaml.Unmarshal([]byte(text), &document))
	visit("", document)
	return found
}

func TestChartValues(t *testing.T) {
	const values = "deploy/chart/values.yaml"
	wantKept(t, "chart value", leaves(t, released.read(t, values)), leaves(t, current.read(t, values)))
}

func TestReleasedSpecsAreValid(t *testing.T) {
	t.Parallel()
	specs, err := filepath.Glob(filepath.Join(released.dir, "examples", "*", "spec.yaml"))
	if err != nil || len(specs) == 0 {
		t.Fatalf("found no example spec: %v", err)
	}
	recipes, err := specfile.List(filepath.Join(released.dir, "examples", "recipes"))
	cluster.Must(t, err)
	for _, spec := range append(specs, recipes...) {
		// This example names a handler type of its own program.
		if filepath.Base(filepath.Dir(spec)) != "embed" {
			current.run(t, current.binary, "validate", spec)
		}
	}
}
