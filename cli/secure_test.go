package cli

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func trusting(ca []byte) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(ca)
	return config
}

// scrape checks the status and the body of a GET over a new TLS connection.
func scrape(t *testing.T, config *tls.Config, url, authorization string, status int, want string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+url, nil)
	cluster.Must(t, err)
	req.Header.Set("Authorization", authorization)
	reply, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
	cluster.Must(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	cluster.Must(t, err)
	if reply.StatusCode != status || !strings.Contains(string(body), want) || status != http.StatusOK && strings.Contains(string(body), "go_goroutines") {
		t.Errorf("%s: got %s and %.200q, want %d and %q", url, reply.Status, body, status, want)
	}
}

func freeAddress(t *testing.T) string {
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	return address
}

func TestSecureMetricsCheckTheScraper(t *testing.T) {
	t.Parallel()
	ns, spec := c.Namespace(t), testengine.SpecFile(t, podSpec)
	roles, _ := call(t, 0, "rbac", "--spec", spec, "-n", ns, "--service-account", ns, "--metrics-secure")
	c.MustApply(t, ns, roles+"---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: "+ns+"}}")
	self, err := c.ServiceAccount(t.Context(), ns, ns)
	cluster.Must(t, err)
	scraper, err := c.NewUser(t.Context(), rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}}, cluster.Rule("", "pods", "get"))
	cluster.Must(t, err)
	other, err := c.NewUser(t.Context())
	cluster.Must(t, err)
	cert, err := cluster.NewCertificate(t.TempDir())
	cluster.Must(t, err)
	proxy := c.Proxy(t, self.Config)
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: spec, Kubeconfig: proxy.Kubeconfig, Args: []string{"--metrics-secure", "--metrics-cert-dir", cert.Dir}})
	url, client, allowed := w.MetricsAddress+"/metrics", trusting(cert.CA), "Bearer "+scraper.Config.BearerToken

	// A review that fails lets nobody in, and is not cached.
	for _, resource := range []string{"tokenreviews", "subjectaccessreviews"} {
		proxy.Inject(cluster.Fault{Match: cluster.On("create", resource), Status: http.StatusForbidden, Times: 1})
		scrape(t, client, url, allowed, 500, "cannot check")
	}
	contains(t, w.Log(), "creating a TokenReview", "creating a SubjectAccessReview")

	scrape(t, client, url, "Bearer expired", 401, "bearer token")
	scrape(t, client, url, "Bearer "+other.Config.BearerToken, 403, other.Name)
	scrape(t, client, url, allowed, 200, "go_goroutines")
	reviews := proxy.Count(cluster.Writes)
	scrape(t, client, url, allowed, 200, "go_goroutines")
	scrape(t, client, url, "Bearer "+other.Config.BearerToken, 403, other.Name)
	for _, header := range []string{"Bearer expired", "", "Bearer ", "Basic " + scraper.Config.BearerToken, "Bearer " + strings.Repeat("x", 100_000)} {
		scrape(t, client, url, header, 401, "bearer token")
	}
	if more := proxy.Count(cluster.Writes) - reviews; more != 0 {
		t.Errorf("%d more reviews for tokens that were cached or malformed", more)
	}
	if _, err := cluster.HTTPGet(t.Context(), "http://"+url); err == nil {
		t.Error("the metrics are also served without TLS")
	}
	if strings.Contains(w.Log(), scraper.Config.BearerToken) {
		t.Error("the log holds the scraper's token")
	}

	renewed, err := cluster.NewCertificate(cert.Dir)
	cluster.Must(t, err)
	scrape(t, trusting(renewed.CA), url, allowed, 200, "go_goroutines")
}

// This is how Trainer's ServiceMonitor scrapes: with no token, trusting the CA in the webhooks' Secret.
func TestTLSAloneUsesTheWebhookCertificate(t *testing.T) {
	t.Parallel()
	ns, spec, plain := c.Namespace(t), testengine.SpecFile(t, podSpec), freeAddress(t)
	if roles, _ := call(t, 0, "rbac", "--spec", spec, "--metrics-secure", "--metrics-auth=false"); strings.Contains(roles, "reviews") {
		t.Errorf("TLS alone needs no reviews:\n%s", roles)
	}
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: spec, Args: []string{
		"--metrics-secure", "--metrics-auth=false", "--metrics-plain-bind-address", plain,
		"--webhook-bind-address", freeAddress(t), "--webhook-cert-secret", ns + "/cert", "--webhook-hosts", "manager.example.svc",
	}})
	secret, err := c.Kube.CoreV1().Secrets(ns).Get(t.Context(), "cert", metav1.GetOptions{})
	cluster.Must(t, err)
	client := trusting(secret.Data["ca.crt"])
	client.ServerName = "manager.example.svc"
	scrape(t, client, w.MetricsAddress+"/metrics", "", 200, "go_goroutines")
	body, err := cluster.HTTPGet(t.Context(), "http://"+plain+"/metrics")
	cluster.Must(t, err)
	contains(t, string(body), "go_goroutines")
}

func TestProbesOnTheSecureAddressNeedNoToken(t *testing.T) {
	t.Parallel()
	address := freeAddress(t)
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	p, err := c.StartProcess(t.Context(), cluster.Command{Program: binary, Args: []string{
		"run", "--spec", testengine.SpecFile(t, podSpec), "--kubeconfig", c.Kubeconfig,
		"--metrics-secure", "--metrics-bind-address", address, "--health-probe-bind-address", address,
	}})
	cluster.Must(t, err)
	p.EndWith(t)
	selfSigned := &tls.Config{InsecureSkipVerify: true}
	cluster.Must(t, p.WaitUntil(t.Context(), func() error { return handshake(address, selfSigned) }))
	scrape(t, selfSigned, address+"/healthz", "", 200, "ok")
	scrape(t, selfSigned, address+"/metrics", "", 401, "bearer token")
	scrape(t, selfSigned, address+"/metrics", "Bearer "+c.Config.BearerToken, 200, "go_goroutines")
}

func handshake(address string, config *tls.Config) error {
	conn, err := tls.Dial("tcp", address, config)
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestTLSFlagsApplyToEveryListener(t *testing.T) {
	t.Parallel()
	clients := map[string]*tls.Config{
		"1.1":     {MinVersion: tls.VersionTLS11, MaxVersion: tls.VersionTLS11},
		"1.2/128": {MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}},
		"1.2/256": {MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384}},
		"1.3":     {MinVersion: tls.VersionTLS13},
	}
	certificate, err := os.ReadFile(c.Cert.CertFile)
	cluster.Must(t, err)
	key, err := os.ReadFile(c.Cert.KeyFile)
	cluster.Must(t, err)
	ns := c.Namespace(t)
	c.MustApply(t, ns, fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: cert}, stringData: {ca.crt: %q, tls.crt: %q, tls.key: %q}}", c.Cert.CA, certificate, key))
	for flag, accepted := range map[string][]string{
		"--log-level=info":               {"1.2/128", "1.2/256", "1.3"},
		"--tls-min-version=VersionTLS13": {"1.3"},

		"--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305": {"1.2/256", "1.3"},
	} {
		webhooks, progress := freeAddress(t), freeAddress(t)
		spec := fmt.Sprintf(`
watches: [{name: pods, apiVersion: v1, kind: Pod, handlers: [trainjob]}]
handlers: [{name: trainjob, config: {featureGates: {TrainJobStatus: true}, statusServerAddress: %q, statusServerSecret: %s/cert}}]`, progress, ns)
		w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: testengine.SpecFile(t, spec), Args: []string{
			flag, "--metrics-secure", "--webhook-bind-address", webhooks, "--webhook-cert-dir", c.Cert.Dir,
		}})
		cluster.Eventually(t, func() error { return handshake(progress, trusting(c.Cert.CA)) })
		for listener, address := range map[string]string{"webhooks": webhooks, "metrics": w.MetricsAddress, "status server": progress} {
			for name, client := range clients {
				client.RootCAs = trusting(c.Cert.CA).RootCAs
				if err := handshake(address, client); (err == nil) != slices.Contains(accepted, name) {
					t.Errorf("%s: the %s answered a %s client with: %v", flag, listener, name, err)
				}
			}
		}
	}
}
