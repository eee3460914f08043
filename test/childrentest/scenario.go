package childrentest

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/hook"
	"github.com/watchwright/watchwright/handlers/kfdef"
	"github.com/watchwright/watchwright/handlers/restart"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// Registry has the hook, kfdef, restart and template handlers.
func Registry() *engine.Registry {
	return testengine.Registry(map[string]engine.Factory{"hook": hook.New, "kfdef": kfdef.New, "restart": restart.New, "template": template.New})
}

// Scenario is one test's namespace and engine. In every text that it is given, NS stands for the namespace, which
// also names the handler and the test's cluster-scoped objects.
type Scenario struct {
	*testengine.Engine
	T       testing.TB
	Cluster *cluster.Cluster
	NS      string
	Spec    string
	Proxy   *cluster.Proxy
}

// NewScenario makes a namespace. It starts no engine yet.
func NewScenario(t testing.TB) *Scenario {
	t.Helper()
	cluster.Must(t, startControlPlane())
	return &Scenario{T: t, Cluster: controlPlane, NS: controlPlane.Namespace(t)}
}

// Fill puts the namespace in place of NS.
func (r *Scenario) Fill(text string) string { return strings.ReplaceAll(text, "NS", r.NS) }

// LeastRights returns a user with the RBAC permissions that the spec's handlers declare, and those in more.
func (r *Scenario) LeastRights(spec string, more ...engine.Permission) *rest.Config {
	r.T.Helper()
	parsed, err := watchconfig.Parse([]byte(testengine.Spec(r.Fill(spec))))
	cluster.Must(r.T, err)
	rights, err := Registry().Permissions(parsed, engine.WebhookOptions{})
	cluster.Must(r.T, err)
	user, err := testengine.NewUser(r.T.Context(), r.Cluster, append(rights, more...))
	cluster.Must(r.T, err)
	return user.Config
}

// Run starts an engine on a spec, behind a new proxy.
func (r *Scenario) Run(spec string, as *rest.Config) {
	r.Spec, r.Proxy = r.Fill(spec), r.Cluster.Proxy(r.T, as)
	r.Start()
}

// Start runs a new engine, with no in-memory state.
func (r *Scenario) Start() {
	r.T.Helper()
	r.Engine = testengine.Start(r.T, r.Spec, engine.Options{Config: r.Proxy.Config, Registry: Registry()})
	r.WaitSynced()
}

// Apply applies objects, by default in the scenario's namespace, and returns one.
func (r *Scenario) Apply(text string) *unstructured.Unstructured {
	r.T.Helper()
	return r.Cluster.MustApply(r.T, r.NS, "---\n"+r.Fill(text)) // Without the dashes, a brace would announce JSON.
}

var apiVersions = map[string]string{
	watchconfig.Kind: watchconfig.APIVersion,

	"Thing": "children.test/v1", "Bare": "children.test/v1", "Global": "children.test/v1", "Strict": "children.test/v1",
	"KfDef": "kfdef.apps.kubeflow.org/v1", "Site": "example.watchwright.dev/v1", "Widget": "NS.test/v1",
	"Deployment": "apps/v1", "ClusterRole": "rbac.authorization.k8s.io/v1", "CustomResourceDefinition": "apiextensions.k8s.io/v1",
	"StatefulSet": "apps/v1", "DaemonSet": "apps/v1",
	"WebApp": "example.watchwright.dev/v1", "Job": "batch/v1", "Ingress": "networking.k8s.io/v1", "NetworkPolicy": "networking.k8s.io/v1",
	"ClusterRoleBinding": "rbac.authorization.k8s.io/v1", "Role": "rbac.authorization.k8s.io/v1", "RoleBinding": "rbac.authorization.k8s.io/v1",
}

// Locate takes "Kind name", in the scenario's namespace, or "Kind namespace/name".
func (r *Scenario) Locate(what string) (dynamic.ResourceInterface, string) {
	r.T.Helper()
	kind, name, _ := strings.Cut(r.Fill(what), " ")
	namespace := r.NS
	if before, after, ok := strings.Cut(name, "/"); ok {
		namespace, name = before, after
	}
	apiVersion, ok := apiVersions[kind]
	if !ok {
		apiVersion = "v1"
	}
	return r.Cluster.Client(r.T, r.Fill(apiVersion), kind, namespace), name
}

// Await returns the object once it exists and passes the checks.
func (r *Scenario) Await(what string, checks ...Check) (obj *unstructured.Unstructured) {
	r.T.Helper()
	client, name := r.Locate(what)
	cluster.Eventually(r.T, func() (err error) {
		if obj, err = client.Get(r.T.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		for _, check := range checks {
			if err := check(obj); err != nil {
				return fmt.Errorf("%s: %w", what, err)
			}
		}
		return nil
	})
	return obj
}

// Gone waits until the objects do not exist.
func (r *Scenario) Gone(whats ...string) {
	r.T.Helper()
	for _, what := range whats {
		client, name := r.Locate(what)
		cluster.Eventually(r.T, func() error {
			if obj, err := client.Get(r.T.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s is not gone: %v, %w", what, obj, err)
			}
			return nil
		})
	}
}

// Alive fails unless the objects exist now and are not terminating.
func (r *Scenario) Alive(whats ...string) {
	r.T.Helper()
	for _, what := range whats {
		client, name := r.Locate(what)
		if obj, err := client.Get(r.T.Context(), name, metav1.GetOptions{}); err != nil || obj.GetDeletionTimestamp() != nil {
			r.T.Errorf("%s was deleted (%v)", what, err)
		}
	}
}

// Untouched fails if the objects have been written since they were read.
func (r *Scenario) Untouched(objects ...*unstructured.Unstructured) {
	r.T.Helper()
	for _, old := range objects {
		now, err := r.Cluster.Client(r.T, old.GetAPIVersion(), old.GetKind(), old.GetNamespace()).Get(r.T.Context(), old.GetName(), metav1.GetOptions{})
		if err != nil || now.GetResourceVersion() != old.GetResourceVersion() {
			r.T.Errorf("%s %s was touched: %v, %v", old.GetKind(), old.GetName(), now, err)
		}
	}
}

// Patch takes a merge patch as YAML.
func (r *Scenario) Patch(what, patch string) {
	r.T.Helper()
	client, name := r.Locate(what)
	_, err := client.Patch(r.T.Context(), name, types.MergePatchType, ToJSON(r.Fill(patch)), metav1.PatchOptions{})
	cluster.Must(r.T, err)
}

// Delete deletes an object, and does not wait.
func (r *Scenario) Delete(what string) {
	r.T.Helper()
	client, name := r.Locate(what)
	cluster.Must(r.T, client.Delete(r.T.Context(), name, metav1.DeleteOptions{}))
}

// Settle returns when the engine has received every change so far, and has nothing left to do for it.
func (r *Scenario) Settle() {
	r.T.Helper()
	r.WaitSettled(r.Cluster, r.Proxy)
}

// Writes lists what was written, except Events. Creates of one kind are sent side by side, so it sorts each run of them.
func (r *Scenario) Writes() (all []string) {
	var last cluster.Request
	run := 0
	for _, req := range r.Proxy.Requests(cluster.Writes) {
		if req.Resource == "events" {
			continue
		}
		if req.Code != http.StatusCreated || last.Code != http.StatusCreated || req.Resource != last.Resource {
			run = len(all)
		}
		all, last = append(all, strings.ReplaceAll(req.String(), r.NS, "NS")), req
		slices.Sort(all[run:])
	}
	return all
}

// WantWrites fails unless these were the writes, in this order.
func (r *Scenario) WantWrites(want ...string) {
	r.T.Helper()
	if got := r.Writes(); !slices.Equal(got, want) {
		r.T.Errorf("wrote:\n  %s\nwant:\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

// RestsAcrossRestart checks that a reconcile after a restart finds nothing to write.
func (r *Scenario) RestsAcrossRestart() {
	r.T.Helper()
	r.Settle()
	r.Stop()
	r.Proxy.Reset()
	r.Start()
	cluster.Eventually(r.T, func() error { return Equal("reconciles", r.Passes() > 0, true) })
	r.Settle()
	r.WantWrites()
}

// Passes counts the reconciles since the engine started.
func (r *Scenario) Passes() int { return int(r.Metrics().Sum("watchwright_reconcile_total")) }

// OnDemand waits until the kinds of the watches that the handler started are these.
func (r *Scenario) OnDemand(want ...string) {
	r.T.Helper()
	cluster.Eventually(r.T, func() error {
		kinds := map[string]bool{}
		for _, w := range r.Status().Watches {
			if strings.Contains(w.Name, "/") {
				kinds[w.Kind] = true
			}
		}
		return Equal("the watches on demand", fmt.Sprint(slices.Sorted(maps.Keys(kinds))), fmt.Sprint(want))
	})
}

// Events lists the namespace's Events, one on a line.
func (r *Scenario) Events() (text string) {
	list, err := r.Cluster.Kube.CoreV1().Events(r.NS).List(r.T.Context(), metav1.ListOptions{})
	cluster.Must(r.T, err)
	for _, e := range list.Items {
		text += fmt.Sprintf("%s %s %s: %s\n", e.InvolvedObject.Name, e.Type, e.Reason, e.Message)
	}
	return text
}

// Warned waits for a Warning Event whose message contains part.
func (r *Scenario) Warned(parent, reason, part string) {
	r.T.Helper()
	cluster.Eventually(r.T, func() error {
		events := r.Events()
		for line := range strings.Lines(events) {
			if strings.HasPrefix(line, parent+" Warning "+reason) && strings.Contains(line, part) {
				return nil
			}
		}
		return fmt.Errorf("%s has no %s Event with %q:\n%s", parent, reason, part, events)
	})
}

// InventoryKey is the parent's annotation that holds the handler's inventory.
func (r *Scenario) InventoryKey() string { return "inventory.watchwright.dev/" + r.NS }

// ReportReady does the kubelet's job.
func (r *Scenario) ReportReady(pod, status, reason string) {
	r.T.Helper()
	patch := fmt.Sprintf("status: {observedGeneration: %d, conditions: [{type: Ready, status: '%s', reason: '%s'}]}", r.Await(pod).GetGeneration(), status, reason)
	client, name := r.Locate(pod)
	_, err := client.Patch(r.T.Context(), name, types.MergePatchType, ToJSON(patch), metav1.PatchOptions{}, "status")
	cluster.Must(r.T, err)
}
