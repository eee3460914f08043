// Package watchspecs_test runs teams' WatchSpec objects against a real control plane. A controller runs those of every
// namespace, so the tests take turns.
package watchspecs_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/metrics"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

func TestMain(m *testing.M) { Main(m) }

func registry() *engine.Registry {
	r := Registry()
	r.Register("metrics", metrics.New)
	return r
}

// copier gives each labelled ConfigMap a copy. A line that is added to it goes into the handler's config.
const copier = `
watches:
  - {name: originals, apiVersion: v1, kind: ConfigMap, namespaces: [NS], labelSelector: copy, handlers: [copy]}
handlers:
  - name: copy
    type: template
    config:
      children:
        copy:
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-copy"}, data: "${object.data}"}
`

// gauge exports a series for each labelled ConfigMap.
const gauge = `
watches:
  - {name: originals, apiVersion: v1, kind: ConfigMap, namespaces: [NS], labelSelector: copy, handlers: [count]}
handlers:
  - {name: count, type: metrics, config: {gauges: [{name: team_info, help: Made in NS, labels: {value: object.data.k}}]}}
`

// team is a namespace with the service account "automations".
type team struct{ *Scenario }

var installCRD sync.Once

func newTeam(t *testing.T) team {
	t.Helper()
	a := team{NewScenario(t)}
	installCRD.Do(func() {
		cluster.Must(t, a.Cluster.ApplyFiles(t.Context(), "", cluster.Path("deploy/crds/watchspecs.yaml")))
	})
	a.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: automations}}")
	// This runs after the controller has stopped.
	t.Cleanup(func() {
		ctx, specs := context.Background(), a.Cluster.Client(t, watchconfig.APIVersion, watchconfig.Kind, a.NS)
		list, err := specs.List(ctx, metav1.ListOptions{})
		cluster.Must(t, err)
		for _, spec := range list.Items {
			_, err := specs.Patch(ctx, spec.GetName(), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
			cluster.Must(t, errors.Join(err, specs.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=" + spec.GetName()})))
		}
	})
	return a
}

func (a team) document(name, spec string) string {
	return a.Fill(testengine.Spec("metadata: {name: " + name + ", namespace: NS}\nserviceAccountName: automations\n" + spec))
}

// grant applies the roles that the rbac command prints for a spec, in place of the account's earlier ones.
func (a team) grant(spec string) { a.T.Helper(); a.grantNamed("any", spec) }

func (a team) grantNamed(name, spec string) {
	a.T.Helper()
	roles := a.watchwright("rbac", "--spec", testengine.SpecFile(a.T, a.document(name, spec)))
	if strings.Contains(roles, "ClusterRole") && !strings.Contains(spec, "namespaceSelector") {
		a.T.Fatalf("a team cannot grant these:\n%s", roles)
	}
	a.Cluster.MustApply(a.T, a.NS, roles)
}

func (a team) watchwright(args ...string) string {
	a.T.Helper()
	binary, err := cluster.Binary(a.T.Context())
	cluster.Must(a.T, err)
	out, err := exec.CommandContext(a.T.Context(), binary, args...).CombinedOutput()
	if err != nil {
		a.T.Fatalf("%v: %v\n%s", args, err, out)
	}
	return string(out)
}

func (a team) submit(name, spec string) { a.T.Helper(); a.Apply(a.document(name, spec)) }

// install grants what a spec needs, applies it, and waits until it is ready.
func (a team) install(name, spec string) *unstructured.Unstructured {
	a.T.Helper()
	a.grantNamed(name, spec)
	a.submit(name, spec)
	return a.awaitReady(name, "Reconciled")
}

func (a team) original(name, value string) {
	a.T.Helper()
	a.Apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {copy: 'true'}}, data: {k: '%s'}}", name, value))
}

func statusOf(spec *unstructured.Unstructured) (status watchconfig.Status) {
	data, _ := json.Marshal(spec.Object["status"])
	_ = json.Unmarshal(data, &status) // A status that is missing fails every check.
	return status
}

func (a team) awaitReady(name, reason string, parts ...string) *unstructured.Unstructured {
	a.T.Helper()
	return a.awaitCondition(name, "Ready", reason, parts...)
}

// awaitCondition waits until a condition of the present generation has a reason, and a message with these parts.
func (a team) awaitCondition(name, conditionType, reason string, parts ...string) *unstructured.Unstructured {
	a.T.Helper()
	return a.Await("WatchSpec "+name, func(spec *unstructured.Unstructured) error {
		status := statusOf(spec)
		c := meta.FindStatusCondition(status.Conditions, conditionType)
		ok := c != nil && c.Reason == reason && status.ObservedGeneration == spec.GetGeneration() &&
			(c.Status == metav1.ConditionTrue) == (conditionType != "Ready" || reason == "Reconciled")
		for _, part := range parts {
			ok = ok && strings.Contains(c.Message, a.Fill(part))
		}
		if !ok {
			return fmt.Errorf("generation %d has %+v, want %s with %q", spec.GetGeneration(), status.Conditions, reason, parts)
		}
		return nil
	})
}

// controller is an engine that has only the permissions that it says it needs, behind a proxy.
type controller struct {
	*testengine.Engine
	proxy *cluster.Proxy
}

func startController(a team, limits engine.WatchSpecs, change ...func(*engine.Options)) controller {
	a.T.Helper()
	permissions := append(limits.Permissions(), engine.Permission{Kind: leaseKind, Verbs: []string{"get", "list", "create", "update"}})
	user, err := testengine.NewUser(a.T.Context(), a.Cluster, permissions)
	cluster.Must(a.T, err)
	proxy := a.Cluster.Proxy(a.T, user.Config)
	options := engine.Options{Config: proxy.Config, Registry: registry(), WatchSpecs: &limits}
	for _, change := range change {
		change(&options)
	}
	return controller{testengine.Start(a.T, "", options), proxy}
}

// awaitSeries waits until a team's spec exports so many series of team_info.
func (c controller) awaitSeries(a team, spec string, want float64, labels ...string) {
	a.T.Helper()
	cluster.Eventually(a.T, func() error {
		return Equal("series", c.Metrics().Sum("team_info", append([]string{"watchspec", a.NS + "/" + spec}, labels...)...), want)
	})
}
