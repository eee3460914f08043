package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// gate stamps ConfigMaps, and refuses those that a ConfigMap named "deny-NAME" exists for.
type gate struct {
	engine.HandlerFunc
	client    *engine.Client
	namespace string
}

func (g gate) ValidatingWebhooks() []engine.Webhook {
	return []engine.Webhook{{Configuration: g.namespace, Name: "gate.watchwright.test", Kind: configMaps}}
}

func (g gate) MutatingWebhooks() []engine.Webhook { return g.ValidatingWebhooks() }

func (g gate) Validate(ctx context.Context, req *admissionv1.AdmissionRequest) ([]string, error) {
	if req.Name == "panic" {
		panic("on purpose")
	}
	if _, err := g.client.GetMetadata(ctx, engine.Ref{Kind: configMaps, Namespace: req.Namespace, Name: "deny-" + req.Name}); err == nil {
		return nil, errors.New("the name is denied")
	}
	return nil, nil
}

func (gate) Default(context.Context, *admissionv1.AdmissionRequest) ([]byte, error) {
	return []byte(`[{"op": "add", "path": "/data", "value": {"stamped": "yes"}}]`), nil
}

// startGate runs a replica with only the RBAC permissions that the engine declares. It never leads, and its cache never syncs.
func startGate(t *testing.T, namespace string, webhooks engine.WebhookOptions, ca []byte) *testengine.Engine {
	t.Helper()
	server.MustApply(t, namespace, `
apiVersion: v1
kind: ConfigMap
metadata: {name: deny-bad}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: leader}
spec: {holderIdentity: another, leaseDurationSeconds: 3600}`)
	var err error
	webhooks.BindAddress, err = cluster.FreeAddress()
	cluster.Must(t, err)
	for kind, verb := range map[string]string{"Mutating": "mutate", "Validating": "validate"} {
		objects, err := cluster.Decode(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %sWebhookConfiguration
metadata: {name: %s}
webhooks:
  - name: gate.watchwright.test
    clientConfig: {service: {path: /%s--v1-configmap}}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
    admissionReviewVersions: [v1]
    sideEffects: None
`, kind, namespace, verb))
		cluster.Must(t, err)
		_, err = server.RegisterWebhooks(t.Context(), "https://"+webhooks.BindAddress, ca, objects...)
		cluster.Must(t, err)
	}

	registry := testengine.Registry(map[string]engine.Factory{"gate": func(s engine.Setup) (engine.Handler, error) {
		return gate{client: s.Client, namespace: namespace}, nil
	}})
	text := testengine.Spec(fmt.Sprintf("watches: [{name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [%s], handlers: [gate]}]", namespace))
	spec, err := watchconfig.Parse([]byte(text))
	cluster.Must(t, err)
	permissions, err := registry.Permissions(spec, webhooks)
	cluster.Must(t, err)
	user, err := testengine.NewUser(t.Context(), server, permissions)
	cluster.Must(t, err)
	cluster.Must(t, user.Grant(t.Context(), namespace, cluster.Rule("coordination.k8s.io", "leases", "get", "create", "update")))
	proxy := server.Proxy(t, user.Config)
	proxy.HoldEvents(cluster.On("watch", "configmaps"))
	proxy.Inject(cluster.Fault{Match: cluster.On("list", "configmaps"), Delay: time.Hour}) // A silent stream falls back on a list.

	e := testengine.Start(t, text, engine.Options{
		Config: proxy.Config, Registry: registry, Webhooks: webhooks,
		LeaderElection: &engine.LeaderElection{Namespace: namespace, Name: "leader", Identity: "standby"},
	})
	cluster.Eventually(t, e.Ready)
	return e
}

func TestStandbyAdmitsBeforeItsCachesSync(t *testing.T) {
	for _, source := range []string{"directory", "Secret"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			namespace := server.Namespace(t)
			webhooks, ca := engine.WebhookOptions{CertDir: server.Cert.Dir}, server.Cert.CA
			if source == "Secret" {
				webhooks, ca = engine.WebhookOptions{Secret: namespace + "/cert", Hosts: []string{"127.0.0.1"}}, nil
			}
			e := startGate(t, namespace, webhooks, ca)
			create := func(name string) string {
				made, err := server.Kube.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{
					ObjectMeta: metav1.ObjectMeta{Name: name},
					BinaryData: map[string][]byte{"nearly-the-limit": make([]byte, 1000<<10)},
				}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				if err != nil {
					return err.Error()
				}
				return fmt.Sprint(made.Data)
			}
			for name, want := range map[string]string{
				"good":  "map[stamped:yes]",
				"bad":   `admission webhook "gate.watchwright.test" denied the request: the name is denied`,
				"panic": "the handler panicked",
			} {
				if got := create(name); !strings.Contains(got, want) {
					t.Errorf("creating %s gave %q, want %q", name, got, want)
				}
			}
			if e.Status().Leading || e.Watch("maps").State != engine.Syncing {
				t.Errorf("it was meant to be a standby that still syncs: %+v", e.Status())
			}

			e.WriteSpec("watches: [{name: maps, apiVersion: v1, kind: ConfigMap, namespaces: [" + namespace + "]}]")
			cluster.Eventually(t, func() error {
				if got := create("good"); !strings.Contains(got, "failed calling webhook") {
					return fmt.Errorf("with the handler gone, creating gave %q", got)
				}
				return nil
			})
		})
	}
}
