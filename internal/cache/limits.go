package cache

import (
	"fmt"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Limits bound a pool that runs for someone who is not trusted. A zero field sets no limit.
type Limits struct {
	// Bytes acts like the maxBytes of whichever informer would take the pool past it. Unlike maxBytes, it also counts
	// the bodies in the spill file.
	Bytes int64
	// Watches counts the open watches, of which an informer has one for each namespace. A further one waits for a place.
	Watches int
	// Renewal is the longest that a watch stays open. The server authorizes a watch only as it starts, so this is also the
	// longest that events arrive after a permission is revoked.
	Renewal time.Duration
}

// charge records the bytes that the informer holds in memory and in the file, and returns how many it may hold in memory.
func (i *Informer) charge(bytes, spilled int64) (limit int64) {
	limit = math.MaxInt64
	if i.scope.MaxBytes > 0 {
		limit = i.scope.MaxBytes
	}
	if all := i.pool.Limits.Bytes; all > 0 {
		rest := i.pool.bytes.Add(bytes+spilled-i.charged.Swap(bytes+spilled)) - bytes
		limit = min(limit, all-rest)
	}
	return limit
}

// limitName names the limit that the informer has run into.
func (i *Informer) limitName() string {
	if i.overPoolLimit {
		return fmt.Sprintf("the spec's budget for cached bytes (%d)", i.pool.Limits.Bytes)
	}
	return fmt.Sprintf("maxBytes (%d)", i.scope.MaxBytes)
}

// reserveWatch returns a status other than zero if the pool has no place for another watch. Otherwise release gives it up.
func (p *Pool) reserveWatch() (refusal Status, release func()) {
	release = func() { p.watches.Add(-1) }
	if open := p.watches.Add(1); p.Limits.Watches > 0 && open > int64(p.Limits.Watches) {
		release()
		return Status{State: Failed, OverLimit: true, Reason: fmt.Sprintf("the spec's budget of %d open watches is used up", p.Limits.Watches)}, nil
	}
	return Status{}, release
}

// limitTimeout shortens a watch to between two thirds of the renewal period and all of it.
func (l Limits) limitTimeout(opts *metav1.ListOptions) {
	if l.Renewal > 0 {
		opts.TimeoutSeconds = new(max(int64(wait.Jitter(l.Renewal*2/3, 0.5).Seconds()), 2))
	}
}
