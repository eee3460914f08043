// Package leader elects one process of a shard by Lease, and fences it.
//
// client-go's election does not fence: a deposed leader can still write. Here a term ends as soon as
// another holder is seen, and [Elector.Check] fails once the last renewal is too old, even if the
// process was frozen and no timer has fired. A process that loses its Lease becomes a standby.
package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/watchwright/watchwright/engine/internal/object"
)

// ErrNotLeading refuses a write.
var ErrNotLeading = errors.New("this process is not the leader")

// Config names the Lease and its timing. Every field is required.
type Config struct {
	Leases                                    coordination.LeasesGetter
	Namespace, Name, Identity                 string
	LeaseDuration, RenewDeadline, RetryPeriod time.Duration
	Shard                                     object.Shard
	Log                                       *slog.Logger
}

// Elector campaigns for one Lease.
type Elector struct {
	config Config

	mu sync.Mutex
	// renewed is when the last successful write of the Lease was sent, and zero while another holds it.
	renewed time.Time
}

// New checks the timing.
func New(config Config) (*Elector, error) {
	e := &Elector{config: config}
	if _, err := e.newRound(e.newLock(func() {}), func(context.Context) {}); err != nil {
		return nil, fmt.Errorf("leader election: %w", err)
	}
	return e, nil
}

// Check fails unless the Lease was renewed so lately that no other process can have taken it.
func (e *Elector) Check() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.renewed.IsZero() || time.Since(e.renewed) > e.config.RenewDeadline {
		return ErrNotLeading
	}
	return nil
}

func (e *Elector) setRenewed(t time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.renewed = t
}

// Run calls lead for each term, until ctx ends. The term's context ends when leading must stop. The
// Lease is given up only after lead has returned.
func (e *Elector) Run(ctx context.Context, lead func(term context.Context)) error {
	for ctx.Err() == nil {
		if err := e.campaign(ctx, lead); err != nil {
			return err
		}
	}
	return nil
}

func (e *Elector) campaign(ctx context.Context, lead func(context.Context)) error {
	term, endTerm := context.WithCancel(ctx)
	defer endTerm()
	won := make(chan struct{})
	lease := e.newLock(endTerm)
	elector, err := e.newRound(lease, func(holding context.Context) {
		context.AfterFunc(holding, endTerm)
		close(won)
	})
	if err != nil {
		return err
	}

	// The election outlives ctx, so that the Lease is still renewed while the handlers stop.
	election, resign := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.FromSlogHandler(e.config.Log.Handler())))
	var running sync.WaitGroup
	running.Go(func() { elector.Run(election) })
	select {
	case <-won:
		lead(term)
	case <-term.Done():
	}
	resign()
	running.Wait()
	if err := lease.release(context.WithoutCancel(ctx)); err != nil {
		e.config.Log.Warn("could not give up the Lease; a standby has to wait until it expires", "error", err)
	}
	return nil
}

func (e *Elector) newLock(lost func()) *lock {
	c := e.config
	return &lock{elector: e, lost: lost, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: c.Namespace, Name: LeaseName(c.Name, c.Shard)},
		Client:     c.Leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: c.Identity},
	}}
}

func (e *Elector) newRound(lease *lock, started func(context.Context)) (*leaderelection.LeaderElector, error) {
	c := e.config
	return leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lease, LeaseDuration: c.LeaseDuration, RenewDeadline: c.RenewDeadline, RetryPeriod: c.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: started, OnStoppedLeading: func() {}},
	})
}
