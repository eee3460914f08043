package leader

import (
	"context"
	"errors"
	"math"
	"reflect"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/restjson"
)

// jitter is the most that a standby adds to its wait between attempts, in retry periods.
const jitter = 1.2

// lock takes, renews and releases the Lease for one term. One goroutine uses it at a time.
//
// Every update carries the resourceVersion that was last seen, so of two processes that race, one gets a conflict. A
// standby never compares the holder's clock with its own. It takes the Lease once it has itself seen the Lease stay
// unchanged for the Lease's duration.
type lock struct {
	elector *Elector
	// lost ends the term.
	lost func()
	// seen is the Lease as last read or written, and changed is when its spec was first seen.
	seen    *coordinationv1.Lease
	changed time.Time
	held    bool
	// claimed says that a write was sent. The Lease may then name this process, whatever the reply was.
	claimed bool
	// expiry ends the term at the renew deadline.
	expiry *time.Timer
}

// acquire tries to take the Lease until it succeeds or ctx ends.
func (l *lock) acquire(ctx context.Context) bool {
	c := l.elector.config
	c.Log.Info("waiting for the Lease", "lease", l.elector.Lease().String())
	for {
		if l.attempt(ctx); l.held {
			return true
		}
		if !async.Sleep(ctx, wait.Jitter(c.RetryPeriod, jitter)) {
			return false
		}
	}
}

// renew keeps the Lease until another process is seen to hold it or ctx ends.
func (l *lock) renew(ctx context.Context) {
	for l.held && async.Sleep(ctx, l.elector.config.RetryPeriod) {
		l.attempt(ctx)
	}
}

// attempt takes or renews the Lease once, if it can. Losing a race for it is not an error.
func (l *lock) attempt(ctx context.Context) {
	c := l.elector.config
	bounded, cancel := context.WithTimeout(ctx, c.RenewDeadline)
	defer cancel()
	err := l.takeOrRenew(bounded)
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		c.Log.Error("cannot take or renew the Lease", "lease", l.elector.Lease().String(), "error", err)
	}
}

func (l *lock) takeOrRenew(ctx context.Context) error {
	// The holder nearly always has the latest version, and so can renew without reading.
	if l.held && l.write(ctx, l.seen) == nil {
		return nil
	}
	err := l.read(ctx)
	if apierrors.IsNotFound(err) {
		return l.write(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.name()}})
	} else if err != nil {
		return err
	}
	if holder := holderOf(l.seen); holder != l.elector.config.Identity {
		wasHeld := l.held
		l.drop()
		if holder != "" {
			l.elector.shardConflict.Store(nil) // It now waits for a leader of its own count.
		}
		duration := time.Duration(ptr.Deref(l.seen.Spec.LeaseDurationSeconds, 0)) * time.Second
		if wasHeld || holder != "" && time.Since(l.changed) < duration {
			return nil
		}
	}
	return l.write(ctx, l.seen)
}

func holderOf(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

func (l *lock) drop() {
	if l.held {
		l.held = false
		l.expiry.Stop()
		l.elector.renewed.Store(nil)
		l.lost()
	}
}

// write names this process in the Lease. Taking it looks for other shard counts both before and after, so that of two
// processes that race, at least one sees the other.
func (l *lock) write(ctx context.Context, from *coordinationv1.Lease) error {
	if !l.held {
		if err := l.checkShardCount(ctx); err != nil {
			return err
		}
	}
	sent := time.Now()
	l.claimed = true
	if err := l.send(ctx, l.claim(from, sent)); err != nil {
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
	l.elector.renewed.Store(&sent)
	return nil
}

// claim returns a copy of a Lease that this process holds as of now.
func (l *lock) claim(from *coordinationv1.Lease, now time.Time) *coordinationv1.Lease {
	c := l.elector.config
	spec := coordinationv1.LeaseSpec{
		HolderIdentity: &c.Identity,
		// Rounding down could let a standby take over before the renew deadline.
		LeaseDurationSeconds: ptr.To(int32(math.Ceil(c.LeaseDuration.Seconds()))),
		AcquireTime:          &metav1.MicroTime{Time: now},
		RenewTime:            &metav1.MicroTime{Time: now},
		LeaseTransitions:     ptr.To(ptr.Deref(from.Spec.LeaseTransitions, 0)),
	}
	if holderOf(from) == c.Identity {
		spec.AcquireTime = from.Spec.AcquireTime
	} else if from.ResourceVersion != "" {
		*spec.LeaseTransitions++
	}
	return &coordinationv1.Lease{ObjectMeta: from.ObjectMeta, Spec: spec}
}

// release gives up the Lease if it names this process. It reads the Lease first, so that it never takes it away from a
// new holder.
func (l *lock) release(ctx context.Context) error {
	if !l.claimed {
		return nil
	}
	l.drop()
	ctx, cancel := context.WithTimeout(ctx, l.elector.config.RenewDeadline)
	defer cancel()
	backoff := wait.Backoff{Steps: 5, Duration: 50 * time.Millisecond, Factor: 2}
	return retry.OnError(backoff, func(error) bool { return ctx.Err() == nil }, func() error {
		err := l.read(ctx)
		if apierrors.IsNotFound(err) || err == nil && holderOf(l.seen) != l.elector.config.Identity {
			return nil
		} else if err != nil {
			return err
		}
		free := l.claim(l.seen, time.Now())
		free.Spec.HolderIdentity, free.Spec.LeaseDurationSeconds = ptr.To(""), ptr.To[int32](1)
		return l.send(ctx, free)
	})
}

func (l *lock) name() string { return l.elector.Lease().Name }

func (l *lock) collection() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + l.elector.config.Namespace + "/leases"
}

func (l *lock) read(ctx context.Context) error {
	return l.observe(restjson.Get[coordinationv1.Lease](ctx, l.elector.config.Client, l.collection()+"/"+l.name()))
}

// send creates the Lease if it has no resourceVersion, and otherwise updates that version.
func (l *lock) send(ctx context.Context, lease *coordinationv1.Lease) error {
	client := l.elector.config.Client
	if lease.ResourceVersion == "" {
		return l.observe(restjson.Create(ctx, client, l.collection(), lease))
	}
	return l.observe(restjson.Update(ctx, client, l.collection()+"/"+l.name(), lease))
}

// observe records the outcome of a request, and returns its error.
func (l *lock) observe(lease *coordinationv1.Lease, err error) error {
	if err != nil {
		return err
	}
	if l.seen == nil || !reflect.DeepEqual(l.seen.Spec, lease.Spec) {
		l.changed = time.Now()
	}
	l.seen = lease
	return nil
}
