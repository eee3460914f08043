// Package lease judges a Lease that this process does not compete for.
package lease

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// Live reports whether a Lease has a holder that has renewed it in time. It trusts the holder's clock.
func Live(spec coordinationv1.LeaseSpec) bool {
	if spec.HolderIdentity == nil || *spec.HolderIdentity == "" || spec.RenewTime == nil || spec.LeaseDurationSeconds == nil {
		return false
	}
	return time.Since(spec.RenewTime.Time) < time.Duration(*spec.LeaseDurationSeconds)*time.Second
}
