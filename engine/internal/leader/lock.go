package leader

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"github.com/watchwright/watchwright/engine/internal/object"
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

// lock wraps client-go's Lease lock for one election, to see each read and write. client-go calls it from one
// goroutine.
type lock struct {
	resourcelock.Interface
	elector *Elector
	// lost ends the term.
	lost func()
	held bool
	// claimed says that a write was sent. The Lease may then name this process, whatever the reply was.
	claimed bool
	// expiry ends the term at the renew deadline, without waiting for client-go to give up.
	expiry *time.Timer
}

func (l *lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != l.Identity() {
		l.drop()
		if record.HolderIdentity != "" {
			l.elector.setShardConflict("") // It now waits for a leader of its own count.
		}
	}
	return record, raw, err
}

func (l *lock) drop() {
	if l.held {
		l.held = false
		l.expiry.Stop()
		l.elector.setRenewed(time.Time{})
		l.lost()
	}
}

func (l *lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

// release gives up the Lease if it names this process. client-go's own release stops at the first failed request, and
// trusts the last record that it saw, which can take the Lease away from a new holder.
func (l *lock) release(ctx context.Context) error {
	if !l.claimed {
		return nil
	}
	l.drop()
	ctx, cancel := context.WithTimeout(ctx, l.elector.config.RenewDeadline)
	defer cancel()
	backoff := wait.Backoff{Steps: 5, Duration: 50 * time.Millisecond, Factor: 2}
	return retry.OnError(backoff, func(error) bool { return ctx.Err() == nil }, func() error {
		record, _, err := l.Interface.Get(ctx)
		if apierrors.IsNotFound(err) || err == nil && record.HolderIdentity != l.Identity() {
			return nil
		} else if err != nil {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds, record.RenewTime = "", 1, metav1.Now()
		return l.Interface.Update(ctx, *record)
	})
}

// write takes or renews the Lease. Taking it looks for other shard counts both before and after, so that
// of two processes that race, at least one sees the other.
func (l *lock) write(ctx context.Context, record resourcelock.LeaderElectionRecord,
	send func(context.Context, resourcelock.LeaderElectionRecord) error,
) error {
	if !l.held {
		if err := l.checkShardCount(ctx); err != nil {
			return err
		}
	}
	sent := time.Now()
	l.claimed = true
	if err := send(ctx, record); err != nil {
		return err
	}
	left := func() time.Duration { return l.elector.config.RenewDeadline - time.Since(sent) }
	if l.held {
		l.expiry.Reset(left())
	} else {
		if err := l.checkShardCount(ctx); err != nil {
			return errors.Join(err, l.release(ctx))
		}
		l.held, l.expiry = true, time.AfterFunc(left(), l.lost)
	}
	l.elector.setRenewed(sent)
	return nil
}

// checkShardCount fails while a process with a different shard count holds its Lease.
func (l *lock) checkShardCount(ctx context.Context) error {
	c := l.elector.config
	leases, err := c.Leases.Leases(c.Namespace).List(ctx, metav1.ListOptions{})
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
