package connection

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func get(t *testing.T, through http.RoundTripper, url string) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Error(err)
	} else if resp, err := through.RoundTrip(req); err == nil {
		context.AfterFunc(t.Context(), func() { _ = resp.Body.Close() })
	} else if t.Context().Err() == nil {
		t.Error(err)
	}
}

func TestWatchesThatStartTogetherShareTheirConnections(t *testing.T) {
	const watches, perConnection = 600, 100
	var dials atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	server.EnableHTTP2, server.Config.HTTP2 = true, &http.HTTP2Config{MaxConcurrentStreams: perConnection}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			dials.Add(1)
		}
	}
	server.StartTLS()
	t.Cleanup(server.Close)

	gate := limitDials(time.Hour)(server.Client().Transport)
	var started sync.WaitGroup
	for range watches {
		started.Go(func() { get(t, gate, server.URL) })
	}
	if started.Wait(); dials.Load() > watches/10 {
		t.Errorf("%d watches took %d dials", watches, dials.Load())
	}
}

func TestDialsThatHangHoldUpNoOtherRead(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	hanging := make(chan struct{})
	gate := limitDials(10 * time.Millisecond)(&http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == server.Listener.Addr().String() {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		hanging <- struct{}{}
		<-t.Context().Done()
		return nil, t.Context().Err()
	}})
	for range maxDials {
		go get(t, gate, "http://silent.invalid")
		<-hanging
	}
	req := httptest.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	resp, err := gate.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	if _ = resp.Body.Close(); resp.StatusCode != http.StatusNotFound {
		t.Errorf("the status is %d", resp.StatusCode)
	}
}
