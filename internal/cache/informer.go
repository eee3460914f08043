package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Reasons why a session ends.
var (
	errOverBudget  = errors.New("over budget")
	errFitsAgain   = errors.New("whole objects may fit again")
	errKindChanged = errors.New("the kind is now served differently")
	errSpillBroken = errors.New("the spill file has failed a read")
)

// ErrNoNamespace is for a scope that names namespaces for a cluster-scoped kind.
var ErrNoNamespace = errors.New("the kind is cluster-scoped, so namespaces and namespaceSelector cannot apply")

// Informer is a cache of one scope. Its methods are safe for concurrent use.
type Informer struct {
	scope     Scope
	labels    labels.Selector
	annotated func(runtime.Object) bool
	// onlyName is set if the field selector requires a name. The cache then need not wait for writes to other objects.
	onlyName string
	pool     *Pool
	stop     context.CancelFunc
	users    int // guarded by the pool's mu
	// retries is used only by the calls of run, which follow one another.
	retries backoff
	// plainLists says that the server has been found to ignore requests for a streamed list.
	plainLists atomic.Bool
	// failures counts the failed lists and watches.
	failures atomic.Int64
	// charged is the informer's part of the pool's bytes.
	charged atomic.Int64

	// delivery is held across a change to the store and its delivery to the listeners. It is taken before mu.
	delivery sync.Mutex
	// listeners is replaced, never edited, under both locks.
	listeners []*Listener

	mu              sync.RWMutex
	store           *store.Store
	reflectors      map[string]*reflector // by namespace; "" stands for all
	freshness       freshness
	status          Status
	failure         Status // of the kind as a whole
	selectorFailure Status // of the watch on Namespaces
	// serving says that the reflectors have been started. established says that they have all synced since.
	serving, established bool
	degraded             bool
	// overBudget says that not even metadata fits in maxBytes, so the informer has ended.
	overBudget bool
	// overPoolLimit says that the last budget that was passed is the pool's, and not maxBytes.
	overPoolLimit bool
	// allowedIndexes names the field indexes that the informer's watches ask for, once for each.
	allowedIndexes []string
	// labelIndexes are the label keys that lists have used. noRoomForIndexes says that they exceeded maxBytes.
	labelIndexes     []string
	noRoomForIndexes bool
	// fitted is how many whole objects the cache held when it ran over its budget.
	fitted int
}

// session is a period in which the kind's resource and the cache's form (whole or metadata) stay the same.
type session struct {
	resource     kinds.Resource
	metadataOnly bool
	packer       *store.Packer
	end          context.CancelCauseFunc
	overflowed   bool // guarded by the informer's mu
	reflectors   sync.WaitGroup
	// spillBroken is closed once some of the session's entries may be unreadable.
	spillBroken <-chan struct{}
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// run starts a session, and returns. Its end brings the next call, so that no goroutine is kept waiting for that: the stacks of a
// small informer take more memory than its objects. ended says why the last session ended, if there was one.
func (i *Informer) run(ctx context.Context, ended error) {
	for ended == nil || i.awaitRetry(ctx, ended) {
		var resource kinds.Resource
		if resource, ended = i.pool.Kinds.Resolve(ctx, i.scope.Kind); ended == nil {
			ended = i.startSession(ctx, resource)
		}
		if ended == nil {
			return
		}
	}
	i.charge(0, 0)
	i.pool.running.Done()
}

// awaitRetry reports why a session has ended or has not begun, and waits until the next may. It returns false if there is to be none.
func (i *Informer) awaitRetry(ctx context.Context, err error) bool {
	// Time spent waiting for a kind counts towards the backoff, so that its arrival shows at once.
	resume := time.Now().Add(i.retries.next(shortBackoff))
	switch {
	case ctx.Err() != nil:
		return false
	case errors.Is(err, errOverBudget):
		return i.dropOverBudget()
	case errors.Is(err, errFitsAgain):
		i.update(func() { i.degraded = false })
		return true
	case errors.Is(err, errKindChanged), errors.Is(err, errSpillBroken):
		return true
	case errors.Is(err, kinds.ErrNotServed):
		// The store is kept but not read. The objects may still exist, and the next list says which do.
		i.setFailure(Status{State: WaitingForKind, Reason: err.Error(), Absent: true})
		i.tellFailure(err)
		if !i.scope.watchOnly { // The wait for a registry would depend on that registry.
			i.pool.awaitKind(ctx, i.scope.Kind, func(kinds.Resource) bool { return true })
		}
	case errors.Is(err, ErrNoNamespace):
		i.setFailure(Status{State: Failed, Reason: err.Error()})
		i.pool.awaitKind(ctx, i.scope.Kind, func(r kinds.Resource) bool { return r.Namespaced })
	default:
		i.countFailure(err)
		plural, _ := meta.UnsafeGuessKindToResource(i.scope.Kind)
		status := requestFailure("list", plural.GroupResource().String(), "", err)
		if apierrors.IsServiceUnavailable(err) {
			status.State = WaitingForKind
		}
		i.setFailure(status)
	}
	return async.Sleep(ctx, time.Until(resume))
}

func (i *Informer) setFailure(s Status) { i.update(func() { i.failure = s }) }

// startSession starts the reflectors. They run until one of them, or running, ends the session.
func (i *Informer) startSession(running context.Context, resource kinds.Resource) error {
	if resource.Kind != i.scope.Kind {
		return fmt.Errorf("%s is a resource name: the kind is %s", i.scope.Kind.Kind, resource.Kind.Kind)
	}
	if i.scope.PerNamespace() && !resource.Namespaced {
		return ErrNoNamespace
	}
	ctx, end := context.WithCancelCause(running)
	s := &session{resource: resource, metadataOnly: i.scope.MetadataOnly || i.degraded, end: end}
	s.packer = store.NewPacker(resource.Kind, i.pool.Source.Encoder(store.Options{
		Kind: resource.Kind, MetadataOnly: s.metadataOnly, Fields: i.scope.Keep, DropManagedFields: i.scope.DropManagedFields,
	}))
	s.packer.SpillTo(i.pool.Spill, i.scope.MaxBytes)
	// The next session lists into memory, because a broken file takes no more bodies.
	if broken := i.pool.Spill.Broken(); broken != nil && !closed(broken) {
		s.spillBroken = broken
		s.reflectors.Go(func() {
			select {
			case <-broken:
				end(errSpillBroken)
			case <-ctx.Done():
			}
		})
	}

	switch {
	case i.scope.NamespaceSelector != "":
		i.followNamespaces(ctx, s)
	case len(i.scope.Namespaces) > 0:
		i.setNamespaces(ctx, s, i.scope.Namespaces)
	default:
		i.setNamespaces(ctx, s, []string{""})
	}
	context.AfterFunc(ctx, func() {
		s.reflectors.Wait()
		i.endSession(context.Cause(ctx))
		i.run(running, context.Cause(ctx))
	})
	return nil
}

func (i *Informer) endSession(err error) {
	i.update(func() {
		if i.established {
			i.retries = backoff{}
		}
		clear(i.reflectors)
		i.freshness, i.serving, i.established = freshness{}, false, false
		if errors.Is(err, kinds.ErrNotServed) {
			i.failure = Status{State: WaitingForKind, Reason: err.Error(), Absent: true}
		}
	})
}

// Size returns how many objects the cache holds, and how many bytes of memory.
func (i *Informer) Size() (objects int, bytes int64) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.store.Len(), i.store.Bytes()
}

// Listed reports whether the store holds a list of every namespace that can be listed.
func (i *Informer) Listed() bool {
	i.mu.RLock()
	defer i.mu.RUnlock()
	all := i.serving
	for _, r := range i.reflectors {
		all = all && r.listed
	}
	return all || i.established
}

// Errors returns how many of the informer's discovery, list and watch requests have failed.
func (i *Informer) Errors() int64 { return i.failures.Load() }

// Scope returns what the informer caches.
func (i *Informer) Scope() Scope { return i.scope }

// Degraded reports whether the cache holds only metadata because whole objects exceeded its budget.
func (i *Informer) Degraded() bool {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.degraded
}
