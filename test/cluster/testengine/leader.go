package testengine

import (
	"fmt"
	"net/http"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// Election is for one Lease in the namespace. A leader that cannot renew stops after half its duration.
func Election(namespace, identity string, lease time.Duration) *engine.LeaderElection {
	return &engine.LeaderElection{
		Namespace: namespace, Name: "lease", Identity: identity,
		LeaseDuration: lease, RenewDeadline: lease / 2, RetryPeriod: 200 * time.Millisecond,
	}
}

// WhileDeposed takes the Lease from an engine behind a proxy, calls act, and waits until it leads again.
func (e *Engine) WhileDeposed(proxy *cluster.Proxy, act func()) {
	e.t.Helper()
	heal := proxy.Inject(cluster.Fault{Match: cluster.On("", "leases"), Status: http.StatusServiceUnavailable})
	e.WaitLeading(false)
	act()
	heal()
	e.WaitLeading(true)
}

// WaitLeading waits until the engine leads, or no longer does.
func (e *Engine) WaitLeading(want bool) {
	e.t.Helper()
	cluster.Eventually(e.t, func() error {
		if e.Status().Leading != want {
			return fmt.Errorf("leading is not %t", want)
		}
		return nil
	})
}
