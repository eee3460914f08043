package connection

import (
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"
)

const (
	maxDials = 2
	// maxDialWait keeps dials that hang from holding up the requests that an open connection could carry.
	maxDialWait = time.Second
)

// dialGate lets only a few reads at a time look for a connection. The API server takes 100 requests on each, and when those are
// full, net/http dials once for every request that waits. A thousand watches would start with almost as many TLS handshakes.
type dialGate struct {
	next    http.RoundTripper
	turns   chan struct{}
	maxWait time.Duration
}

// limitDials returns a wrapper whose transports share one gate.
func limitDials(maxWait time.Duration) func(http.RoundTripper) http.RoundTripper {
	turns := make(chan struct{}, maxDials)
	return func(next http.RoundTripper) http.RoundTripper { return dialGate{next, turns, maxWait} }
}

func (g dialGate) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodGet {
		return g.next.RoundTrip(req)
	}
	select {
	case g.turns <- struct{}{}:
		done := sync.OnceFunc(func() { <-g.turns })
		defer done()
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { done() }}))
	case <-time.After(g.maxWait):
	case <-req.Context().Done():
	}
	return g.next.RoundTrip(req)
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (g dialGate) WrappedRoundTripper() http.RoundTripper { return g.next }
