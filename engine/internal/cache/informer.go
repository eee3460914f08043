package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/store"
)

// Reasons for which a round of serving ends.
var (
	errOverBudget  = errors.New("over budget")
	errFitsAgain   = errors.New("whole objects may fit again")
	errKindChanged = errors.New("the kind is now served differently")
)

// ErrNoNamespace says that a scope and its kind do not go together.
var ErrNoNamespace = errors.New("the kind is cluster-scoped, so namespaces and namespaceSelector cannot apply")

// Informer is a cache of one scope. Its methods are safe for concurrent use.
type Informer struct {
	scope  Scope
	labels labels.Selector
	pool   *Pool
	// retries belongs to the goroutine of run.
	retries pacer

	// delivery is held across a change to the store and its delivery to the listeners. It is taken before mu.
	delivery sync.Mutex
	// listeners is replaced, never edited, under both locks.
	listeners []*Listener

	mu      sync.RWMutex
	store   *store.Store
	feeds   map[string]*feed // by namespace; "" stands for all
	written writes
	status  Status
	// trouble is of the kind as a whole, and selector of the namespaces' own watch.
	trouble, selector Status
	// serving says that the feeds are in place; established, that they have all been current since.
	serving, established bool
	degraded             bool
	// fitted is how many whole objects were held when the budget ran out.
	fitted int
}

// round is one stretch of serving a kind that stays the same, in one mode.
type round struct {
	resource     apiclient.Resource
	metadataOnly bool
	packer       *store.Packer
	end          context.CancelCauseFunc
	overflowed   bool // guarded by the informer's mu
	feeds        sync.WaitGroup
}

func (i *Informer) run(ctx context.Context) {
	kinds := i.pool.clients.Kinds
	for {
		resource, err := kinds.Resolve(ctx, i.scope.Kind)
		if err == nil {
			err = i.serve(ctx, resource)
		}
		// Time spent waiting for a kind counts towards the rest, so that its arrival shows at once.
		resume := time.Now().Add(i.retries.next())
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errOverBudget):
			if !i.shed() {
				return
			}
			continue
		case errors.Is(err, errFitsAgain):
			i.update(func() { i.degraded = false })
			continue
		case errors.Is(err, errKindChanged):
			continue
		case errors.Is(err, apiclient.ErrNotServed):
			// The store is kept, unread: the objects may still exist, and the next list tells which do.
			i.setTrouble(Status{State: WaitingForKind, Reason: err.Error(), Absent: true})
			kinds.Await(ctx, i.scope.Kind, func(apiclient.Resource) bool { return true })
		case errors.Is(err, ErrNoNamespace):
			i.setTrouble(Status{State: Failed, Reason: err.Error()})
			kinds.Await(ctx, i.scope.Kind, func(r apiclient.Resource) bool { return r.Namespaced })
		default:
			plural, _ := meta.UnsafeGuessKindToResource(i.scope.Kind)
			status := failure("list", plural.GroupResource().String(), "", err)
			if apierrors.IsServiceUnavailable(err) {
				status.State = WaitingForKind
			}
			i.setTrouble(status)
		}
		if !apiclient.Sleep(ctx, time.Until(resume)) {
			return
		}
	}
}

func (i *Informer) setTrouble(s Status) { i.update(func() { i.trouble = s }) }

// serve runs the feeds until one of them, or ctx, ends the round, and returns why.
func (i *Informer) serve(ctx context.Context, resource apiclient.Resource) error {
	if resource.Kind != i.scope.Kind {
		return fmt.Errorf("%s is a resource name: the kind is %s", i.scope.Kind.Kind, resource.Kind.Kind)
	}
	if i.scope.PerNamespace() && !resource.Namespaced {
		return ErrNoNamespace
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	r := &round{resource: resource, metadataOnly: i.scope.MetadataOnly || i.degraded, end: end}
	options := store.Options{Kind: resource.Kind, MetadataOnly: r.metadataOnly}
	if !r.metadataOnly {
		options.Fields = i.scope.Keep
	}
	r.packer = store.NewPacker(options)

	switch {
	case i.scope.NamespaceSelector != "":
		i.followNamespaces(ctx, r)
	case len(i.scope.Namespaces) > 0:
		i.setNamespaces(ctx, r, i.scope.Namespaces)
	default:
		i.setNamespaces(ctx, r, []string{""})
	}
	<-ctx.Done()
	r.feeds.Wait()

	err := context.Cause(ctx)
	i.update(func() {
		if i.established {
			i.retries = pacer{}
		}
		clear(i.feeds)
		i.written, i.serving, i.established = writes{}, false, false
		if errors.Is(err, apiclient.ErrNotServed) {
			i.trouble = Status{State: WaitingForKind, Reason: err.Error(), Absent: true}
		}
	})
	return err
}

// Size returns how many objects and bytes the cache holds.
func (i *Informer) Size() (objects int, bytes int64) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.store.Len(), i.store.Bytes()
}

// Scope returns what the informer caches.
func (i *Informer) Scope() Scope { return i.scope }

// Degraded reports whether the cache holds metadata in place of what its scope asks for.
func (i *Informer) Degraded() bool {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.degraded
}
