package childrentest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

// KfDefScenario has a folder for a repo.
type KfDefScenario struct {
	*Scenario
	Repo string
}

// NewKfDefScenario starts with an empty repo.
func NewKfDefScenario(t *testing.T) *KfDefScenario {
	return &KfDefScenario{NewScenario(t), t.TempDir()}
}

// SpecFor returns a spec with one watch and one handler, given their fields.
func (r *KfDefScenario) SpecFor(watched, config string) string {
	return "watches: [{name: kfdefs, apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, namespaces: [" + watched + "], handlers: [NS]}]\n" +
		"handlers: [{name: NS, type: kfdef, config: {" + strings.ReplaceAll(config, "REPO", "'file://"+r.Repo+"'") + "}}]"
}

// Allowed is the config that allows the scenario's repo and namespace.
const Allowed = "allowedRepos: [REPO], allowedNamespaces: [NS]"

// Serve runs the handler as an administrator.
func (r *KfDefScenario) Serve() { r.Run(r.SpecFor("NS", Allowed), r.Cluster.Config) }

// App writes an application of these objects.
func (r *KfDefScenario) App(path string, objects ...string) {
	r.T.Helper()
	dir := filepath.Join(r.Repo, path)
	cluster.Must(r.T, errors.Join(
		os.MkdirAll(dir, 0o700),
		cluster.ReplaceFile(filepath.Join(dir, "objects.yaml"), []byte(r.Fill("---\n"+strings.Join(objects, "\n---\n")))),
		cluster.ReplaceFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [objects.yaml]")),
	))
}

// ApplyKfDef applies a KfDef whose applications all have the name of a stack, so their objects keep the namespaces they name.
func (r *KfDefScenario) ApplyKfDef(metadata string, paths ...string) *unstructured.Unstructured {
	return r.ApplyKfDefFrom("file://"+r.Repo, metadata, paths...)
}

// ApplyKfDefFrom is ApplyKfDef for a repo at any URI.
func (r *KfDefScenario) ApplyKfDefFrom(uri, metadata string, paths ...string) *unstructured.Unstructured {
	apps := ""
	for _, path := range paths {
		apps += "{name: kubeflow-apps, kustomizeConfig: {repoRef: {name: main, path: '" + path + "'}}}, "
	}
	return r.Apply("{apiVersion: kfdef.apps.kubeflow.org/v1, kind: KfDef, metadata: {name: " + metadata +
		"}, spec: {repos: [{name: main, uri: '" + uri + "'}], applications: [" + apps + "]}}")
}

// Is checks that this condition alone is true, for the present generation.
func Is(state, reason, part string) Check {
	return func(obj *unstructured.Unstructured) error {
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		var holding []string
		for _, item := range conditions {
			if c, _ := item.(map[string]any); c["status"] == "True" {
				holding = append(holding, fmt.Sprint(c["type"], " ", c["reason"], ": ", c["message"]))
			}
		}
		if len(holding) != 1 || !strings.HasPrefix(holding[0], state+" "+reason) || !strings.Contains(holding[0], part) {
			return fmt.Errorf("true are %q, want %s %s with %q", holding, state, reason, part)
		}
		return UpToDate(obj)
	}
}

// Available checks that a KfDef is installed.
var Available = Is("Available", "Applied", "")
