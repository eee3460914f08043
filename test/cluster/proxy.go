package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Proxy stands between a client and the API server. It records every request, and spoils those it is told to.
type Proxy struct {
	// Config and Kubeconfig lead through the proxy.
	Config     *rest.Config
	Kubeconfig string

	server    *httptest.Server
	upstream  string
	transport http.RoundTripper

	mu       sync.Mutex
	requests []*Request
	faults   []*Fault
	holds    []*hold
	watches  map[*Request]context.CancelFunc
	expired  map[string]bool // by Request.stream
}

// Fault spoils matching requests. Its parts act in the order of the fields.
type Fault struct {
	Match Match
	// Times is how many requests it spoils. Default: all, until it is removed.
	Times int
	// Before is called before the request goes on, and may block it.
	Before func(Request)
	Delay  time.Duration
	// Status answers with this HTTP code, in the server's place.
	Status int
	// Error answers with this error, in the server's place.
	Error *apierrors.StatusError
	// Drop breaks off the request before the server sees it.
	Drop bool
	// DropReply breaks it off after the server has acted.
	DropReply bool
	// EditQuery changes the parameters that the server sees.
	EditQuery func(url.Values)
	// WatchError ends a JSON watch half a second after it starts, with an ERROR event that has this HTTP code.
	WatchError int
}

// InjectedWatchError is the message of the event that [Fault.WatchError] sends.
const InjectedWatchError = "injected watch error"

// StartProxy starts a proxy for the user of config, such as c.Config. Close it when done.
func (c *Cluster) StartProxy(config *rest.Config) (*Proxy, error) {
	cert, err := tls.LoadX509KeyPair(c.Cert.CertFile, c.Cert.KeyFile)
	if err != nil {
		return nil, err
	}
	// The client's own token is passed on, so the proxy lends no permissions.
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(config))
	if err != nil {
		return nil, err
	}
	p := &Proxy{upstream: config.Host, transport: transport, watches: map[*Request]context.CancelFunc{}, expired: map[string]bool{}}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2 = true
	p.server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	p.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	p.server.StartTLS()
	p.Config = rest.CopyConfig(config)
	p.Config.Host = p.server.URL
	if p.Kubeconfig, err = c.WriteKubeconfig(p.Config); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Proxy is StartProxy for a test.
func (c *Cluster) Proxy(t testing.TB, config *rest.Config) *Proxy {
	t.Helper()
	p, err := c.StartProxy(config)
	Must(t, err)
	t.Cleanup(p.Close)
	return p
}

// Close breaks off every request and stops listening.
func (p *Proxy) Close() { _ = p.server.Config.Close() }

// Requests returns the matching requests since the last Reset, oldest first.
func (p *Proxy) Requests(m Match) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []Request
	for _, r := range p.requests {
		if m.matches(*r) {
			found = append(found, *r)
		}
	}
	return found
}

// Count returns how many requests Requests would.
func (p *Proxy) Count(m Match) int { return len(p.Requests(m)) }

// Reset forgets the requests so far.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = nil
}

// Inject adds a fault. A request meets only the oldest fault that matches it. Match is called under the
// proxy's lock, so it must not call the proxy.
func (p *Proxy) Inject(f Fault) (remove func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, &f)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = slices.DeleteFunc(p.faults, func(other *Fault) bool { return other == &f })
	}
}

// admit records a request and returns the fault that it meets, if any.
func (p *Proxy) admit(r *Request) Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, r)
	for i, f := range p.faults {
		if f.Match.matches(*r) {
			if f.Times--; f.Times == 0 {
				p.faults = slices.Delete(p.faults, i, i+1)
			}
			return *f
		}
	}
	return Fault{}
}

func (p *Proxy) serve(w http.ResponseWriter, req *http.Request) {
	r := new(parseRequest(req))
	var err error
	if r.Body, err = io.ReadAll(req.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	fault := p.admit(r)
	if fault.Before != nil {
		fault.Before(*r)
	}
	select {
	case <-time.After(fault.Delay):
	case <-req.Context().Done():
		return
	}
	switch {
	case fault.Status != 0:
		resource := schema.GroupResource{Group: r.Group, Resource: r.Resource}
		p.reply(w, r, fault.Status, status(apierrors.NewGenericServerResponse(fault.Status, req.Method, resource, r.Name, "injected fault", 0, false)))
	case fault.Error != nil:
		p.reply(w, r, int(fault.Error.ErrStatus.Code), status(fault.Error))
	case fault.Drop:
		panic(http.ErrAbortHandler)
	case p.resumesExpired(*r):
		p.reply(w, r, http.StatusOK, map[string]any{"type": "ERROR", "object": status(apierrors.NewResourceExpired("too old resource version"))})
	default:
		p.forward(w, req, r, fault)
	}
}

func status(err *apierrors.StatusError) metav1.Status {
	s := err.Status()
	s.APIVersion, s.Kind = "v1", "Status"
	return s
}

func (p *Proxy) reply(w http.ResponseWriter, r *Request, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	p.writeHeader(w, r, code)
	_ = json.NewEncoder(w).Encode(body)
}

func (p *Proxy) writeHeader(w http.ResponseWriter, r *Request, code int) {
	p.mu.Lock()
	r.Code = code
	p.mu.Unlock()
	w.WriteHeader(code)
}

func (p *Proxy) forward(w http.ResponseWriter, req *http.Request, r *Request, fault Fault) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	if query := req.URL.Query(); fault.EditQuery != nil {
		fault.EditQuery(query)
		req.URL.RawQuery = query.Encode()
	}
	out, err := http.NewRequestWithContext(ctx, req.Method, p.upstream+req.URL.RequestURI(), bytes.NewReader(r.Body))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if out.Header = req.Header.Clone(); fault.WatchError != 0 {
		out.Header.Del("Accept-Encoding") // An event cannot be added to a compressed stream.
	}
	resp, err := p.transport.RoundTrip(out)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	if fault.DropReply {
		panic(http.ErrAbortHandler)
	}
	for name, values := range resp.Header {
		w.Header()[name] = values
	}
	p.writeHeader(w, r, resp.StatusCode)
	if r.Verb == "watch" && resp.StatusCode == http.StatusOK {
		if fault.WatchError != 0 {
			time.AfterFunc(500*time.Millisecond, cancel)
			defer func() {
				failure := apierrors.NewGenericServerResponse(fault.WatchError, "", schema.GroupResource{}, "", "", 0, false)
				failure.ErrStatus.Message = InjectedWatchError
				_ = json.NewEncoder(w).Encode(map[string]any{"type": "ERROR", "object": status(failure)})
			}()
		}
		p.relayEvents(ctx, cancel, w, r, resp.Body)
	} else if _, err := io.Copy(w, resp.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}
