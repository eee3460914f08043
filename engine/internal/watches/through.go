package watches

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/owners"
)

const (
	throughWorkers = 4
	walkTimeout    = 30 * time.Second
	// An intermediate object that is missing, or has no controller yet, is retried for about five minutes. After that
	// only the next event retries it, so that orphans cost nothing at rest.
	lateTries = 14
)

// through finds owners that are several hops away. It reads the intermediate objects on workers of its own, not on the
// informer's goroutine. It remembers where each first hop led while a cached object points to it, so that a delete
// still reaches the owner after the intermediate object is gone.
type through struct {
	router *router
	walks  workqueue.TypedRateLimitingInterface[object.Key]

	mu      sync.Mutex
	routes  map[object.Key]*hopRoute // by first hop
	failure string                   // why the latest walk failed, unless an object was just missing
}

type hopRoute struct {
	children int
	// uid is the first hop's UID, as its latest child has it. replaced says that the UID has changed, so caches may be
	// stale.
	uid      types.UID
	replaced bool
	// owner is where the last successful walk ended. It is zero before one.
	owner object.Key
	// waiting is the latest event that the next walk is for.
	waiting *object.Cause
	// sent says that the waiting event has already been delivered to owner.
	sent bool
}

func newThrough(r *router) *through {
	return &through{
		router: r,
		walks: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[object.Key](100*time.Millisecond, time.Minute)),
		routes: map[object.Key]*hopRoute{},
	}
}

// count keeps the number of cached objects that point to each first hop. The entry may be nil.
func (t *through) count(entry *store.Entry, delta int) {
	if entry == nil {
		return
	}
	hop, dropReason := t.router.targetKey(entry)
	if dropReason != "" {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	hr := t.routes[hop]
	if hr == nil {
		hr = &hopRoute{}
		t.routes[hop] = hr
		t.walks.Add(hop) // Even if the rule drops this event, a delete will want the owner.
	}
	if ref, _ := entry.Controller(); delta > 0 && ref.UID != hr.uid {
		hr.uid, hr.replaced = ref.UID, hr.uid != ""
	}
	if hr.children += delta; hr.children <= 0 && hr.waiting == nil {
		delete(t.routes, hop)
	}
}

// send delivers to the known owner at once, and walks again in case an intermediate object has a new owner.
func (t *through) send(hop object.Key, cause object.Cause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	hr := t.routes[hop]
	if hr == nil {
		hr = &hopRoute{}
		t.routes[hop] = hr
	}
	if hr.sent = (hr.owner != object.Key{}); hr.sent {
		t.router.deliver(hr.owner, cause)
	}
	// From here on the cause stands for every event that waits for the walk, so no handler may skip it as its own
	// write.
	cause.Version, cause.Only = "", ""
	hr.waiting = &cause
	t.walks.Forget(hop)
	t.walks.Add(hop)
}

func (t *through) run(ctx context.Context) {
	async.RunWorkers(ctx, t.walks, throughWorkers, func(hop object.Key) { t.walk(ctx, hop) })
}

func (t *through) walk(ctx context.Context, hop object.Key) {
	t.mu.Lock()
	hr := t.routes[hop]
	if hr == nil || ctx.Err() != nil {
		t.mu.Unlock()
		return
	}
	// With no known owner to fall back on, a miss is confirmed, so that a lagging cache cannot lose the event.
	started, opts := hr.waiting, cache.ReadOptions{ConfirmMiss: hr.owner == object.Key{}, Live: hr.replaced}
	hr.replaced = false
	t.mu.Unlock()

	owner, err := t.resolve(ctx, hop, opts)

	t.mu.Lock()
	defer t.mu.Unlock()
	late := apierrors.IsNotFound(err) || errors.Is(err, owners.ErrNoController)
	if err == nil || late || errors.Is(err, owners.ErrOtherKind) {
		t.failure = ""
	} else if ctx.Err() == nil {
		hr.replaced = hr.replaced || opts.Live
		t.report(hop, hr, err)
	}
	switch {
	case err == nil:
		if hr.waiting != nil && (!hr.sent || owner != hr.owner) {
			t.router.deliver(owner, *hr.waiting)
		}
		hr.owner, hr.sent = owner, true
	case hr.owner != object.Key{} && late:
		// The intermediate object is gone or orphaned. Its last owner is still the one to queue.
	case errors.Is(err, owners.ErrOtherKind), late && (hr.children <= 0 || t.walks.NumRequeues(hop) >= lateTries):
		if hr.waiting != nil && !hr.sent {
			t.router.drop(*hr.waiting, err.Error())
		}
		hr.owner = object.Key{}
	case hr.children > 0 || t.walks.NumRequeues(hop) < lateTries:
		t.walks.AddRateLimited(hop)
		return
	}
	t.walks.Forget(hop)
	if hr.waiting != started {
		return // Another event came meanwhile, and has asked for its own walk.
	}
	hr.waiting = nil
	if hr.children <= 0 && t.routes[hop] == hr {
		delete(t.routes, hop)
	}
}

// report records a walk that failed with an API error. The caller must hold t.mu.
func (t *through) report(hop object.Key, hr *hopRoute, err error) {
	if t.failure == "" {
		t.router.log.Warn("cannot find owners, and will retry", "error", err)
	}
	t.failure = "cannot find owners: " + err.Error()
	if hr.waiting != nil && !hr.sent && t.walks.NumRequeues(hop) == 0 {
		t.router.drop(*hr.waiting, "for now: "+err.Error())
	}
}

func (t *through) resolve(ctx context.Context, hop object.Key, opts cache.ReadOptions) (object.Key, error) {
	ctx, cancel := context.WithTimeout(ctx, walkTimeout)
	defer cancel()
	first := store.Owner{Group: hop.Group, Kind: hop.Kind, Name: hop.Name}
	ref, err := owners.Walk(ctx, t.router.Owner, first,
		func(ctx context.Context, kind schema.GroupVersionKind, ref store.Owner) (*metav1.ObjectMeta, error) {
			return t.router.conn.GetMetadata(ctx, kind, hop.Namespace, ref.Name, opts)
		})
	if err != nil {
		return object.Key{}, err
	}
	owner, dropReason := t.router.ownerKey(hop.Namespace, ref.Name)
	if dropReason != "" || !owners.ValidName(ref.Name) {
		return object.Key{}, owners.ErrOtherKind
	}
	return owner, nil
}
