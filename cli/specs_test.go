package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// teamSpec has a watch and a handler that are named after the team.
func teamSpec(team, kind, namespace string) string {
	return testengine.Spec(fmt.Sprintf(`watches: [{name: %[1]s, apiVersion: v1, kind: %[2]s, namespaces: [%[3]s], handlers: [%[1]s]}]
handlers: [{name: %[1]s, type: log}]`, team, kind, namespace))
}

func directory(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "a,b") // --spec must not be split at the comma.
	cluster.Must(t, os.Mkdir(dir, 0o700))
	for name, text := range files {
		cluster.Must(t, cluster.ReplaceFile(filepath.Join(dir, name), []byte(text)))
	}
	return dir
}

func TestValidateSeveralSpecs(t *testing.T) {
	dir := directory(t, map[string]string{
		"a.yaml": teamSpec("a", "Pod", "x"), "b.YML": teamSpec("b", "Pod", "x"), "README.md": "# Teams", ".#a.yaml": "lock",
	})
	a := filepath.Join(dir, "a.yaml")
	stdout, _ := call(t, 0, "validate", "--spec", dir, "--spec", dir+"/./a.yaml")
	if want := a + ": valid (watches: 1, handlers: 1)\n" + dir + "/b.YML: valid (watches: 1, handlers: 1)\n"; stdout != want {
		t.Errorf("got %q, want %q", stdout, want)
	}

	copied := testengine.SpecFile(t, teamSpec("a", "Secret", "x"))
	conflict := copied + `:3: watches[0].name: the watch name "a" is already used at ` + a + ":3"
	_, stderr := call(t, 1, "validate", "--spec", dir, "--spec", copied)
	contains(t, stderr, conflict, copied+`:4: handlers[0].name: the handler name "a" is already used at `+a+":4")
	// Separate arguments may be alternatives, such as the specs of two clusters.
	_, stderr = call(t, 0, "validate", a, copied)
	contains(t, stderr, "warning: one process could not run all of these specs: "+conflict)

	t.Setenv("WATCHWRIGHT_SPEC", "absent.yaml")
	call(t, 0, "validate", dir)
	_, stderr = call(t, 1, "validate")
	contains(t, stderr, "absent.yaml: no such file")
}

func TestEveryCommandReportsTheProblemsOfAllSpecs(t *testing.T) {
	dir := directory(t, map[string]string{
		"a.yaml": teamSpec("a", "Pod", "x"),
		"b.yaml": strings.Replace(teamSpec("b", "Pod", "x"), "type: log", "type: lgo", 1),
		"c.json": "{\n[",
		"d.yaml": teamSpec("a", "Pod", "x"),
	})
	empty := directory(t, nil)
	for _, name := range []string{"validate", "plan", "rbac"} {
		_, stderr := call(t, 1, name, "--spec", dir, "--spec", empty)
		contains(t, stderr, `b.yaml:4: handlers[0].type: unknown handler type "lgo"`, "c.json:2: not valid YAML",
			`d.yaml:3: watches[0].name: the watch name "a" is already used at `+dir+"/a.yaml:3", empty+" holds no file whose name ends in .yaml")
	}
}

func TestPlanAndRBACCoverSeveralSpecs(t *testing.T) {
	t.Parallel()
	ns := ownerAndChildren(t)
	first, second := testengine.SpecFile(t, teamSpec("a", "Secret", ns)), directory(t, map[string]string{"b.yaml": teamSpec("b", "ConfigMap", ns)})
	stdout, _ := call(t, 0, "plan", "--kubeconfig", c.Kubeconfig, "--spec", first, "--spec", second)
	contains(t, stdout, "BACKFILL a 1 ", " b 3 ", "TOTAL 4 ")

	settings := filepath.Join(t.TempDir(), "settings.yaml")
	cluster.Must(t, os.WriteFile(settings, fmt.Appendf(nil, "spec: [%q, %q]", first, second), 0o600))
	stdout, _ = call(t, 0, "rbac", "--config", settings)
	contains(t, stdout, "- configmaps", "- secrets")
	if roles, err := cluster.Decode(stdout); err != nil || len(roles) != 2 {
		t.Errorf("got %d objects, %v; want one Role and its binding", len(roles), err)
	}
}

func TestRunWithASpecForEachTeam(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	good := testengine.SpecFile(t, teamSpec("a", "Secret", ns))
	const selector = "--spec-selector=watchwright.dev/spec"
	roles, _ := call(t, 0, "rbac", "--spec", good, selector, "-n", ns)
	if strings.Contains(roles, "ClusterRole") {
		t.Errorf("more than Roles:\n%s", roles)
	}
	c.MustApply(t, ns, roles)
	kubeconfig := account(t, ns).Kubeconfig
	config, err := clientcmd.LoadFromFile(kubeconfig)
	cluster.Must(t, err)
	config.Contexts[config.CurrentContext].Namespace = ns
	cluster.Must(t, clientcmd.WriteToFile(*config, kubeconfig))

	dir := directory(t, map[string]string{"broken.yaml": testengine.Spec("watches: none")})
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: dir, Kubeconfig: kubeconfig, Args: []string{"--spec", good, selector}})
	c.MustApply(t, ns, fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap",
		"metadata": {"name": "b", "labels": {"watchwright.dev/spec": ""}}, "data": {"spec.yaml": %q}}`, teamSpec("b", "Secret", ns)))
	eventually(t, []string{"status", "--address", w.DebugAddress},
		dir+"/broken.yaml Refused - - "+good+" Loaded a a configmap:b/spec.yaml Loaded b b",
		"broken.yaml:3: watches: must be a list", "a Secret Synced", "b Secret Synced")
	cluster.Eventually(t, func() error {
		events, err := c.Kube.CoreV1().Events(ns).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=b,reason=SpecLoaded"})
		if err == nil && len(events.Items) != 1 {
			err = fmt.Errorf("got %d Events, want 1", len(events.Items))
		}
		return err
	})
	cluster.Must(t, w.Stop())
}

func TestRBACForASelectorAlone(t *testing.T) {
	stdout, _ := call(t, 0, "rbac", "--spec-selector", "team", "-n", "tools")
	contains(t, stdout, `namespace: tools rules: - apiGroups: - "" resources: - configmaps verbs: - list - watch - apiGroups: - "" resources: - events verbs: - create ---`)
	_, stderr := call(t, 2, "rbac", "--spec-selector", " ")
	contains(t, stderr, "would select every ConfigMap")
}
