// Package children_test runs the template, hook and kfdef handlers against one control plane with its garbage collector.
package children_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/hook"
	"github.com/watchwright/watchwright/handlers/kfdef"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

var (
	c                 *cluster.Cluster
	controllerManager *cluster.Process
)

// quiet is how long a test watches for something that must not happen.
const quiet = time.Second

func TestMain(m *testing.M) {
	opts := cluster.Options{APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}}
	cluster.Main(m, &c, opts, func(ctx context.Context, c *cluster.Cluster) error {
		err := c.ApplyFiles(ctx, "", "testdata/crds.yaml", "../../examples/hook/crd.yaml", "../../examples/kfdef/crd.yaml",
			"../../examples/recipes/objects/webapp-crd.yaml")
		if err != nil {
			return err
		}
		return startControllerManager(ctx)
	})
}

func startControllerManager(ctx context.Context) (err error) {
	controllerManager, err = c.StartControllerManager(ctx, "garbagecollector", "namespace", "clusterrole-aggregation")
	return err
}

func registry() *engine.Registry {
	return testengine.Registry(map[string]engine.Factory{"hook": hook.New, "kfdef": kfdef.New, "template": template.New})
}

// rig is one test's namespace and engine. In every text that it is given, NS stands for the namespace, which
// also names the handler and the test's cluster-scoped objects.
type rig struct {
	*testengine.Engine
	t     *testing.T
	ns    string
	spec  string
	proxy *cluster.Proxy
}

func newRig(t *testing.T) *rig { return &rig{t: t, ns: c.Namespace(t)} }

func (r *rig) fill(text string) string { return strings.ReplaceAll(text, "NS", r.ns) }

// leastRights returns a user with the RBAC permissions that the spec's handlers declare, and those in more.
func (r *rig) leastRights(spec string, more ...engine.Permission) *rest.Config {
	r.t.Helper()
	parsed, err := watchconfig.Parse([]byte(testengine.Spec(r.fill(spec))))
	cluster.Must(r.t, err)
	rights, err := registry().Permissions(parsed, engine.WebhookOptions{})
	cluster.Must(r.t, err)
	user, err := testengine.NewUser(r.t.Context(), c, append(rights, more...))
	cluster.Must(r.t, err)
	return user.Config
}

func (r *rig) run(spec string, as *rest.Config) {
	r.spec, r.proxy = r.fill(spec), c.Proxy(r.t, as)
	r.start()
}

// start runs a new engine, with no in-memory state.
func (r *rig) start() {
	r.t.Helper()
	r.Engine = testengine.Start(r.t, r.spec, engine.Options{Config: r.proxy.Config, Registry: registry()})
	r.WaitSynced()
}

func (r *rig) apply(text string) *unstructured.Unstructured {
	r.t.Helper()
	return c.MustApply(r.t, r.ns, "---\n"+r.fill(text)) // Without the dashes, a brace would announce JSON.
}

var apiVersions = map[string]string{
	"Thing": "children.test/v1", "Bare": "children.test/v1", "Global": "children.test/v1", "Strict": "children.test/v1",
	"KfDef": "kfdef.apps.kubeflow.org/v1", "Site": "example.watchwright.dev/v1", "Widget": "NS.test/v1",
	"Deployment": "apps/v1", "ClusterRole": "rbac.authorization.k8s.io/v1", "CustomResourceDefinition": "apiextensions.k8s.io/v1",
	"WebApp": "example.watchwright.dev/v1", "Job": "batch/v1", "Ingress": "networking.k8s.io/v1", "NetworkPolicy": "networking.k8s.io/v1",
	"Role": "rbac.authorization.k8s.io/v1", "RoleBinding": "rbac.authorization.k8s.io/v1",
}

// locate takes "Kind name", in the rig's namespace, or "Kind namespace/name".
func (r *rig) locate(what string) (dynamic.ResourceInterface, string) {
	r.t.Helper()
	kind, name, _ := strings.Cut(r.fill(what), " ")
	namespace := r.ns
	if before, after, ok := strings.Cut(name, "/"); ok {
		namespace, name = before, after
	}
	apiVersion, ok := apiVersions[kind]
	if !ok {
		apiVersion = "v1"
	}
	return c.Client(r.t, r.fill(apiVersion), kind, namespace), name
}

// await returns the object once it exists and passes the checks.
func (r *rig) await(what string, checks ...check) (obj *unstructured.Unstructured) {
	r.t.Helper()
	client, name := r.locate(what)
	cluster.Eventually(r.t, func() (err error) {
		if obj, err = client.Get(r.t.Context(), name, metav1.GetOptions{}); err != nil {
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

type check func(*unstructured.Unstructured) error

// has checks a field as it prints. An absent one is "<nil>".
func has(want string, path ...string) check {
	return func(obj *unstructured.Unstructured) error {
		if got, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...); fmt.Sprint(got) != want {
			return fmt.Errorf("%v is %v, want %s", path, got, want)
		}
		return nil
	}
}

func replaces(old *unstructured.Unstructured) check {
	return func(obj *unstructured.Unstructured) error {
		if obj.GetUID() == old.GetUID() {
			return errors.New("it is still the same object")
		}
		return nil
	}
}

func upToDate(obj *unstructured.Unstructured) error {
	return has(fmt.Sprint(obj.GetGeneration()), "status", "observedGeneration")(obj)
}

var (
	noOwner     = has("<nil>", "metadata", "ownerReferences")
	noFinalizer = has("<nil>", "metadata", "finalizers")
)

func (r *rig) gone(whats ...string) {
	r.t.Helper()
	for _, what := range whats {
		client, name := r.locate(what)
		cluster.Eventually(r.t, func() error {
			if obj, err := client.Get(r.t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s is not gone: %v, %w", what, obj, err)
			}
			return nil
		})
	}
}

// alive fails unless the objects exist now and are not terminating.
func (r *rig) alive(whats ...string) {
	r.t.Helper()
	for _, what := range whats {
		client, name := r.locate(what)
		if obj, err := client.Get(r.t.Context(), name, metav1.GetOptions{}); err != nil || obj.GetDeletionTimestamp() != nil {
			r.t.Errorf("%s was deleted (%v)", what, err)
		}
	}
}

// untouched fails if the objects have been written since they were read.
func (r *rig) untouched(objects ...*unstructured.Unstructured) {
	r.t.Helper()
	for _, old := range objects {
		now, err := c.Client(r.t, old.GetAPIVersion(), old.GetKind(), old.GetNamespace()).Get(r.t.Context(), old.GetName(), metav1.GetOptions{})
		if err != nil || now.GetResourceVersion() != old.GetResourceVersion() {
			r.t.Errorf("%s %s was touched: %v, %v", old.GetKind(), old.GetName(), now, err)
		}
	}
}

// patch takes a merge patch as YAML.
func (r *rig) patch(what, patch string) {
	r.t.Helper()
	client, name := r.locate(what)
	_, err := client.Patch(r.t.Context(), name, types.MergePatchType, toJSON(r.fill(patch)), metav1.PatchOptions{})
	cluster.Must(r.t, err)
}

func (r *rig) delete(what string) {
	r.t.Helper()
	client, name := r.locate(what)
	cluster.Must(r.t, client.Delete(r.t.Context(), name, metav1.DeleteOptions{}))
}

// settle returns when the engine has been idle and has sent nothing for a moment.
func (r *rig) settle() {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		r.WaitIdle()
		before := r.proxy.Count(nil)
		time.Sleep(400 * time.Millisecond)
		if r.WaitIdle(); r.proxy.Count(nil) != before {
			return fmt.Errorf("it keeps sending: %v", r.proxy.Requests(nil)[before:])
		}
		return nil
	})
}

// writes lists what was written, except Events.
func (r *rig) writes() (all []string) {
	for _, req := range r.proxy.Requests(cluster.Writes) {
		if req.Resource != "events" {
			all = append(all, strings.ReplaceAll(req.String(), r.ns, "NS"))
		}
	}
	return all
}

func (r *rig) wantWrites(want ...string) {
	r.t.Helper()
	if got := r.writes(); !slices.Equal(got, want) {
		r.t.Errorf("wrote:\n  %s\nwant:\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

// restsAcrossRestart checks that a reconcile after a restart finds nothing to write.
func (r *rig) restsAcrossRestart() {
	r.t.Helper()
	r.settle()
	r.Stop()
	r.proxy.Reset()
	r.start()
	cluster.Eventually(r.t, func() error { return equal("reconciles", r.passes() > 0, true) })
	r.settle()
	r.wantWrites()
}

func (r *rig) passes() int { return int(r.Metrics().Sum("watchwright_reconcile_total")) }

// onDemand waits until the kinds of the watches that the handler started are these.
func (r *rig) onDemand(want ...string) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		kinds := map[string]bool{}
		for _, w := range r.Status().Watches {
			if strings.Contains(w.Name, "/") {
				kinds[w.Kind] = true
			}
		}
		return equal("the watches on demand", fmt.Sprint(slices.Sorted(maps.Keys(kinds))), fmt.Sprint(want))
	})
}

func (r *rig) events() (text string) {
	list, err := c.Kube.CoreV1().Events(r.ns).List(r.t.Context(), metav1.ListOptions{})
	cluster.Must(r.t, err)
	for _, e := range list.Items {
		text += fmt.Sprintf("%s %s %s: %s\n", e.InvolvedObject.Name, e.Type, e.Reason, e.Message)
	}
	return text
}

func (r *rig) warned(parent, reason, part string) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		events := r.events()
		for line := range strings.Lines(events) {
			if strings.HasPrefix(line, parent+" Warning "+reason) && strings.Contains(line, part) {
				return nil
			}
		}
		return fmt.Errorf("%s has no %s Event with %q:\n%s", parent, reason, part, events)
	})
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

func toJSON(text string) []byte {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(fmt.Errorf("%s: %w", text, err))
	}
	return data
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	cluster.Must(t, err)
	return string(data)
}

// configMap takes "name" or "namespace/name", which more fields of metadata may follow.
func configMap(name, value string) string {
	metadata := "name: " + name
	if namespace, rest, ok := strings.Cut(name, "/"); ok && !strings.Contains(namespace, ",") {
		metadata = "name: " + rest + ", namespace: " + namespace
	}
	return "{apiVersion: v1, kind: ConfigMap, metadata: {" + metadata + "}, data: {k: '" + value + "'}}"
}

const (
	clusterRole = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}}"
	widget      = "{apiVersion: NS.test/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}"
	widgetCRD   = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.NS.test},
  spec: {group: NS.test, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [
    {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
	// deployment has fields that the server defaults, rewrites and drops.
	deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: app, creationTimestamp: null}, status: {},
  spec: {replicas: 2, paused: false, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}},
    spec: {volumes: [], containers: [{name: a, image: a, ports: [{containerPort: 80}], resources: {requests: {cpu: 0.5}}}]}}}}`
	secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: hunter2}}"
)

func namespace(name string) string {
	return "{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}"
}
