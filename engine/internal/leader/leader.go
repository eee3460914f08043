// Package leader elects one process of a shard by Lease, and stops a former leader from writing.
//
// It follows the protocol of client-go's leader election, so the two can compete for one Lease. That package is not
// used because it links every typed client and informer into the program, and because it does not fence: a deposed
// leader can still write. Here a term of leadership ends as soon as another holder is seen, and [Elector.Check] fails
// once the last renewal is too old, even if the process was frozen and no timer has fired. A process that loses its
// Lease becomes a standby.
package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/restjson"
)

// ErrNotLeading refuses a write.
var ErrNotLeading = errors.New("this process is not the leader")

// Config names the Lease and its timing. With no Client there is no election, and the process leads until it stops.
type Config struct {
	Client                                    *restjson.Client
	Namespace, Name, Identity                 string
	LeaseDuration, RenewDeadline, RetryPeriod time.Duration
	Shard                                     object.Shard
	Log                                       *slog.Logger
}

// Elector campaigns for one Lease.
type Elector struct {
	config Config
	// renewed is when the last successful write of the Lease was sent, and nil while another holds it.
	renewed atomic.Pointer[time.Time]
	// shardConflict names the live Lease of another shard count that keeps this process from leading, if any.
	shardConflict atomic.Pointer[string]

	mu sync.Mutex
	// term is the latest term of leadership, which may have ended. nextTerm is closed when a new one starts.
	term     context.Context
	nextTerm chan struct{}
}

// Lease names the Lease that the process competes for. It is zero if there is no election.
func (e *Elector) Lease() types.NamespacedName {
	return types.NamespacedName{Namespace: e.config.Namespace, Name: LeaseName(e.config.Name, e.config.Shard)}
}

// New checks the timing.
func New(config Config) (*Elector, error) {
	e := &Elector{config: config, nextTerm: make(chan struct{})}
	switch c := config; {
	case c.Client == nil:
	case c.RetryPeriod <= 0:
		return nil, fmt.Errorf("leader election: the retry period (%s) must be above zero", c.RetryPeriod)
	case c.RenewDeadline <= time.Duration(jitter*float64(c.RetryPeriod)):
		return nil, fmt.Errorf("leader election: the renew deadline (%s) must be more than %v times the retry period (%s)", c.RenewDeadline, jitter, c.RetryPeriod)
	case c.LeaseDuration <= c.RenewDeadline:
		return nil, fmt.Errorf("leader election: the Lease's duration (%s) must be longer than the renew deadline (%s)", c.LeaseDuration, c.RenewDeadline)
	}
	return e, nil
}

// Term returns a context that ends when the process stops leading, or nil if it does not lead.
func (e *Elector) Term() context.Context {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.term == nil || e.term.Err() != nil {
		return nil
	}
	return e.term
}

// AwaitTerm blocks until the process leads and returns its term. It returns nil if ctx ends first.
func (e *Elector) AwaitTerm(ctx context.Context) context.Context {
	for ctx.Err() == nil {
		e.mu.Lock()
		next := e.nextTerm
		e.mu.Unlock()
		if term := e.Term(); term != nil {
			return term
		}
		select {
		case <-ctx.Done():
		case <-next:
		}
	}
	return nil
}

// Check returns the present term if the Lease was renewed so recently that no other process can have taken it.
func (e *Elector) Check() (context.Context, error) {
	term := e.Term()
	renewed := ptr.Deref(e.renewed.Load(), time.Time{})
	if term == nil || e.config.Client != nil && time.Since(renewed) > e.config.RenewDeadline {
		return nil, ErrNotLeading
	}
	return term, nil
}

// ShardConflict returns the name of the Lease with another shard count that this process waits for, or "".
func (e *Elector) ShardConflict() string {
	return ptr.Deref(e.shardConflict.Load(), "")
}

func (e *Elector) startTerm(term context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	close(e.nextTerm)
	e.term, e.nextTerm = term, make(chan struct{})
}

// Run calls lead for each term, until ctx ends. The term's context ends when leading must stop. The Lease is released
// after lead has returned true. If it returns false, work may still be going on, so the Lease is left to expire.
func (e *Elector) Run(ctx context.Context, lead func(term context.Context) (stopped bool)) {
	if e.config.Client == nil {
		e.startTerm(ctx)
		lead(ctx)
	}
	for ctx.Err() == nil {
		e.campaign(ctx, lead)
	}
}

func (e *Elector) campaign(ctx context.Context, lead func(context.Context) bool) {
	term, endTerm := context.WithCancel(ctx)
	defer endTerm()
	lease := &lock{elector: e, lost: endTerm}
	stopped := true
	if lease.acquire(ctx) {
		// Renewals outlive ctx, so that the Lease is still held while the handlers stop.
		renewing, resign := context.WithCancel(context.WithoutCancel(ctx))
		var renewals sync.WaitGroup
		renewals.Go(func() { lease.renew(renewing) })
		e.config.Log.Info("leading")
		e.startTerm(term)
		stopped = lead(term)
		e.config.Log.Info("no longer leading")
		resign()
		renewals.Wait()
	}
	if !stopped {
		e.config.Log.Warn("leaving the Lease to expire, because a handler is still running")
	} else if err := lease.release(context.WithoutCancel(ctx)); err != nil {
		e.config.Log.Warn("could not give up the Lease; a standby has to wait until it expires", "error", err)
	}
}
