package childrentest

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// Connections counts a server's connections.
type Connections struct{ Opened, open atomic.Int32 }

// CountConnections takes a server that has not started.
func CountConnections(server *httptest.Server) *Connections {
	counts := &Connections{}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			counts.Opened.Add(1)
			counts.open.Add(1)
		case http.StateClosed:
			counts.open.Add(-1)
		}
	}
	return counts
}

// AwaitAtMost waits until no more than limit connections are open.
func (counts *Connections) AwaitAtMost(t *testing.T, limit int32) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if open := counts.open.Load(); open > limit {
			return fmt.Errorf("%d connections are open, want at most %d", open, limit)
		}
		return nil
	})
}

// LoadSpec puts a spec in effect without the file, and so without its delay.
func (r *Scenario) LoadSpec(spec string) {
	r.T.Helper()
	parsed, err := watchconfig.Parse([]byte(testengine.Spec(r.Fill(spec))))
	cluster.Must(r.T, err)
	cluster.Must(r.T, r.Load(parsed))
}

// ReloadOften loads the spec for each i, and waits for the new handler to connect to the server.
func (r *Scenario) ReloadOften(times int, counts *Connections, spec func(i int) string) {
	r.T.Helper()
	for i := range times {
		before := counts.Opened.Load()
		r.LoadSpec(spec(i))
		cluster.Eventually(r.T, func() error { return Equal("it has connected", counts.Opened.Load() > before, true) })
	}
}
