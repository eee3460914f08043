//go:build interop

package deploy_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

func helm(t *testing.T, release, namespace, values string, args ...string) (objects, error) {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		t.Fatal("these tests need helm on PATH: see https://helm.sh/docs/intro/install/, or run .ci/install")
	}
	file := filepath.Join(t.TempDir(), "values.yaml")
	cluster.Must(t, os.WriteFile(file, []byte(values), 0o600))
	return printed(t, "helm", append([]string{"template", release, "chart", "--namespace", namespace, "--values", file}, args...)...)
}

func TestWithHelmChartEqualsBase(t *testing.T) {
	got, err := helm(t, "watchwright", namespace, "")
	cluster.Must(t, err)
	want := index(build(t, "base"))
	delete(want, "Namespace /"+namespace) // Helm makes its own.
	if diff := cmp.Diff(takePermissions(t, want), takePermissions(t, got)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// "helm upgrade --reuse-values" from chart 0.1.0 leaves out the defaults of the values that were added since.
func TestWithHelmChartNeedsNoneOfItsNewerDefaults(t *testing.T) {
	want, err := helm(t, "watchwright", namespace, "")
	cluster.Must(t, err)
	got, err := helm(t, "watchwright", namespace, "{trainer: null, webhooks: null, metrics: null, networkPolicy: null, podLabels: null, specSelector: null, ports: null, hostNetwork: null, podSecurityContext: null}")
	cluster.Must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWithHelmChartTakesASpecAndItsRoles(t *testing.T) {
	const values = `
spec:
  watches:
    - {name: pods, apiVersion: v1, kind: Pod, namespaces: [default], labelSelector: "!managed", maxBytes: 50000000, handlers: [log]}
replicas: 3
extraArgs: [--log-level=debug]
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
priorityClassName: high
podAnnotations: {note: "{{ text }}"}
`
	if _, err := helm(t, "mine", "tools", values); !strings.Contains(fmt.Sprint(err), "needs its roles") {
		t.Errorf("a spec without roles: %v", err)
	}
	unquoted := "rbac: {create: false}\nspec:\n  watches:\n  - name: pods\n    labelSelector: !managed\n"
	if _, err := helm(t, "mine", "tools", unquoted); !strings.Contains(fmt.Sprint(err), "quote a value") {
		t.Errorf("an unquoted selector: %v", err)
	}

	all, err := helm(t, "mine", "tools", values, "--set", "rbac.create=false")
	cluster.Must(t, err)
	text, dir := specOf(all, "tools"), t.TempDir()
	spec, err := watchconfig.Parse([]byte(text))
	if err != nil || spec.Watches[0].LabelSelector != "!managed" || spec.Watches[0].MaxBytes != 50_000_000 {
		t.Fatalf("%v\n%s", err, text)
	}
	specFile, rolesFile := filepath.Join(dir, "spec.yaml"), filepath.Join(dir, "rbac.yaml")
	cluster.Must(t, os.WriteFile(specFile, []byte(text), 0o600))
	cluster.Must(t, os.WriteFile(rolesFile, rolesFor(t, specFile), 0o600))

	fromValues, err := helm(t, "mine", "tools", values, "--set-file", "rbac.roles="+rolesFile)
	cluster.Must(t, err)
	fromFile, err := helm(t, "mine", "tools", values, "--set-file", "rbac.roles="+rolesFile+",spec="+specFile)
	cluster.Must(t, err)
	if diff := cmp.Diff(fromValues, fromFile); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{
		"ConfigMap tools/watchwright-spec", "Deployment tools/watchwright", "PodDisruptionBudget tools/watchwright",
		"Role default/mine:tools:controller", "Role tools/mine:tools:controller",
		"RoleBinding default/mine:tools:controller", "RoleBinding tools/mine:tools:controller",
		"Service tools/watchwright-metrics", "ServiceAccount tools/watchwright",
	}, slices.Sorted(maps.Keys(fromFile))); diff != "" {
		t.Error(diff)
	}
	c.MustApply(t, "", "{apiVersion: v1, kind: Namespace, metadata: {name: tools}}")
	for _, o := range fromFile {
		cluster.Must(t, c.ApplyObjects(t.Context(), "", o))
	}
}
