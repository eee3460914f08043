package cli

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/watchwright/watchwright/cli/internal/serve"
	"github.com/watchwright/watchwright/engine"
)

// endpointFlags say where run serves metrics, probes and debugging.
type endpointFlags struct {
	metrics, plainMetrics, health, debug string
	metricsCertDir                       string
}

func (f *endpointFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.metrics, "metrics-bind-address", ":8080", "`host:port` for /metrics, or 0 for none")
	flags.StringVar(&f.metricsCertDir, "metrics-cert-dir", "", "`directory` with tls.crt and tls.key for --metrics-secure (default: the webhooks' certificate, or else a self-signed one)")
	flags.StringVar(&f.plainMetrics, "metrics-plain-bind-address", "", "second `host:port` for /metrics, with no TLS or authentication even under --metrics-secure (default: off)")
	flags.StringVar(&f.health, "health-probe-bind-address", ":8081", "`host:port` for /healthz and /readyz, or 0 for none")
	flags.StringVar(&f.debug, "debug-bind-address", "", "`host:port` for the status page, status, explain and pprof; keep it on loopback (default: off)")
}

func (f *runFlags) buildEndpoints(e *engine.Engine, registry http.Handler, config *rest.Config, log *slog.Logger) (_ []serve.Endpoint, err error) {
	plain, probes := serve.Metrics(registry), serve.Probes(e.Ready)
	metrics := serve.Endpoint{Name: "metrics", Address: f.endpoints.metrics, Handler: plain}
	if f.replica.metricsSecure {
		certificate, err := f.metricsCertificate(e)
		if err != nil {
			return nil, fmt.Errorf("metrics certificate: %w", err)
		}
		metrics.TLS = f.tls.config()
		metrics.TLS.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() }
	}
	if f.replica.checksScrapers() {
		if metrics.Handler, err = serve.RequireAuth(plain, config, log); err != nil {
			return nil, err
		}
	}
	endpoints := []serve.Endpoint{
		{Name: "plain metrics", Address: f.endpoints.plainMetrics, Handler: plain},
		{Name: "debug", Address: f.endpoints.debug, Handler: serve.Debug(e.DebugHandler())},
	}
	// Only the probes may share a listener with the metrics. They never need a token.
	if f.endpoints.health == metrics.Address {
		probes.Handle("/metrics", metrics.Handler)
		metrics.Name, metrics.Handler = "metrics and probes", probes
		return append(endpoints, metrics), nil
	}
	return append(endpoints, metrics, serve.Endpoint{Name: "probes", Address: f.endpoints.health, Handler: probes}), nil
}

// metricsCertificate returns the function that is called for each TLS handshake.
func (f *runFlags) metricsCertificate(e *engine.Engine) (func() (*tls.Certificate, error), error) {
	if dir := f.endpoints.metricsCertDir; dir != "" {
		load := func() (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
			return &pair, err
		}
		_, err := load()
		return load, err
	}
	if f.replica.webhooks.BindAddress != "" {
		return e.WebhookCertificate, nil
	}
	certPEM, keyPEM, err := certutil.GenerateSelfSignedCertKey("localhost", nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	return func() (*tls.Certificate, error) { return &pair, nil }, err
}
