package e2e

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/watchwright/watchwright/test/cluster"
)

// The first release elects with client-go, and shares its Lease with this one during a rolling update.
func TestLeaseIsSharedWithClientGo(t *testing.T) {
	t.Parallel()
	const duration = 4 * time.Second
	ns := c.Namespace(t)
	ours := replica(t, ns, "ours", duration)
	ours.start(`
watches:
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [first]}`)
	ours.WaitLeading(true)

	var theirsLeads atomic.Bool
	ctx, crash := context.WithCancel(t.Context())
	var theirs sync.WaitGroup
	defer theirs.Wait()
	defer crash()
	theirs.Go(func() {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: ns, Name: ours.options.LeaderElection.Name},
				Client:    c.Kube.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: "theirs"},
			},
			LeaseDuration: duration, RenewDeadline: duration - time.Second, RetryPeriod: 200 * time.Millisecond,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(context.Context) { theirsLeads.Store(true) }, OnStoppedLeading: func() {},
			},
		})
	})
	theyLead := func(want bool) func() error {
		return func() error {
			if theirsLeads.Load() != want || want && ours.Status().Leading {
				return errors.New("the wrong process leads")
			}
			return nil
		}
	}
	// Each respects the other's renewals, and takes over when they stop.
	cluster.Consistently(t, duration+time.Second, theyLead(false))
	heal := ours.proxy.Inject(cluster.Fault{Match: cluster.On("", "leases"), Status: http.StatusServiceUnavailable})
	cluster.Eventually(t, theyLead(true))
	heal()
	cluster.Consistently(t, duration+time.Second, theyLead(true))
	crash()
	ours.WaitLeading(true)

	lease, err := c.Kube.CoordinationV1().Leases(ns).Get(t.Context(), ours.options.LeaderElection.Name, metav1.GetOptions{})
	cluster.Must(t, err)
	equal(t, "transitions", *lease.Spec.LeaseTransitions, 2)
}
