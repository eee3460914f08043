package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchwright/watchwright/internal/connection"
)

// Options configures a [Server].
type Options struct {
	// BindAddress is host:port.
	BindAddress string
	// CertDir holds tls.crt and tls.key. Without it, a certificate for Hosts is issued and kept in
	// Secret (namespace/name), through Cluster.
	CertDir, Secret string
	Hosts           []string
	Cluster         *connection.Connection
	// TLS is optional. The server adds its certificate to a copy.
	TLS *tls.Config
	// Log defaults to slog's default logger.
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

type certificateSource interface {
	Certificate() (*tls.Certificate, error)
}

// Server serves hooks. Its methods may be called concurrently.
type Server struct {
	address      string
	tls          *tls.Config
	log          *slog.Logger
	metrics      metrics
	certificates certificateSource
	issuer       *Issuer // nil with a directory

	hooks     atomic.Pointer[map[string]Hook] // by path
	listening atomic.Bool
}

// New checks the options. It starts nothing.
func New(opts Options) (*Server, error) {
	s := &Server{address: opts.BindAddress, log: cmp.Or(opts.Log, slog.Default())}
	s.tls = cmp.Or(opts.TLS, &tls.Config{}).Clone()
	s.tls.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.Certificate() }
	s.hooks.Store(&map[string]Hook{})
	_, _, err := net.SplitHostPort(opts.BindAddress)
	switch {
	case err != nil:
		err = fmt.Errorf("bind address: %w", err)
	case opts.CertDir != "":
		s.certificates, err = NewDir(opts.CertDir, s.log)
	case opts.Secret != "":
		s.issuer, err = NewIssuer(opts.Cluster, opts.Secret, opts.Hosts, s.log)
		s.certificates = s.issuer
	default:
		err = errors.New("give a directory that holds a certificate, or a Secret to issue one in")
	}
	if err == nil {
		s.metrics, err = newMetrics(opts.Metrics, s.certificates)
	}
	if err != nil {
		return nil, fmt.Errorf("webhooks: %w", err)
	}
	return s, nil
}

// SetHooks replaces the hooks, which must have passed [Check]. Calls under way finish with the old ones.
func (s *Server) SetHooks(hooks []Hook) {
	byPath := make(map[string]Hook, len(hooks))
	targets := make([]Target, len(hooks))
	for i, h := range hooks {
		byPath[h.path()], targets[i] = h, h.target()
	}
	for _, old := range *s.hooks.Swap(&byPath) {
		if !slices.ContainsFunc(hooks, func(h Hook) bool { return h.Name == old.Name }) {
			s.metrics.forget(old.Name)
		}
	}
	if s.issuer != nil {
		s.issuer.SetTargets(targets)
	}
}

// Certificate returns the certificate that is served now.
func (s *Server) Certificate() (*tls.Certificate, error) { return s.certificates.Certificate() }

// Ready returns nil when a request from the API server would be answered, and otherwise the reason.
func (s *Server) Ready() error {
	if !s.listening.Load() {
		return s.withHookNames(errors.New("not listening"))
	}
	cert, err := s.certificates.Certificate()
	if err != nil {
		return s.withHookNames(err)
	}
	if time.Now().After(cert.Leaf.NotAfter) {
		return s.withHookNames(fmt.Errorf("the certificate expired at %s", cert.Leaf.NotAfter.Format(time.RFC3339)))
	}
	if s.issuer != nil {
		return s.issuer.Trusted()
	}
	return nil
}

// Run serves until ctx ends, then drains its callers, and finishes the requests under way.
func (s *Server) Run(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.address)
	if err != nil {
		return s.withHookNames(err)
	}
	handler := &drainer{next: http.HandlerFunc(s.serveHTTP)}
	server := &http.Server{
		Handler:   handler,
		TLSConfig: s.tls,
		// HTTP/1 only: the API server does not need more, and HTTP/2's streams make floods cheap.
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: defaultTimeout,
		ReadTimeout:       maxTimeout,
		WriteTimeout:      2 * maxTimeout,
		// Longer than the API server's 90 seconds, so that we never close a connection that it is about to use.
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	server.Protocols.SetHTTP1(true)

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if s.issuer != nil {
		background.Go(func() { s.issuer.Run(ctx) })
	}
	failed := make(chan error, 1)
	background.Go(func() { failed <- server.ServeTLS(listener, "", "") })
	s.listening.Store(true)
	s.log.Info("serving webhooks", "address", listener.Addr().String())

	select {
	case err = <-failed:
		err = s.withHookNames(err)
	case <-ctx.Done():
	}
	s.listening.Store(false)
	handler.drain()
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxTimeout)
	defer cancel()
	if server.Shutdown(finish) != nil {
		_ = server.Close() // The remaining requests have passed the API server's longest timeout.
	}
	return err
}

// withHookNames adds to an error the names of the webhooks that it keeps from being served.
func (s *Server) withHookNames(err error) error {
	var names []string
	for _, h := range *s.hooks.Load() {
		names = append(names, h.Name)
	}
	if names == nil {
		return fmt.Errorf("webhooks: %w", err)
	}
	slices.Sort(names)
	return fmt.Errorf("webhook %s: %w", strings.Join(names, ", "), err)
}
