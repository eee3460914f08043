package leader

import (
	"context"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/restjson"
)

// LeaseName returns the name of a shard's Lease. An unsharded process uses the plain name.
func LeaseName(name string, s object.Shard) string {
	if s.Whole() {
		return name
	}
	return fmt.Sprintf("%s-%d-of-%d", name, s.Index, s.Count)
}

// shardCount undoes LeaseName.
func shardCount(name, lease string) (count int, ok bool) {
	if lease == name {
		return 1, true
	}
	var s object.Shard
	_, err := fmt.Sscanf(strings.TrimPrefix(lease, name), "-%d-of-%d", &s.Index, &s.Count)
	return s.Count, err == nil && LeaseName(name, s) == lease
}

// checkShardCount fails while a process with a different shard count holds its Lease.
func (l *lock) checkShardCount(ctx context.Context) error {
	c := l.elector.config
	leases, err := restjson.Get[coordinationv1.LeaseList](ctx, c.Client, l.collection())
	if apierrors.IsForbidden(err) && c.Shard.Whole() {
		return nil // An installation without shards need not allow listing Leases.
	} else if err != nil {
		return fmt.Errorf("looking for other shard counts: %w", err)
	}
	for _, lease := range leases.Items {
		if count, ok := shardCount(c.Name, lease.Name); ok && count != max(c.Shard.Count, 1) && live(lease.Spec) {
			l.elector.setShardConflict(lease.Name)
			return fmt.Errorf("waiting for Lease %s, which is live and has another shard count", lease.Name)
		}
	}
	l.elector.setShardConflict("")
	return nil
}

func live(spec coordinationv1.LeaseSpec) bool {
	if spec.HolderIdentity == nil || *spec.HolderIdentity == "" || spec.RenewTime == nil || spec.LeaseDurationSeconds == nil {
		return false
	}
	return time.Since(spec.RenewTime.Time) < time.Duration(*spec.LeaseDurationSeconds)*time.Second
}
