package web

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

func TestConnectionsLastOnlyAsLongAsKeepAlive(t *testing.T) {
	var opened, open atomic.Int32
	var stop atomic.Pointer[func()]
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/stop" {
			(*stop.Load())()
		}
		_, _ = io.WriteString(w, "body")
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			opened.Add(1)
			open.Add(1)
		case http.StateClosed:
			open.Add(-1)
		}
	}
	server.Start()
	defer server.Close()
	transport := &Transport{}
	get := func(path string) {
		t.Helper()
		resp, err := (&http.Client{Transport: transport}).Get(server.URL + path)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if _, err := io.ReadAll(resp.Body); err != nil {
			t.Fatal(err)
		}
	}
	want := func(when string, wantOpened, wantOpen int32) {
		t.Helper()
		if wait.PollUntilContextTimeout(t.Context(), time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
			return opened.Load() == wantOpened && open.Load() == wantOpen, nil
		}) != nil {
			t.Fatalf("%s: %d connections were opened and %d are open, want %d and %d", when, opened.Load(), open.Load(), wantOpened, wantOpen)
		}
	}

	get("/")
	want("without KeepAlive", 1, 0)

	stop.Store(new(transport.KeepAlive()))
	get("/")
	get("/")
	want("with KeepAlive", 2, 1)
	(*stop.Load())()
	want("stopped while idle", 2, 0)

	stop.Store(new(transport.KeepAlive()))
	get("/stop")
	want("stopped during a request", 3, 0)
	get("/")
	want("after the stop", 4, 0)
}
