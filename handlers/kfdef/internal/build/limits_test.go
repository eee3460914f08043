package build

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

const objectHeader = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"

// laughs has nine levels of nine aliases.
func laughs() string {
	text := objectHeader + "l0: &l0 [x]\n"
	for i := range 9 {
		text += fmt.Sprintf("l%d: &l%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*l%d, ", i), 9))
	}
	return text
}

func TestAliasesAreBoundedWhereverKustomizeParsesYAML(t *testing.T) {
	t.Parallel()
	for bomb, want := range map[string]string{
		objectHeader + "data: &a {b: *a}\n":  "an alias contains itself",
		objectHeader + "data: &a {<<: *a}\n": "an alias contains itself",
		laughs():                             "aliases add more than the limit of 16 MiB",
		objectHeader + "a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 200) + "]\n": "aliases add more",
	} {
		inline := strconv.Quote(bomb)
		plugin := "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, patch: " + inline + "}"
		files := map[string]string{
			"a.yaml": configMap, "bomb.yaml": bomb, "plugin.yaml": plugin,
			"second.yaml":        configMap + "\n...\n]not YAML\n---\n" + bomb,
			"crlf.yaml":          strings.ReplaceAll(configMap+"\n--- # note\n"+bomb, "\n", "\r\n"),
			"indented.yaml":      "  " + bomb,
			"base/Kustomization": bomb,
		}
		for _, kustomization := range []string{
			bomb,
			"resources: [bomb.yaml]",
			"resources: [second.yaml]",
			"resources: [crlf.yaml]",
			"resources: [base]",
			"components: [base]",
			"patches: [{path: bomb.yaml}]",
			"patches: [{path: indented.yaml}]",
			"patches: [{patch: " + inline + "}]",
			"patches: [{patch: " + strings.ReplaceAll(inline, "&", `\x26`) + "}]",
			"patches: [{patch: !!binary " + base64.StdEncoding.EncodeToString([]byte(bomb)) + "}]",
			"patchesStrategicMerge: [bomb.yaml]",
			"patchesStrategicMerge: [" + inline + "]",
			"patchesJson6902: [{target: {name: a}, path: bomb.yaml}]",
			"patchesJson6902: [{target: {name: a}, patch: " + inline + "}]",
			"replacements: [{path: bomb.yaml}]",
			"crds: [bomb.yaml]",
			"configurations: [bomb.yaml]",
			"openapi: {path: bomb.yaml}",
			"generators: [bomb.yaml]",
			"validators: [" + inline + "]",
			"transformers: [plugin.yaml]",
			"transformers: [" + strconv.Quote(plugin) + "]",
		} {
			files["kustomization.yaml"] = kustomization
			if _, err := run(t, files, Application{}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.150q: got %.300v, want %q", kustomization, err, want)
			}
		}
	}
}

func TestAliasesAndTextThatLooksLikeThemWork(t *testing.T) {
	t.Parallel()
	out, err := run(t, map[string]string{
		"kustomization.yaml": "resources: [a.yaml]\nconfigMapGenerator: [{name: b, files: [run.sh]}]",
		"a.yaml":             "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, labels: &l {k: v}}\ndata: {<<: *l, cmd: 'a && ls *a'}",
		"run.sh":             "#!/bin/sh\ncase $1 in\n*a) ls &>/dev/null ;;\nesac\n",
	}, Application{})
	if err != nil || len(out.Objects) != 2 || !strings.Contains(string(out.Objects[0]), `"k":"v"},"kind"`) {
		t.Errorf("got %+v, %v", out, err)
	}
}

func TestBuildsAreBounded(t *testing.T) {
	t.Parallel()
	diamonds := map[string]string{"app/kustomization.yaml": "resources: [../0]", "30/kustomization.yaml": "resources: [a.yaml]", "30/a.yaml": configMap}
	for i := range 30 {
		diamonds[fmt.Sprintf("%d/kustomization.yaml", i)] = fmt.Sprintf("resources: [../%da, ../%[1]db]", i)
		for _, side := range []string{"a", "b"} {
			diamonds[fmt.Sprintf("%d%s/kustomization.yaml", i, side)] = fmt.Sprintf("namePrefix: %s\nresources: [../%d]", side, i+1)
		}
	}
	object := func(text string) map[string]string {
		return map[string]string{"app/kustomization.yaml": "resources: [a.yaml]", "app/a.yaml": text}
	}
	copies := object(objectHeader + "data: {k: " + strings.Repeat("x", 100_000) + "}")
	copies["app/kustomization.yaml"] += "\npatches: [{target: {name: a}, path: copies.yaml}]"
	for i := range 40 {
		copies["app/copies.yaml"] += fmt.Sprintf("- {op: copy, from: /data, path: /data/k%d}\n", i)
	}
	for name, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"diamonds":    {diamonds, "30/kustomization.yaml: the build includes it more than 1000 times"},
		"self":        {map[string]string{"app/kustomization.yaml": "resources: [.]"}, "cycle detected"},
		"cycle":       {map[string]string{"app/kustomization.yaml": "resources: [../b]", "b/kustomization.yaml": "bases: [../app]"}, "cycle detected"},
		"linked loop": {map[string]string{"app/kustomization.yaml": "resources: [loop]", "app/loop": "->."}, "too many"},
		"nesting":     {object(objectHeader + "data: " + strings.Repeat("{a: ", 5000) + strings.Repeat("}", 5000)), "app/a.yaml: its YAML nests deeper"},
		"values":      {object(objectHeader + "data: [" + strings.Repeat("0,", 3_000_000) + "]"), "larger than the limit of 256 MiB"},
		"objects":     {object(strings.Repeat(objectHeader+"---\n", 10_001)), "limit of 10000 objects"},
		"copies":      {copies, "exceeding the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := run(t, c.files, Application{Path: "app"})
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %.600v, want %q", err, c.want)
			}
		})
	}
}
