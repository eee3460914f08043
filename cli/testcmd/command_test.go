package testcmd_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/testcmd"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/log"
	"github.com/watchwright/watchwright/handlers/metrics"
	"github.com/watchwright/watchwright/handlers/restart"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/internal/specfile"
)

// run returns all that the command prints, with its error.
func run(t *testing.T, paths ...string) (output string, passed bool) {
	t.Helper()
	var registry engine.Registry
	registry.Register("log", log.New)
	registry.Register("metrics", metrics.New)
	registry.Register("restart", restart.New)
	registry.Register("template", template.New)
	var out bytes.Buffer
	root := &cobra.Command{SilenceUsage: true}
	testcmd.Add(root, &registry)
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(append([]string{"test"}, paths...))
	err := root.ExecuteContext(t.Context())
	return out.String(), err == nil
}

func TestEveryRecipePassesItsTests(t *testing.T) {
	const dir = "../../examples/recipes"
	out, passed := run(t, dir)
	if !passed {
		t.Fatal(out)
	}
	recipes, err := specfile.List(dir)
	if err != nil || len(recipes) == 0 {
		t.Fatalf("no recipes: %v", err)
	}
	for _, recipe := range recipes {
		if !strings.Contains(out, strings.TrimSuffix(recipe, ".yaml")+"_test.yaml: passed") {
			t.Errorf("%s has no tests", recipe)
		}
	}
}

func TestHandlersBehaveAsInACluster(t *testing.T) {
	if out, passed := run(t, "testdata"); !passed {
		t.Fatal(out)
	}
}

const spec = `apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: maps, apiVersion: v1, kind: ConfigMap, labelSelector: copy, handlers: [copy, gauges, log]}
handlers:
  - name: copy
    type: template
    config:
      children:
        copy:
          object: {apiVersion: v1, kind: Secret, metadata: {name: "${object.metadata.name}"}, stringData: {a: "${object.data.a}", b: two}}
      patch: {metadata: {labels: {seen: "true"}}}
      status: {copies: 1}
  - {name: gauges, type: metrics, config: {gauges: [{name: keys, help: Keys., value: size(object.data)}]}}
`

func TestFailures(t *testing.T) {
	const start = `cases:
  - name: the case
    objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {copy: ""}}, data: {a: one}}]
`
	const expect = start + "    expect:\n      "
	for name, test := range map[string]struct{ file, want string }{
		"a Secret's value": {expect + "children:\n        - kind: Secret\n          metadata: {name: a}\n          stringData:\n            a: uno",
			"FAIL  the case\n  s_test.yaml:9: children: Secret default/a: stringData.a\n    - uno\n    + one\n"},
		"a field that a whole child lacks": {expect + "whole: true\n      children: [{kind: Secret, metadata: {name: a}, stringData: {a: one}}]",
			"s_test.yaml:6: children: Secret default/a: stringData.b\n    - (absent)\n    + two"},
		"a field that must be absent": {expect + "children: [{kind: Secret, metadata: {name: a}, data: {b: null}}]", "stringData.b\n    - null\n    + two"},
		"a child too many":            {expect + "children: []", "s_test.yaml:5: children: Secret default/a is not expected\n    + apiVersion: v1"},
		"a child too few":             {expect + "children: [{kind: Secret, metadata: {name: b}}]", "s_test.yaml:5: children: Secret b is missing"},
		"a patch":                     {expect + "patches: []", "patches: ConfigMap default/a is not expected"},
		"a status":                    {expect + "status: [{kind: ConfigMap, metadata: {name: a}, status: {copies: 2}}]", "status.copies\n    - 2\n    + 1"},
		"a deletion too few":          {expect + "deletions: [Secret a]", "s_test.yaml:5: deletions: it was not deleted\n    - Secret a"},
		"a deletion too many": {start + "    steps:\n      - delete: [ConfigMap a]\n        expect: {deletions: []}",
			"s_test.yaml:6: deletions: it is not expected\n    + Secret default/a\nError"},
		"a gauge":                 {expect + "gauges: [{name: keys, value: 2}]", "s_test.yaml:5: gauges: keys: value\n    - 2\n    + 1"},
		"a series":                {expect + "gauges: []", "gauges: a series is not expected"},
		"no error":                {expect + "error: oops", "s_test.yaml:5: error: there is none"},
		"an error":                {strings.Replace(expect, "{a: one}", "{b: one}", 1) + "deletions: []", "no such key: a"},
		"another error":           {strings.Replace(expect, "{a: one}", "{b: one}", 1) + "error: oops", "error: it lacks this text"},
		"nothing selected":        {strings.Replace(expect, "copy:", "kopy:", 1) + "children: []", "s_test.yaml:2: no watch selects any"},
		"a handler that is left":  {expect + "children: []", "these handlers need a cluster, and are not run: log"},
		"nothing expected":        {start, "s_test.yaml:2: the case expects nothing"},
		"a list with no value":    {expect + "deletions: []\n      children:", "s_test.yaml:6: children has no value"},
		"no case":                 {"# later", "s_test.yaml: it has no case"},
		"a misspelt field":        {expect + "chilren: []", `s_test.yaml:5: there is no field "chilren" here`},
		"a mapping for a list":    {expect + "children: {kind: Secret}", "s_test.yaml:5: this must be a list"},
		"a time":                  {expect + "deletions: []\n    time: noon", "s_test.yaml:6: this must be a time"},
		"a second document":       {expect + "deletions: []\n---\ncases: []", "s_test.yaml:6: a second document"},
		"an alias that is a loop": {"cases: &a [*a]", "contains itself"},
		"deleting what is absent": {expect + "deletions: []\n    delete: [Secret b]", "s_test.yaml:6: Secret b does not exist"},
		"a spec that is absent":   {"spec: other.yaml\n" + expect + "deletions: []", "s_test.yaml: its spec cannot be loaded"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for file, text := range map[string]string{"s.yaml": spec, "s_test.yaml": test.file} {
				if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if out, passed := run(t, "."); passed || !strings.Contains(out, test.want) {
				t.Errorf("passed = %v, want a failure with\n%s\ngot\n%s", passed, test.want, out)
			}
		})
	}
}

func TestAPathWithNoCaseFails(t *testing.T) {
	for _, path := range []string{t.TempDir(), filepath.Join("testdata", "children.yaml")} {
		if out, passed := run(t, "testdata/children_test.yaml", path); passed || !strings.Contains(out, path+" has no case") {
			t.Errorf("passed = %v:\n%s", passed, out)
		}
	}
}
