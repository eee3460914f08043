package leader

import (
	"context"
	"fmt"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/internal/lease"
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
	for _, other := range leases.Items {
		if count, ok := shardCount(c.Name, other.Name); ok && count != max(c.Shard.Count, 1) && lease.Live(other.Spec) {
			l.elector.shardConflict.Store(new(other.Name))
			return fmt.Errorf("waiting for Lease %s, which is live and has another shard count", other.Name)
		}
	}
	l.elector.shardConflict.Store(nil)
	return nil
}
