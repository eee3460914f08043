package enginetest

import (
	"fmt"
	"net/http"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// Election is one whose Lease is soon lost and soon won back.
func Election(namespace string) *engine.LeaderElection {
	return &engine.LeaderElection{
		Namespace: namespace, Name: "lease", Identity: "only",
		LeaseDuration: 4 * time.Second, RenewDeadline: 2 * time.Second, RetryPeriod: 200 * time.Millisecond,
	}
}

// WhileDeposed takes the Lease from an engine behind a proxy, calls act, and waits until it leads again.
func (e *Engine) WhileDeposed(proxy *cluster.Proxy, act func()) {
	e.t.Helper()
	heal := proxy.Inject(cluster.Fault{Match: cluster.On("", "leases"), Status: http.StatusServiceUnavailable})
	e.waitLeading(false)
	act()
	heal()
	e.waitLeading(true)
}

func (e *Engine) waitLeading(want bool) {
	e.t.Helper()
	cluster.Eventually(e.t, func() error {
		if e.Status().Leading != want {
			return fmt.Errorf("leading is not %t", want)
		}
		return nil
	})
}
