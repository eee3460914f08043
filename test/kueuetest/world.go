// Package kueuetest has helpers for testing the kueue handler, and the test cases that it must pass both with a fake
// Kueue and with the real one.
package kueuetest

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/kueue"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// The names that the handler stores. The tests repeat them so that a rename in the handler fails.
const (
	Kueue      = "kueue.x-k8s.io/v1beta2"
	QueueLabel = "kueue.x-k8s.io/queue-name"
	Originals  = "kueue.x-k8s.io/original-node-selectors"
	Added      = "watchwright.dev/kueue-added"
	Start      = "watchwright.dev/kueue-start"
)

// Scheduler is the real Kueue or a fake.
type Scheduler interface {
	// Admit returns once the job's Workload is admitted. The first pod set gets the first flavor, and the
	// others the last. Nothing else is admitted until the next call.
	Admit(j *Job, flavors ...string)
	// Evict returns once the job's Workload is evicted.
	Evict(j *Job)
}

// Setup prepares a cluster that has Kueue's CRDs with the flavors pool-a and pool-b, and the example CRD.
func Setup(ctx context.Context, c *cluster.Cluster) error {
	for _, pool := range []string{"a", "b"} {
		if _, err := c.Apply(ctx, "", fmt.Sprintf(`
apiVersion: %s
kind: ResourceFlavor
metadata: {name: pool-%[2]s}
spec:
  nodeLabels: {pool: %[2]s, only-%[2]s: "true"}
  tolerations: [{key: pool-%[2]s, operator: Exists}]
`, Kueue, pool)); err != nil {
			return err
		}
	}
	return c.ApplyFiles(ctx, "", cluster.Path("examples/kueue-custom/crd.yaml"))
}

// Registry has the handler under test.
func Registry() *engine.Registry {
	return testengine.Registry(map[string]engine.Factory{"kueue": kueue.New})
}

// World is a namespace, and an engine that runs an example's spec there with only the RBAC permissions it declares.
type World struct {
	*testing.T
	Cluster   *cluster.Cluster
	Scheduler Scheduler
	Namespace string
	// Proxy records the engine's requests and can inject faults.
	Proxy  *cluster.Proxy
	Engine *testengine.Engine

	example, spec string
	webhooks      engine.WebhookOptions
}

// NewWorld starts the engine on the spec in a folder of examples/. Its webhooks are not registered.
// Each function in edits may change the permissions that the engine gets.
func NewWorld(t *testing.T, c *cluster.Cluster, s Scheduler, example string, edits ...func([]engine.Permission)) *World {
	t.Helper()
	w := &World{T: t, Cluster: c, Scheduler: s, Namespace: c.Namespace(t), example: example}
	text, err := os.ReadFile(cluster.Path("examples", example, "spec.yaml"))
	w.Must(err)
	w.spec = regexp.MustCompile(`(?m)^    handlers: `).ReplaceAllString(string(text), "    namespaces: ["+w.Namespace+"]\n$0")
	address, err := cluster.FreeAddress()
	w.Must(err)
	w.webhooks = engine.WebhookOptions{BindAddress: address, CertDir: c.Cert.Dir}

	spec, err := watchconfig.Parse([]byte(w.spec))
	w.Must(err)
	permissions, err := Registry().Permissions(spec, w.webhooks)
	w.Must(err)
	for _, edit := range edits {
		edit(permissions)
	}
	user, err := testengine.NewUser(t.Context(), c, permissions)
	w.Must(err)
	w.Proxy = c.Proxy(t, user.Config)
	w.Start()
	return w
}

// Start runs a new engine, as after a restart.
func (w *World) Start() {
	w.Helper()
	w.Engine = testengine.Start(w.T, w.spec, engine.Options{Config: w.Proxy.Config, Registry: Registry(), Webhooks: w.webhooks})
	w.Engine.WaitSynced()
	w.Eventually(w.Engine.Ready)
}

// Narrowed starts another engine, whose watches of jobs have a further requirement such as "team=a".
func (w *World) Narrowed(requirement string) *testengine.Engine {
	w.Helper()
	spec := strings.ReplaceAll(w.spec, "labelSelector: "+QueueLabel, "labelSelector: "+QueueLabel+","+requirement)
	e := testengine.Start(w.T, spec, engine.Options{Config: w.Proxy.Config, Registry: Registry()})
	e.WaitSynced()
	return e
}

// RegisterWebhooks applies the example's webhook configurations, for this namespace alone.
func (w *World) RegisterWebhooks() {
	w.Helper()
	objects, err := cluster.DecodeFiles(cluster.Path("examples", w.example, "webhooks.yaml"))
	w.Must(err)
	for _, o := range objects {
		o.SetName(w.Namespace)
		hooks, _, _ := unstructured.NestedSlice(o.Object, "webhooks")
		for _, hook := range hooks {
			hook, _ := hook.(map[string]any)
			w.Must(unstructured.SetNestedField(hook, w.Namespace, "namespaceSelector", "matchLabels", "kubernetes.io/metadata.name"))
		}
		o.Object["webhooks"] = hooks
	}
	_, err = w.Cluster.RegisterWebhooks(w.Context(), "https://"+w.webhooks.BindAddress, w.Cluster.Cert.CA, objects...)
	w.Must(err)
}

// Must fails the test on an error.
func (w *World) Must(err error) { w.Helper(); cluster.Must(w.T, err) }

// Eventually waits for check to return nil.
func (w *World) Eventually(check func() error) { w.Helper(); cluster.Eventually(w.T, check) }

// WaitEvent waits for an Event in the namespace with this reason and a message that holds text.
func (w *World) WaitEvent(reason, text string) {
	w.Helper()
	w.Eventually(func() error {
		events, err := w.Cluster.Kube.CoreV1().Events(w.Namespace).List(w.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var seen []string
		for _, e := range events.Items {
			if e.Reason == reason && strings.Contains(e.Message, text) {
				return nil
			}
			seen = append(seen, e.Reason+": "+e.Message)
		}
		return fmt.Errorf("no %s Event with %q among %q", reason, text, seen)
	})
}
