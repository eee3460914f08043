package cli

import (
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// ownedSpec watches the ConfigMaps that Secrets own in one namespace.
func ownedSpec(namespace string) string {
	return `watches:
- name: owned
  apiVersion: v1
  kind: ConfigMap
  namespaces: [` + namespace + `]
  labelSelector: parent
  owner: {apiVersion: v1, kind: Secret}
  backfill: {label: parent}
  handlers: [log]
`
}

// ownerAndChildren creates a Secret, two ConfigMaps that it owns, of which one has the label, and a large unrelated one.
func ownerAndChildren(t *testing.T) (namespace string) {
	namespace = c.Namespace(t)
	parent := c.MustApply(t, namespace, "{apiVersion: v1, kind: Secret, metadata: {name: parent}}")
	c.MustApply(t, namespace, fmt.Sprintf(`
{apiVersion: v1, kind: ConfigMap, metadata: {name: new, labels: {parent: parent}, %[1]s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: old, %[1]s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: unrelated}, data: {a: %s}}`,
		fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: Secret, name: parent, uid: %q, controller: true}]", parent.GetUID()),
		strings.Repeat("x", 200_000)))
	return namespace
}

func account(t *testing.T, namespace string) *cluster.User {
	c.MustApply(t, namespace, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: watchwright}}")
	user, err := c.ServiceAccount(t.Context(), namespace, "watchwright")
	cluster.Must(t, err)
	return user
}

// eventually repeats a command line until it prints all the parts.
func eventually(t *testing.T, args []string, parts ...string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		stdout, _ := call(t, 0, args...)
		for _, part := range parts {
			if !strings.Contains(strings.Join(strings.Fields(stdout), " "), part) {
				return fmt.Errorf("no %q in:\n%s", part, stdout)
			}
		}
		return nil
	})
}

func TestRunWithOnlyThePrintedRoles(t *testing.T) {
	t.Parallel()
	ns := ownerAndChildren(t)
	spec := testengine.SpecFile(t, ownedSpec(ns))
	roles, _ := call(t, 0, "rbac", "--spec", spec, "-n", ns, "--leader-elect")
	if strings.Contains(roles, "ClusterRole") || strings.Contains(roles, "*") {
		t.Errorf("more than Roles:\n%s", roles)
	}
	c.MustApply(t, ns, roles)
	w := c.Watchwright(t, cluster.WatchwrightOptions{
		Spec: spec, Kubeconfig: account(t, ns).Kubeconfig, Args: []string{"--leader-elect", "--log-level=debug", "--log-format=json"},
		Env: []string{"WATCHWRIGHT_LEADER_ELECT_RESOURCE_NAMESPACE=" + ns},
	})
	ask := func(args ...string) []string { return append(args, "--address", w.DebugAddress) }

	eventually(t, ask("status"), "Leading", "owned ConfigMap Synced 2", "log Done")
	eventually(t, ask("explain", "ConfigMap", ns+"/new"), "owned yes", "Secret "+ns+"/parent log queued", "log success")
	eventually(t, ask("explain", "ConfigMap", ns+"/unrelated"), "owned no", "holds no event")
	eventually(t, ask("explain", "Node", "a"), "No watch has this kind")
	contains(t, w.Log(), `{"apiVersion":"v1","kind":"Secret","namespace":"`+ns+`","name":"parent","exists":true}`)

	cluster.Must(t, cluster.ReplaceFile(spec, []byte(testengine.Spec(ownedSpec(ns)+"  resinc: 1m"))))
	eventually(t, ask("status"), spec+":12: watches[0].resinc: unknown field", "Synced")
	stdout, _ := call(t, 0, ask("status", "-o", "json")...)
	var status engine.Status
	if err := json.Unmarshal([]byte(stdout), &status); err != nil || status.ReloadError == "" || status.Watches[0].Objects != 2 {
		t.Errorf("status -o json: %v\n%s", err, stdout)
	}

	for url, want := range map[string]string{
		w.MetricsAddress + "/metrics":                     "go_goroutines",
		w.HealthAddress + "/healthz":                      "ok",
		w.HealthAddress + "/readyz":                       "ok",
		w.DebugAddress + "/":                              "<html",
		w.DebugAddress + "/debug/pprof/goroutine?debug=1": "goroutine profile",
	} {
		body, err := cluster.HTTPGet(t.Context(), "http://"+url)
		cluster.Must(t, err)
		contains(t, string(body), want)
	}
	if _, err := cluster.HTTPGet(t.Context(), "http://"+w.MetricsAddress+"/debug/pprof/"); err == nil {
		t.Error("pprof is served beside the metrics")
	}
	_, stderr := call(t, 1, "status", "--address", w.HealthAddress)
	contains(t, stderr, "404")

	cluster.Must(t, w.Stop())
	lease, err := c.Kube.CoordinationV1().Leases(ns).Get(t.Context(), "watchwright", metav1.GetOptions{})
	if err != nil || *lease.Spec.HolderIdentity != "" {
		t.Errorf("the Lease was not given up: %v, %v", lease, err)
	}
	for line := range strings.Lines(w.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
	_, stderr = call(t, 1, ask("status")...)
	contains(t, stderr, "is a process running")
}

func TestRunFailsAtOnce(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	cluster.Must(t, err)
	defer taken.Close()
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	for want, flag := range map[string]string{
		"spec.yaml:3: watches: must be a list": "--spec=" + testengine.SpecFile(t, "watches: none"),
		"absent.yaml: no such file":            "--spec=absent.yaml",
		"address already in use":               "--health-probe-bind-address=" + taken.Addr().String(),
		"absent/tls.crt: no such file":         "--metrics-secure --metrics-cert-dir=absent",
		`context "absent" does not exist`:      "--context=absent",
	} {
		// A --spec among the flags takes the place of this one.
		env := []string{"WATCHWRIGHT_SPEC=" + testengine.SpecFile(t, podSpec)}
		p, err := c.StartProcess(t.Context(), cluster.Command{Program: binary, Env: env, Args: append([]string{
			"run", "--kubeconfig=" + c.Kubeconfig,
			"--metrics-bind-address=0", "--health-probe-bind-address=0",
		}, strings.Fields(flag)...)})
		cluster.Must(t, err)
		contains(t, fmt.Sprint(p.Wait(), " ", p.Log()), "exit status 1", want)
	}
}

func TestPlan(t *testing.T) {
	t.Parallel()
	ns := ownerAndChildren(t)
	proxy := c.Proxy(t, c.Config)
	const absent = "- {name: later, apiVersion: absent.example/v1, kind: Widget, optional: %v}"
	plan := []string{"plan", "--kubeconfig", proxy.Kubeconfig, "--spec"}

	stdout, stderr := call(t, 0, append(plan, testengine.SpecFile(t, ownedSpec(ns)+fmt.Sprintf(absent, true)), "-o", "json")...)
	var preview display.Preview
	cluster.Must(t, json.Unmarshal([]byte(stdout), &preview))
	if w := preview.Watches[0]; w.Objects != 1 || w.Bytes > 100_000 || w.UnscopedBytes < 200_000 || w.Backfill != 1 || stderr != "" {
		t.Errorf("got %+v, and on standard error %q", w, stderr)
	}
	stdout, _ = call(t, 1, append(plan, testengine.SpecFile(t, ownedSpec(ns)+fmt.Sprintf(absent, false)))...)
	contains(t, stdout, "TOTAL 1", "owned: backfill would label 1, such as "+ns+"/old", "later: ", "not served")

	user := account(t, ns)
	cluster.Must(t, user.Grant(t.Context(), ns, cluster.Rule("", "configmaps", "get", "list", "watch")))
	stdout, _ = call(t, 1, append(plan, testengine.SpecFile(t, ownedSpec(ns)), "--as", user.Name)...)
	contains(t, stdout, "would grant: patch configmaps in "+ns+" get secrets in "+ns)

	for _, r := range proxy.Requests(cluster.Writes) {
		if r.Resource != "selfsubjectaccessreviews" {
			t.Errorf("plan sent %s", r)
		}
	}
}

func TestRBACAsksTheClusterForCustomKinds(t *testing.T) {
	t.Parallel()
	c.MustApply(t, "", `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.zoo.example}
spec:
  group: zoo.example
  scope: Cluster
  names: {kind: Mouse, plural: mice}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`)
	spec := testengine.SpecFile(t, `watches:
- {name: a, apiVersion: v1, kind: Pod, namespaces: [a], owner: {apiVersion: zoo.example/v1, kind: Mouse}, handlers: [log]}`)
	stdout, stderr := call(t, 0, "rbac", "--spec", spec)
	contains(t, stdout+stderr, "- mouses", "guessed the plural and scope of Mouse.zoo.example")
	stdout, stderr = call(t, 0, "rbac", "--spec", spec, "--kubeconfig", c.Kubeconfig)
	contains(t, stdout, "kind: ClusterRole metadata: name: watchwright rules: - apiGroups: - zoo.example resources: - mice")
	if stderr != "" {
		t.Error(stderr)
	}
}

func TestGuessesAreRightForEveryBuiltInKind(t *testing.T) {
	_, lists, err := c.Kube.Discovery().ServerGroupsAndResources()
	cluster.Must(t, err)
	checked, custom := 0, regexp.MustCompile(`^(zoo\.|example\.|cert-manager\.)`) // Other tests install these.
	for _, list := range lists {
		for _, served := range list.APIResources {
			if strings.Contains(served.Name, "/") || custom.MatchString(list.GroupVersion) {
				continue
			}
			kind := schema.FromAPIVersionAndKind(list.GroupVersion, served.Kind)
			got, certain := builtin.Guess(kind)
			if want := (kinds.Resource{Kind: kind, Plural: served.Name, Namespaced: served.Namespaced}); !certain || got != want {
				t.Errorf("%s: got %+v, %v; want %+v", kind, got, certain, want)
			}
			checked++
		}
	}
	if checked < 50 {
		t.Errorf("checked only %d kinds", checked)
	}
}
