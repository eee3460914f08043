// Package web holds what the handlers that speak HTTP to other servers share.
package web

import (
	"bytes"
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

// Transport is an [http.RoundTripper] that trusts the authorities in a file. It reads the file for each request,
// so a spec can be checked where the file is absent, and a rotated one takes effect.
type Transport struct {
	// CAFile holds PEM certificates. Default: the system's.
	CAFile string

	mu      sync.Mutex
	pem     []byte
	current *http.Transport
}

// RoundTrip sends one request.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	transport, err := t.transport()
	if err != nil {
		return nil, fmt.Errorf("caFile: %w", err)
	}
	return transport.RoundTrip(req)
}

func (t *Transport) transport() (*http.Transport, error) {
	var pem []byte
	if t.CAFile != "" {
		var err error
		if pem, err = os.ReadFile(t.CAFile); err != nil {
			return nil, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != nil && bytes.Equal(pem, t.pem) {
		return t.current, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", t.CAFile)
		}
	}
	// The idle timeout also closes the connections of a transport that has been replaced.
	t.pem, t.current = pem, &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, MaxIdleConnsPerHost: 16, IdleConnTimeout: 90 * time.Second,
	}
	return t.current, nil
}

// WithoutURL strips the address from a client's error: its query may hold a credential.
func WithoutURL(err error) error {
	var wrapper *url.Error
	if errors.As(err, &wrapper) {
		return wrapper.Err
	}
	return err
}
