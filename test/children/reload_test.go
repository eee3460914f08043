package children_test

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// connections counts a server's connections.
type connections struct{ opened, open atomic.Int32 }

func countConnections(server *httptest.Server) *connections {
	counts := &connections{}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			counts.opened.Add(1)
			counts.open.Add(1)
		case http.StateClosed:
			counts.open.Add(-1)
		}
	}
	return counts
}

func (counts *connections) awaitAtMost(t *testing.T, limit int32) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if open := counts.open.Load(); open > limit {
			return fmt.Errorf("%d connections are open, want at most %d", open, limit)
		}
		return nil
	})
}

// load puts a spec in effect without the file, and so without its delay.
func (r *rig) load(spec string) {
	r.t.Helper()
	parsed, err := watchconfig.Parse([]byte(testengine.Spec(r.fill(spec))))
	cluster.Must(r.t, err)
	cluster.Must(r.t, r.Load(parsed))
}

// reloadOften loads the spec for each i, and waits for the new handler to connect to the server.
func (r *rig) reloadOften(times int, counts *connections, spec func(i int) string) {
	r.t.Helper()
	for i := range times {
		before := counts.opened.Load()
		r.load(spec(i))
		cluster.Eventually(r.t, func() error { return equal("it has connected", counts.opened.Load() > before, true) })
	}
}

func TestReloadedHooksLeaveNoConnections(t *testing.T) {
	r := newHookRig(t, fromSpec)
	counts := countConnections(r.server)
	r.serve(things, "customizeURL: 'HOOK/customize'")
	r.apply(parent("Thing", "p", "{sync: {}, customize: {}}"))
	r.await("Thing p", upToDate)
	cluster.Must(t, equal("connections for two calls", counts.opened.Load(), 1))

	r.reloadOften(200, counts, func(i int) string {
		return r.specFor(things, fmt.Sprintf("customizeURL: 'HOOK/customize', timeout: %ds", 11+i))
	})
	counts.awaitAtMost(t, 1)
	r.Stop()
	counts.awaitAtMost(t, 0)
}

func TestReloadedKfDefHandlersLeaveNoConnections(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	// An empty reply is no archive, and leaves the connection fit for reuse.
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	counts := countConnections(server)
	server.StartTLS()
	t.Cleanup(server.Close)
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	cluster.Must(t, cluster.ReplaceFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	spec := func(i int) string {
		return r.specFor("NS", fmt.Sprintf("allowedRepos: ['%s'], allowedNamespaces: [NS], caFile: %s, maxArchiveSize: %dMi", server.URL, caFile, 2+i))
	}
	r.run(spec(-1), c.Config)
	r.kfdefFrom(server.URL+"/repo.tar.gz", "k", "app")
	r.await("KfDef k", is("Degraded", "BuildFailed", "archive"))

	r.reloadOften(20, counts, spec)
	counts.awaitAtMost(t, 0)
}
