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

	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/store"
)

const (
	throughWorkers = 4
	walkTimeout    = 30 * time.Second
	// A middle object that is missing, or not yet adopted, is waited for over about five minutes. After
	// that the next event starts again, so that orphans cost nothing at rest.
	lateTries = 14
)

// through routes by way of other objects. It reads them off the informer's goroutine, and remembers
// where each first hop led for as long as a cached object points to it, so that a delete still routes
// once the middle object has gone.
type through struct {
	router *Router
	walks  workqueue.TypedRateLimitingInterface[object.Key]

	mu     sync.Mutex
	trails map[object.Key]*trail // by first hop
	// trouble is why the latest walk failed, unless that was for a missing object.
	trouble string
}

type trail struct {
	children int
	// uid is the hop's, by its latest child. renamed says that it has changed, so no cache may be trusted.
	uid     types.UID
	renamed bool
	// owner is where the last good walk ended; zero before one.
	owner object.Key
	// waiting is the latest event that the next walk is for.
	waiting *object.Cause
	// sent says that waiting has gone to owner already.
	sent bool
}

func newThrough(r *Router) *through {
	return &through{
		router: r,
		walks: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[object.Key](100*time.Millisecond, time.Minute)),
		trails: map[object.Key]*trail{},
	}
}

// count keeps the number of cached objects that point to each first hop. The entry may be nil.
func (t *through) count(entry *store.Entry, delta int) {
	if entry == nil {
		return
	}
	hop, miss := t.router.next(entry)
	if miss != "" {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	tr := t.trails[hop]
	if tr == nil {
		tr = &trail{}
		t.trails[hop] = tr
		t.walks.Add(hop) // Even if the rule drops this event, a delete will want the owner.
	}
	if ref, _ := entry.Controller(); delta > 0 && ref.UID != tr.uid {
		tr.uid, tr.renamed = ref.UID, tr.uid != ""
	}
	if tr.children += delta; tr.children <= 0 && tr.waiting == nil {
		delete(t.trails, hop)
	}
}

// send delivers to the known owner at once, and walks again in case the middle has changed hands.
func (t *through) send(hop object.Key, cause object.Cause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tr := t.trails[hop]
	if tr == nil {
		tr = &trail{}
		t.trails[hop] = tr
	}
	if tr.sent = (tr.owner != object.Key{}); tr.sent {
		t.router.Deliver(tr.owner, cause)
	}
	// From here on the cause stands for every event that waits for the walk, so no handler may skip it.
	cause.Version, cause.Only = "", ""
	tr.waiting = &cause
	t.walks.Forget(hop)
	t.walks.Add(hop)
}

func (t *through) run(ctx context.Context) {
	context.AfterFunc(ctx, t.walks.ShutDown)
	var workers sync.WaitGroup
	for range throughWorkers {
		workers.Go(func() {
			for {
				hop, shutdown := t.walks.Get()
				if shutdown {
					return
				}
				t.walk(ctx, hop)
				t.walks.Done(hop)
			}
		})
	}
	workers.Wait()
}

func (t *through) walk(ctx context.Context, hop object.Key) {
	t.mu.Lock()
	tr := t.trails[hop]
	if tr == nil || ctx.Err() != nil {
		t.mu.Unlock()
		return
	}
	// With no owner to fall back on, a cache that lags must not be the reason that an event is lost.
	started, opts := tr.waiting, cache.ReadOptions{ConfirmMiss: tr.owner == object.Key{}, Live: tr.renamed}
	tr.renamed = false
	t.mu.Unlock()

	owner, err := t.resolve(ctx, hop, opts)

	t.mu.Lock()
	defer t.mu.Unlock()
	late := apierrors.IsNotFound(err) || errors.Is(err, ErrNoController)
	if err == nil || late || errors.Is(err, ErrOtherKind) {
		t.trouble = ""
	} else if ctx.Err() == nil {
		tr.renamed = tr.renamed || opts.Live
		t.report(hop, tr, err)
	}
	switch {
	case err == nil:
		if tr.waiting != nil && (!tr.sent || owner != tr.owner) {
			t.router.Deliver(owner, *tr.waiting)
		}
		tr.owner, tr.sent = owner, true
	case tr.owner != object.Key{} && late:
		// The middle has gone or been orphaned. Its last owner is still the one to tell.
	case errors.Is(err, ErrOtherKind), late && (tr.children <= 0 || t.walks.NumRequeues(hop) >= lateTries):
		if tr.waiting != nil && !tr.sent {
			t.router.drop(*tr.waiting, err.Error())
		}
		tr.owner = object.Key{}
	case tr.children > 0 || t.walks.NumRequeues(hop) < lateTries:
		t.walks.AddRateLimited(hop)
		return
	}
	t.walks.Forget(hop)
	if tr.waiting != started {
		return // Another event came meanwhile, and has asked for its own walk.
	}
	tr.waiting = nil
	if tr.children <= 0 && t.trails[hop] == tr {
		delete(t.trails, hop)
	}
}

// report tells of a walk that the server refused or failed. It needs t.mu.
func (t *through) report(hop object.Key, tr *trail, err error) {
	if t.trouble == "" {
		t.router.Log.Warn("cannot find owners, and will retry", "error", err)
	}
	t.trouble = "cannot find owners: " + err.Error()
	if tr.waiting != nil && !tr.sent && t.walks.NumRequeues(hop) == 0 {
		t.router.drop(*tr.waiting, "for now: "+err.Error())
	}
}

func (t *through) resolve(ctx context.Context, hop object.Key, opts cache.ReadOptions) (object.Key, error) {
	ctx, cancel := context.WithTimeout(ctx, walkTimeout)
	defer cancel()
	first := store.Owner{Group: hop.Group, Kind: hop.Kind, Name: hop.Name}
	ref, err := Walk(ctx, t.router.Watch.Owner, first,
		func(ctx context.Context, kind schema.GroupVersionKind, ref store.Owner) (*metav1.ObjectMeta, error) {
			return t.router.Reader.Metadata(ctx, kind, hop.Namespace, ref.Name, opts)
		})
	if err != nil {
		return object.Key{}, err
	}
	owner, miss := t.router.ownerKey(hop.Namespace, ref.Name)
	if miss != "" || !ValidName(ref.Name) {
		return object.Key{}, ErrOtherKind
	}
	return owner, nil
}
