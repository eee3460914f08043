package build

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/handlers/kfdef/internal/repo"
)

const configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: v}}"

// run builds from a repo of these files. Text that starts with "->" makes a link.
func run(t *testing.T, files map[string]string, app Application) (*Output, error) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "repo")
	for name, text := range files {
		file := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(file), 0o700)
		if target, isLink := strings.CutPrefix(text, "->"); err == nil && isLink {
			err = os.Symlink(target, file)
		} else if err == nil {
			err = os.WriteFile(file, []byte(text), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	source, err := repo.NewOpener([]*url.URL{{Scheme: "file", Path: dir}}, 1, "").Open(t.Context(), "file://"+dir)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = source.Close() }()
	app.KfDef = platform
	return Run(t.Context(), source, app)
}

func TestOverlaysAndParameters(t *testing.T) {
	merge := func(literals string) string {
		return "configMapGenerator: [{name: a, behavior: merge, literals: [" + literals + "]}]\n"
	}
	files := map[string]string{
		"app/base/kustomization.yaml":           "configMapGenerator: [{name: a, env: params.env}]\ngeneratorOptions: {disableNameSuffixHash: true}",
		"app/base/params.env":                   "# note\ncolor=red\nsize=1\n",
		"app/overlays/one/kustomization.yaml":   "bases: [../../base]\n" + merge("one=1, last=one"),
		"app/overlays/two/kustomization.yaml":   "resources: [../../base/]\n" + merge("two=2, last=two"),
		"app/overlays/part/kustomization.yaml":  "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n" + merge("part=3"),
		"app/overlays/built/kustomization.yaml": "resources: [../one]\n" + merge("built=4"),
	}
	for want, app := range map[string]Application{
		`{"color":"red","size":"1"}`:                                    {Path: "app"},
		`{"color":"a: b=$(c)","size":"1"}`:                              {Path: "app/", Parameters: map[string]string{"color": "a: b=$(c)"}},
		`{"color":"red","last":"two","one":"1","size":"1","two":"2"}`:   {Path: "app", Overlays: []string{"one", "two", "one"}},
		`{"color":"red","last":"one","one":"1","size":"1","two":"2"}`:   {Path: "app", Overlays: []string{"two", "one"}},
		`{"color":"red","part":"3","size":"1"}`:                         {Path: "app", Overlays: []string{"part"}},
		`{"built":"4","color":"red","last":"one","one":"1","size":"1"}`: {Path: "app", Overlays: []string{"one", "built"}},
		`{"color":"red","last":"one","one":"1","size":"9"}`:             {Path: "app/overlays/one", Parameters: map[string]string{"size": "9"}},
	} {
		out, err := run(t, files, app)
		if err != nil {
			t.Errorf("%+v: %v", app, err)
		} else if len(out.Objects) != 1 || !strings.Contains(string(out.Objects[0]), `"data":`+want) || len(out.Unused) > 0 {
			t.Errorf("%+v: got %s, unused %v; want data %s", app, out.Objects, out.Unused, want)
		}
	}
	out, err := run(t, files, Application{Path: "app", Parameters: map[string]string{"shape": "round"}})
	if err != nil || !slices.Equal(out.Unused, []string{"shape"}) {
		t.Errorf("an unknown parameter gave %+v, %v", out, err)
	}
}

func TestNothingOutsideTheRepoIsRead(t *testing.T) {
	for name, c := range map[string]struct {
		kustomization string
		app           Application
		want          string
	}{
		"path":           {app: Application{Path: "../outside"}, want: "leaves the repo"},
		"absolute path":  {app: Application{Path: "/app"}, want: "leaves the repo"},
		"linked path":    {app: Application{Path: "app/door"}, want: "escapes"},
		"overlay":        {app: Application{Path: "layered", Overlays: []string{"../../../outside"}}, want: "leaves the overlays folder"},
		"parameter":      {app: Application{Path: "app", Parameters: map[string]string{"a": "b\nc=d"}}, want: "line break"},
		"base":           {kustomization: "resources: [../../outside]", want: "outside the repo"},
		"file":           {kustomization: "resources: [../../outside/a.yaml]", want: "outside the repo"},
		"linked base":    {kustomization: "resources: [door]", want: "escapes"},
		"linked file":    {kustomization: "configMapGenerator: [{name: a, files: [door/a.yaml]}]", want: "escapes"},
		"missing folder": {app: Application{Path: "absent"}, want: `path "absent"`},
		"no overlay":     {app: Application{Path: "layered", Overlays: []string{"absent"}}, want: `overlay "absent"`},
	} {
		t.Run(name, func(t *testing.T) {
			if c.app.Path == "" {
				c.app.Path = "app"
			}
			_, err := run(t, map[string]string{
				"app/kustomization.yaml": c.kustomization, "layered/base/kustomization.yaml": "resources: []", "app/door": "->../../outside",
				"../outside/kustomization.yaml": "resources: [a.yaml]", "../outside/a.yaml": configMap,
			}, c.app)
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestRemotesAndPluginsAreOff(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was requested", r.URL) }))
	defer server.Close()
	const off = "remote bases and files are off"
	patcher := "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, Path: 'URL'}"
	for kustomization, want := range map[string]string{
		"resources: ['URL']":                                  off,
		"bases: ['URL']":                                      off,
		"resources: [../nested]":                              off,
		"components: ['git::URL']":                            off,
		"crds: ['URL']":                                       off,
		"configurations: ['URL']":                             off,
		"openapi: {path: 'URL'}":                              off,
		"patches: [{path: 'URL'}]":                            off,
		"patchesStrategicMerge: ['URL']":                      off,
		"patchesJson6902: [{path: 'URL', target: {name: a}}]": off,
		"replacements: [{path: 'URL'}]":                       off,
		"configMapGenerator: [{name: a, files: ['k=URL']}]":   off,
		"secretGenerator: [{name: a, env: 'URL'}]":            off,
		"generators: ['URL']":                                 off,
		"transformers: [patcher.yaml]":                        off,
		`validators: ["` + patcher + `"]`:                     off,
		"transformers: [../nested]":                           "inline or name a file",
		"generators: [plugin.yaml]":                           "plugins are off",
		"helmCharts: [{name: a}]":                             "helmCharts are off",
	} {
		fill := strings.NewReplacer("URL", server.URL+"/team/repo").Replace
		_, err := run(t, map[string]string{
			"app/kustomization.yaml": fill(kustomization), "app/patcher.yaml": fill(patcher),
			"app/plugin.yaml":           "{apiVersion: example.test/v1, kind: Plugin, metadata: {name: p}}",
			"nested/kustomization.yaml": fill("resources: ['URL']"),
		}, Application{Path: "app"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", kustomization, err, want)
		}
	}
}

func TestWhatLooksRemote(t *testing.T) {
	for entry, want := range map[string]bool{
		"GitHub.com/team/repo": true, "git@forge.example:team/repo": true, "ssh://forge.example/team/repo": true, "file:///repo": true,
		"../base": false, "github.yaml": false, "key=file": false, "icons/logo@2x.png": false,
	} {
		if isRemote(entry) != want {
			t.Errorf("isRemote(%q) is not %v", entry, want)
		}
	}
}

func TestBuiltInTransformersAndURLsAsDataWork(t *testing.T) {
	out, err := run(t, map[string]string{
		"kustomization.yaml": "resources: [a.yaml]\ntransformers: [notes.yaml]\n" +
			`patchesStrategicMerge: ["{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: 'x=https://docs.example'}}"]`,
		"a.yaml": configMap,
		"notes.yaml": "{apiVersion: builtin, kind: AnnotationsTransformer, metadata: {name: n1}, annotations: {docs: 'https://docs.example'}, " +
			"fieldSpecs: [{path: metadata/annotations, create: true}]}",
	}, Application{})
	if err != nil || strings.Count(string(out.Objects[0]), "https://docs.example") != 2 {
		t.Errorf("got %+v, %v", out, err)
	}
}

func TestErrorsQuoteNoSecret(t *testing.T) {
	for _, kustomization := range []string{
		"secretGenerator: [{name: a, literals: [hunter2]}]",
		"secretGenerator: [{name: a, literals: [k=hunter2], envs: [absent.env]}]",
		"secretGenerator: [{name: a, envs: [bad.env]}]",
		"secretGenerator: [{name: a, literals: k=hunter2}]",
		"patches: [{patch: 'stringData: {k: hunter2}'}]",
		`patches: [{patch: '[{"op": "add", "path": "/data/k", "value": "hunter2"}]'}]`,
		`patchesStrategicMerge: ["kind: Secret\nstringData:\n  k: hunter2"]`,
		`patchesStrategicMerge: ["{kind: Secret, stringData: {k: hunter2}}"]`,
		"resources: [nameless.yaml]",
		"resources: [broken.yaml]",
	} {
		_, err := run(t, map[string]string{
			"kustomization.yaml": kustomization, "bad.env": "k=hunter2\xff",
			"nameless.yaml": "{apiVersion: v1, kind: Secret, stringData: {k: hunter2}}",
			"broken.yaml":   "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {k: hunter2: [",
		}, Application{})
		if err == nil || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "104 117 110") { // "hun" as bytes.
			t.Errorf("%s: got %v", kustomization, err)
		}
	}
}
