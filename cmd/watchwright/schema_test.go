package main

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestSchemaFileIsUpToDate(t *testing.T) {
	program, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	want, err := exec.CommandContext(t.Context(), program, "schema").Output()
	cluster.Must(t, err)
	if got, err := os.ReadFile(cluster.Path("watchconfig", "schema.json")); !bytes.Equal(got, want) {
		t.Errorf("watchconfig/schema.json differs from the Go types (%v): run make schema", err)
	}
}

func TestSchemaFileKnowsEachHandlersConfig(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(cluster.Path("watchconfig", "schema.json"))
	cluster.Must(t, err)
	validate := func(text []byte) error {
		var spec any
		cluster.Must(t, yaml.Unmarshal(text, &spec))
		return schema.Validate(spec)
	}
	const header = "apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\n"
	var examples int
	cluster.Must(t, filepath.WalkDir(cluster.Path("examples"), func(path string, _ fs.DirEntry, err error) error {
		if text, _ := os.ReadFile(path); strings.HasSuffix(path, ".yaml") && bytes.Contains(text, []byte(header)) {
			examples++
			if err := validate(text); err != nil {
				t.Errorf("%s: %v\nIf a handler has a new setting, run make schema", path, err)
			}
		}
		return err
	}))
	if examples < 10 {
		t.Errorf("found only %d examples", examples)
	}
	for _, name := range []string{"hook", "kfdef", "kueue", "log", "metrics", "mpi", "restart", "template", "trainjob"} {
		err := validate([]byte(header + "watches: []\nhandlers: [{name: " + name + ", config: {misspelt: 1}}]"))
		if err == nil || !strings.Contains(err.Error(), "misspelt") {
			t.Errorf("an unknown setting of %s gives %v", name, err)
		}
	}
}
