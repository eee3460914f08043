package reconcile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/lease"
	"github.com/watchwright/watchwright/watchconfig"
)

const (
	trainerLeaseName  = "trainer.kubeflow.org"
	trainerLeaseWatch = "trainer-lease"
	// leasePollPeriod is how often the cached Lease is looked at. No event says that it has run out.
	leasePollPeriod = time.Second
	// leaseTimeout bounds a look that has to ask the server, because every worker waits for it.
	leaseTimeout = 10 * time.Second
)

var leaseKind = coordinationv1.SchemeGroupVersion.WithKind("Lease")

var trainerLeasePermission = engine.Permission{
	Kind: leaseKind, Verbs: []string{"list", "watch"}, Names: []string{trainerLeaseName}, ClusterWide: true,
	OptionalFor: "waiting while Trainer's own controller runs",
}

// leaseConfig is the setting that both handlers have.
type leaseConfig struct {
	// TrainerNamespace is where Trainer's own controller is installed, if that is not a usual place.
	TrainerNamespace string `json:"trainerNamespace"`
}

// trainerLease keeps a handler from reconciling while Trainer's own controller does. A process that competes for Trainer's
// Lease needs no such check in that namespace.
type trainerLease struct {
	leaseConfig
	client *engine.Client
	log    *slog.Logger

	mu               sync.Mutex
	watching, warned bool
	// forbiddenUntil is when to ask again for Leases that the process may not list.
	forbiddenUntil time.Time
	// waiting holds the keys that were turned away. It is nil unless Trainer was running at the last look.
	waiting sets.Set[engine.Key]
}

// admit returns an error if the key must not be reconciled now. The key is then queued again once Trainer has stopped.
func (l *trainerLease) admit(ctx context.Context, key engine.Key) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	why, err := l.look(ctx)
	if why == "" {
		return err
	}
	l.waiting.Insert(key)
	return engine.Terminal(errors.New(why))
}

// run notices that Trainer has started or stopped, until ctx ends.
func (l *trainerLease) run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		l.mu.Lock()
		defer l.mu.Unlock()
		_, _ = l.look(ctx) // Each reconcile reports the same error.
	}, leasePollPeriod)
}

// look says why the handler must wait, or else queues the keys that have waited.
func (l *trainerLease) look(ctx context.Context) (why string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	live, err := l.liveLease(ctx)
	switch {
	case err != nil:
		return "", fmt.Errorf("looking for Trainer's Lease: %w", err)
	case live != nil:
		why = fmt.Sprintf("waiting for Trainer's own controller to stop: %s holds the Lease %s/%s; scale its Deployment to zero to hand the jobs over",
			*live.Spec.HolderIdentity, live.Namespace, live.Name)
		if l.waiting == nil {
			l.waiting = sets.New[engine.Key]()
			l.log.WarnContext(ctx, "No TrainJob is reconciled", "reason", why)
		}
	case l.waiting != nil:
		l.log.InfoContext(ctx, "Trainer's own controller has stopped")
		for key := range l.waiting {
			l.client.Enqueue(key)
		}
		l.waiting = nil
	}
	return why, nil
}

// trusts reports whether a namespace may be Trainer's. Otherwise any tenant could stop all jobs by making a Lease.
func (l *trainerLease) trusts(namespace string) bool {
	return slices.Contains([]string{"kubeflow-system", "kubeflow", l.client.Lease().Namespace, l.TrainerNamespace}, namespace)
}

// liveLease starts the watch only after a list has succeeded, because a Forbidden watch would raise an alert.
func (l *trainerLease) liveLease(ctx context.Context) (live *coordinationv1.Lease, _ error) {
	if time.Now().Before(l.forbiddenUntil) {
		return nil, nil
	}
	selector := "metadata.name=" + trainerLeaseName
	if own := l.client.Lease(); own.Name == trainerLeaseName {
		selector += ",metadata.namespace!=" + own.Namespace
	}
	for found, err := range engine.List[coordinationv1.Lease](ctx, l.client, engine.Query{Kind: leaseKind, FieldSelector: selector}) {
		switch {
		case apierrors.IsForbidden(err), errors.Is(err, engine.ErrKindNotServed):
			if l.forbiddenUntil.IsZero() {
				l.log.WarnContext(ctx, "Cannot tell whether Trainer's own controller runs too; apply the roles that watchwright rbac prints", "error", err)
			}
			l.client.StopWatch(trainerLeaseWatch)
			l.watching, l.forbiddenUntil = false, time.Now().Add(retryForbiddenAfter)
			return nil, nil
		case err != nil:
			return nil, err
		case !lease.Live(found.Spec):
		case l.trusts(found.Namespace):
			live = found
		case !l.warned:
			l.warned = true
			l.log.WarnContext(ctx, "Ignoring a Lease with Trainer's name; if Trainer runs there, set trainerNamespace", "namespace", found.Namespace)
		}
	}
	if l.watching {
		return live, nil
	}
	err := l.client.StartWatch(watchconfig.Watch{
		Name: trainerLeaseWatch, APIVersion: leaseKind.GroupVersion().String(), Kind: leaseKind.Kind, FieldSelector: selector, When: "false",
	})
	if l.watching = err == nil; l.watching {
		_ = l.client.AwaitWatch(ctx, trainerLeaseWatch) // After a failure, which the watch's state shows, each look asks the server.
	}
	return live, err
}
