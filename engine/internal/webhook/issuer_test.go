package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/test/cluster"
)

var c *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &c, cluster.Options{}) }

// service is a webhook for one namespace's ConfigMaps. Each request is a new connection, which is answered
// with the next replica's certificate. The replicas have only the RBAC permissions that the engine asks for.
type service struct {
	t         *testing.T
	namespace string
	url       string
	proxy     *cluster.Proxy
	replicas  []*Issuer
}

func connect(t *testing.T, config *rest.Config) *connection.Connection {
	conn, err := connection.Connect(config, slog.Default(), nil)
	cluster.Must(t, err)
	return conn
}

func newService(t *testing.T, replicas int) *service {
	t.Parallel()
	s := &service{t: t, namespace: c.Namespace(t)}
	onSecret := cluster.Rule("", "secrets", "get", "list", "watch", "patch")
	onConfiguration := cluster.Rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", onSecret.Verbs...)
	onSecret.ResourceNames, onConfiguration.ResourceNames = []string{"cert"}, []string{s.namespace}
	user, err := c.NewUser(t.Context(), onConfiguration)
	cluster.Must(t, err)
	cluster.Must(t, user.Grant(t.Context(), s.namespace, onSecret, cluster.Rule("", "secrets", "create")))
	s.proxy = c.Proxy(t, user.Config)
	for range replicas {
		issuer, err := NewIssuer(connect(t, s.proxy.Config), s.namespace+"/cert", shipped.hosts, slog.New(slog.NewTextHandler(t.Output(), nil)))
		cluster.Must(t, err)
		issuer.SetTargets([]Target{{Configuration: s.namespace, Name: "ours.watchwright.test"}})
		s.replicas = append(s.replicas, issuer)
	}

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body bytes.Buffer
		var review admissionv1.AdmissionReview
		_, _ = body.ReadFrom(r.Body)
		_ = json.Unmarshal(body.Bytes(), &review)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Message: "reached"}}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	var turn atomic.Int64
	server.Listener = tls.NewListener(server.Listener, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return s.replicas[turn.Add(1)%int64(replicas)].Certificate()
	}})
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	t.Cleanup(server.Close)
	s.url = "https://" + server.Listener.Addr().String()
	return s
}

func (s *service) register() {
	objects, err := cluster.Decode(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - {name: theirs.watchwright.test, clientConfig: {url: %[2]q}, admissionReviewVersions: [v1], sideEffects: None}
  - name: ours.watchwright.test
    clientConfig: {url: %[2]q}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
`, s.namespace, s.url))
	cluster.Must(s.t, err)
	_, err = c.RegisterWebhooks(s.t.Context(), s.url, nil, objects...)
	cluster.Must(s.t, err)
}

func (s *service) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, issuer := range s.replicas {
		running.Go(func() { issuer.Run(ctx) })
	}
	s.t.Cleanup(func() { cancel(); running.Wait() })
}

// serve registers the webhook and returns when every replica is ready.
func (s *service) serve() {
	s.register()
	s.start()
	for _, issuer := range s.replicas {
		cluster.Eventually(s.t, issuer.Trusted)
	}
}

// call has the API server call each replica.
func (s *service) call() error {
	for range s.replicas {
		_, err := c.Kube.CoreV1().ConfigMaps(s.namespace).Create(s.t.Context(),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}, metav1.CreateOptions{})
		if err == nil || !strings.HasSuffix(err.Error(), "reached") {
			return errors.Join(errors.New("the webhook was not reached"), err)
		}
	}
	return nil
}

func (s *service) store(m certData) {
	_, err := c.Kube.CoreV1().Secrets(s.namespace).Create(s.t.Context(),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "cert"}, Data: m}, metav1.CreateOptions{})
	cluster.Must(s.t, err)
}

func (s *service) stored() (found secret) {
	cluster.Must(s.t, s.replicas[0].secret.get(s.t.Context(), connect(s.t, c.Config), &found))
	return found
}

func (s *service) bundles() (theirs, ours []byte) {
	var found configuration
	cluster.Must(s.t, Target{Configuration: s.namespace}.configuration().get(s.t.Context(), connect(s.t, c.Config), &found))
	return found.Webhooks[0].ClientConfig.CABundle, found.Webhooks[1].ClientConfig.CABundle
}

func TestReplicasThatStartTogetherAgree(t *testing.T) {
	for name, empty := range map[string]bool{"no Secret": false, "empty Secret": true} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, 3)
			if empty {
				s.store(nil)
			}
			// All have read the Secret before any write arrives.
			s.proxy.Inject(cluster.Fault{Delay: time.Second, Match: func(r cluster.Request) bool { return cluster.Writes(r) && r.Resource == "secrets" }})
			s.serve()
			cluster.Must(t, s.call())

			won := s.proxy.Count(func(r cluster.Request) bool { return cluster.Writes(r) && r.Resource == "secrets" && r.Code/100 == 2 })
			theirs, ours := s.bundles()
			if won != 1 || !bytes.Equal(ours, s.stored().Data[trustedCAs]) || theirs != nil {
				t.Errorf("%d writes of the Secret succeeded; our bundle is %q and another server's is %q", won, ours, theirs)
			}
		})
	}
}

func TestAnotherControllersCertificateIsKeptAndNothingIsPolled(t *testing.T) {
	s := newService(t, 1)
	s.store(foreign(t))
	before := s.stored()
	s.serve()
	cluster.Must(t, s.call())
	if s.stored().Metadata != before.Metadata {
		t.Error("the Secret was written")
	}
	for _, r := range s.proxy.Requests(func(r cluster.Request) bool { return r.Verb == "watch" || r.Verb == "list" }) {
		if !strings.HasPrefix(r.Query.Get("fieldSelector"), "metadata.name=") {
			t.Errorf("%s is not limited to one name", r)
		}
	}
	cluster.Eventually(t, func() error {
		s.proxy.Reset()
		time.Sleep(3 * time.Second) // Time must pass to show that nothing polls.
		if sent, open := s.proxy.Requests(nil), s.proxy.OpenWatches(nil); len(sent) > 0 || open != 2 {
			return fmt.Errorf("at rest it sends %v and has %d watches", sent, open)
		}
		return nil
	})
}

func TestBundleIsPutBack(t *testing.T) {
	s := newService(t, 2)
	s.start()
	for _, issuer := range s.replicas { // A webhook that is not registered holds nothing up.
		cluster.Eventually(t, issuer.Trusted)
	}
	s.register()
	cluster.Eventually(t, s.call)

	s.proxy.ExpireWatches(nil)
	_, err := c.Kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Patch(t.Context(), s.namespace, types.JSONPatchType,
		[]byte(`[{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}]`), metav1.PatchOptions{})
	cluster.Must(t, err)
	cluster.Must(t, c.SyncWebhooks(t.Context()))
	cluster.Eventually(t, s.call)
}

func TestRotationLeavesNoGap(t *testing.T) {
	for name, deleted := range map[string]bool{"old CA": false, "deleted Secret": true} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, 2)
			for _, issuer := range s.replicas {
				issuer.policy.overlap = 3 * time.Second
			}
			// This CA is due for renewal in a few seconds.
			aged := shipped
			aged.caLife, aged.certLife = 300*time.Hour, 300*time.Hour
			m, again := step(t, aged, nil, time.Now(), false)
			if !deleted {
				m, _ = step(t, aged, nil, time.Now().Add(5*time.Second-time.Until(again)), false)
			}
			s.store(m)
			s.serve()
			if deleted {
				cluster.Must(t, c.Kube.CoreV1().Secrets(s.namespace).Delete(t.Context(), "cert", metav1.DeleteOptions{}))
			}
			cluster.Eventually(t, func() error {
				cluster.Must(t, s.call())
				if _, ours := s.bundles(); bytes.Contains(ours, m[trustedCAs]) {
					return errors.New("the old CA is still trusted")
				}
				return nil
			})
			cluster.Must(t, c.SyncWebhooks(t.Context()))
			cluster.Must(t, s.call())
		})
	}
}

func TestRefusalNamesTheWebhookAndIsRetried(t *testing.T) {
	s := newService(t, 1)
	s.register()
	allow := s.proxy.Inject(cluster.Fault{Match: cluster.On("patch", "validatingwebhookconfigurations"), Status: http.StatusForbidden})
	s.start()
	cluster.Eventually(t, func() error {
		if err := s.replicas[0].Trusted(); err == nil {
			t.Fatal("ready with no bundle")
		} else if !strings.Contains(err.Error(), "ours.watchwright.test") {
			return err
		}
		return nil
	})
	allow()
	cluster.Eventually(t, s.replicas[0].Trusted)
	cluster.Must(t, s.call())
}
