package kfdef_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestReloadedKfDefHandlersLeaveNoConnections(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	// An empty reply is no archive, and leaves the connection fit for reuse.
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	counts := CountConnections(server)
	server.StartTLS()
	t.Cleanup(server.Close)
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	cluster.Must(t, cluster.ReplaceFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	spec := func(i int) string {
		return r.SpecFor("NS", fmt.Sprintf("allowedRepos: ['%s'], allowedNamespaces: [NS], caFile: %s, maxArchiveSize: %dMi", server.URL, caFile, 2+i))
	}
	r.Run(spec(-1), r.Cluster.Config)
	r.ApplyKfDefFrom(server.URL+"/repo.tar.gz", "k", "app")
	r.Await("KfDef k", Is("Degraded", "BuildFailed", "archive"))

	r.ReloadOften(20, counts, spec)
	counts.AwaitAtMost(t, 0)
}
