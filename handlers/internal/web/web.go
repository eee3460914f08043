// Package web holds the HTTP client code that the hook and kfdef handlers share.
package web

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"
)

// Transport is an [http.RoundTripper] that takes its TLS settings from files. It reads the files for each request, so a
// spec can be validated where they are absent, and a rotated file takes effect.
//
// It closes each connection after one request unless [Transport.KeepAlive] is in effect, so that a handler
// that a reload has replaced leaves no connection open.
type Transport struct {
	// CAFile holds PEM certificates. Default: the system's.
	CAFile string
	// CertFile and KeyFile hold a PEM client certificate and its key. Default: none.
	CertFile, KeyFile string

	mu         sync.Mutex
	keepAlives int
	pem        pemFiles
	current    *http.Transport
}

// pemFiles holds the contents of a transport's files.
type pemFiles struct{ ca, cert, key string }

// KeepAlive reuses connections until stop is called. Stop closes the idle connections at once, and the others
// as their requests end.
func (t *Transport) KeepAlive() (stop func()) {
	add := func(n int) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.keepAlives += n
		t.replace(nil)
	}
	add(1)
	return func() { add(-1) }
}

// RoundTrip sends one request.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	transport, err := t.transport()
	if err != nil {
		return nil, err
	}
	resp, err := transport.RoundTrip(req)
	t.mu.Lock()
	defer t.mu.Unlock()
	if transport != t.current {
		// Starting a request undoes CloseIdleConnections, and this one may have started after replace called it.
		transport.CloseIdleConnections()
	}
	return resp, err
}

func (t *Transport) transport() (*http.Transport, error) {
	ca, caErr := readOptional("caFile", t.CAFile)
	cert, certErr := readOptional("certFile", t.CertFile)
	key, keyErr := readOptional("keyFile", t.KeyFile)
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, err
	}
	pem := pemFiles{ca, cert, key}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != nil && pem == t.pem {
		return t.current, nil
	}
	config, err := t.tlsConfig(pem)
	if err != nil {
		return nil, err
	}
	t.pem = pem
	t.replace(&http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, MaxResponseHeaderBytes: 1 << 20,
		DisableKeepAlives: t.keepAlives == 0, MaxIdleConnsPerHost: 16, IdleConnTimeout: 90 * time.Second,
	})
	return t.current, nil
}

func readOptional(field, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", field, err)
	}
	return string(data), nil
}

func (t *Transport) tlsConfig(pem pemFiles) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(pem.ca)) {
			return nil, fmt.Errorf("caFile: %s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" {
		pair, err := tls.X509KeyPair([]byte(pem.cert), []byte(pem.key))
		if err != nil {
			return nil, fmt.Errorf("certFile %s and keyFile %s: %w", t.CertFile, t.KeyFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// replace closes the connections of the current transport. The caller holds t.mu.
func (t *Transport) replace(next *http.Transport) {
	if t.current != nil {
		t.current.CloseIdleConnections()
	}
	t.current = next
}

// WithoutURL strips the URL from an HTTP client's error, because its query may hold a credential.
func WithoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}
