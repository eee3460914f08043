package hook_test

import (
	"fmt"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestReloadedHooksLeaveNoConnections(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	counts := CountConnections(r.Server)
	r.Serve(Things, "customizeURL: 'HOOK/customize'")
	r.Apply(Parent("Thing", "p", "{sync: {}, customize: {}}"))
	r.Await("Thing p", UpToDate)
	cluster.Must(t, Equal("connections for two calls", counts.Opened.Load(), 1))

	r.ReloadOften(200, counts, func(i int) string {
		return r.SpecFor(Things, fmt.Sprintf("customizeURL: 'HOOK/customize', timeout: %ds", 11+i))
	})
	counts.AwaitAtMost(t, 1)
	r.Stop()
	counts.AwaitAtMost(t, 0)
}
