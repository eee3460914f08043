package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/watchconfig"
)

// A tenant looks at its watches and handlers, which takes no request, at most this often: sooner while it waits to become ready.
const settlingPeriod, restingPeriod = 100 * time.Millisecond, 2 * time.Second

// tenant runs the WatchSpec object of one name. It has a goroutine, a connection and an executor of its own, so that nothing
// in it can keep another waiting. A standby runs its watches, and leaves its object to the leader.
type tenant struct {
	*tenants
	name types.NamespacedName
	// prefix begins the names of its watches and handlers in metrics, logs and the engine's status.
	prefix string
	log    *slog.Logger
	// meter and requests outlive each version of the spec, so that an edit does not refill a budget.
	meter    *expression.Meter
	requests *requestLimiter

	// latest is nil once the object is gone.
	latest atomic.Pointer[store.Entry]
	// wake asks for a look at once. active asks for one soon, because a watch or a handler has done something.
	wake, active async.Signal
	// cascades is nil unless the object's deletion was seen to begin. It is false for one with --cascade=orphan.
	cascades atomic.Pointer[bool]
	// executor is nil while no version is running.
	executor atomic.Pointer[executor]
	summary  atomic.Pointer[WatchSpecStatus]
	// turnIn is the term of leadership in which its handlers may run.
	turnIn atomic.Pointer[context.Context]

	// Only the tenant's goroutine uses the rest.

	read   *store.Entry
	object watchSpecObject
	// running is the version in effect, and refusal says why that is not the object's.
	running version
	refusal error
	// retryAt is zero unless a refusal can end with no edit.
	retryAt               time.Time
	stopExecutor, endTurn func()
	reporter
}

// watchSpecObject is a WatchSpec without its spec.
type watchSpecObject struct {
	metav1.ObjectMeta `json:"metadata"`
	OnRemoval         string             `json:"onRemoval"`
	Status            watchconfig.Status `json:"status"`
}

func newTenant(ts *tenants, name types.NamespacedName) *tenant {
	t := &tenant{
		tenants: ts, name: name, prefix: name.Namespace + ":" + name.Name + ":", log: ts.trusted.options.Log.With("watchspec", name.String()),
		meter: expression.NewMeter(ts.limits.CPU), requests: newRequestLimiter(ts.limits.QPS), wake: async.NewSignal(), active: async.NewSignal(), reporter: newReporter(),
		endTurn: func() {},
	}
	t.summary.Store(&WatchSpecStatus{Namespace: name.Namespace, Name: name.Name, Reason: reasonProgressing})
	return t
}

func (t *tenant) run(ctx context.Context) {
	defer t.stop()
	for next := (<-chan time.Time)(nil); ; {
		active := t.active
		if next != nil {
			active = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-active:
			next = time.After(restingPeriod)
			continue
		case <-t.wake:
		case <-next:
		}
		entry := t.latest.Load()
		if t.read != nil && (entry == nil || entry.UID() != t.read.UID()) {
			t.forget()
		}
		if entry == nil && t.retire(t) {
			return
		}
		if next = nil; entry == nil {
			continue
		}
		if delay := t.sync(ctx, entry); delay > 0 {
			next = time.After(delay)
		}
	}
}

// sync brings the tenant in line with its object, and returns when to look again. That is zero if only an event can change anything.
func (t *tenant) sync(ctx context.Context, entry *store.Entry) time.Duration {
	if entry != t.read {
		var object watchSpecObject
		if err := entry.Decode(&object); err != nil {
			t.log.Error("the WatchSpec cannot be read", "error", err)
			return restingPeriod
		}
		edited := t.read == nil || object.Generation != t.object.Generation
		// A standby can miss a good version that the leader has run.
		behind := t.refusal != nil && object.Status.LastGoodGeneration > max(t.object.Status.LastGoodGeneration, t.running.generation)
		object.Labels, object.Annotations = nil, nil
		if t.read, t.object = entry, object; edited || behind {
			t.load(ctx)
		}
	}
	if !t.retryAt.IsZero() && time.Now().After(t.retryAt) {
		t.load(ctx)
	}
	term := t.trusted.leader.Term()
	var again time.Duration
	var err error
	switch {
	case term == nil:
		t.summarize(t.object.Status)
	case t.object.DeletionTimestamp != nil:
		err = t.finalize(ctx)
	default:
		if err = t.addFinalizer(ctx); err == nil {
			freeErr := t.freeFormerParents(ctx, term)
			t.awaitTurn(term)
			again, err = t.report(ctx, term)
			err = errors.Join(freeErr, err)
		}
		if again != settlingPeriod || len(t.throttled()) > 0 {
			t.endTurn()
		}
	}
	if err == nil {
		return again
	}
	if ctx.Err() == nil {
		t.log.Warn("the WatchSpec will be tried again", "error", err)
	}
	return restingPeriod
}

// forget ends all work for an object that is gone.
func (t *tenant) forget() {
	t.stop()
	t.cascades.Store(nil)
	t.read, t.object, t.refusal, t.reporter = nil, watchSpecObject{}, nil, newReporter()
}
