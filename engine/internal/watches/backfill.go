package watches

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/owners"
)

const (
	// A scan keeps one worker busy for a long time, so a second one checks single objects.
	backfillWorkers = 2
	// After a failed scan, the backoff is at least a multiple of the time that the scan took, up to a limit.
	scanBackoffFactor = 10
	maxScanBackoff    = 5 * time.Minute
	progressPeriod    = 10 * time.Second
)

// backfiller labels owned objects that lack the label that their watch selects on: those made before the label
// existed, and those that lose it later. It serves one watch for one term of leadership.
//
// It stores no progress and caches no object, because the objects still to do are exactly those without the label.
// So it can be killed at any point.
type backfiller struct {
	*watch
	scanner owners.Scanner
	tasks   workqueue.TypedDelayingInterface[task]
	retry   workqueue.TypedRateLimiter[task]

	mu sync.Mutex
	// scans holds the namespaces whose scan is unfinished, each with its last error.
	scans map[string]error
}

// task is one object to check, with its controller's name if known. With no name, it is a namespace to scan.
type task struct{ namespace, name, controller string }

func newBackfiller(w *watch) *backfiller {
	return &backfiller{
		watch: w, scanner: owners.Scanner{Watch: w.Watch, Connection: w.conn, Shard: w.set.Shard},
		tasks: workqueue.NewTypedDelayingQueue[task](),
		retry: workqueue.NewTypedItemExponentialFailureRateLimiter[task](250*time.Millisecond, 10*time.Second),
		scans: map[string]error{},
	}
}

// result reports whether every scan has finished, and the error of one that failed.
func (b *backfiller) result() (done bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, err := range b.scans {
		if err != nil {
			return false, err
		}
	}
	return len(b.scans) == 0, nil
}

// listener scans each namespace that the informer syncs. It also checks each object that leaves the cache, because
// losing the label looks the same as being deleted.
func (b *backfiller) listener() *cache.Listener {
	return &cache.Listener{
		OnNamespaceSynced: func(namespace string) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.scans[namespace] = nil
			b.tasks.Add(task{namespace: namespace})
		},
		OnEvent: func(e cache.Event) {
			if e.Type != object.Delete || e.Old.Deleting() || !b.set.Shard.Has(e.Old.Namespace()) {
				return
			}
			if ref, owned := e.Old.Controller(); owned {
				b.tasks.Add(task{namespace: e.Old.Namespace(), name: e.Old.Name(), controller: ref.Name})
			}
		},
	}
}

// run works until ctx ends. It drops the tasks of namespaces that the watch no longer covers.
func (b *backfiller) run(ctx context.Context) {
	async.RunWorkers(ctx, b.tasks, backfillWorkers, func(t task) {
		if covered, _ := b.informer.Load().Covers(t.namespace); covered {
			b.attempt(ctx, t)
		} else {
			b.recordResult(t, nil)
		}
	})
}

func (b *backfiller) attempt(ctx context.Context, t task) {
	start := time.Now()
	var err error
	if t.name == "" {
		err = b.scan(ctx, t)
	} else {
		err = b.check(ctx, t)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		if b.retry.NumRequeues(t) == 0 {
			b.log.Warn("backfill failed, and will retry", "namespace", t.namespace, "error", err)
		}
		b.tasks.AddAfter(t, max(b.retry.When(t), min(scanBackoffFactor*time.Since(start), maxScanBackoff)))
	}
	b.recordResult(t, err)
}

func (b *backfiller) recordResult(t task, err error) {
	if err == nil {
		b.retry.Forget(t)
	}
	if t.name != "" {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.scans[t.namespace] = err; err == nil {
		delete(b.scans, t.namespace)
	}
}

// scan continues past an object that it cannot label, and returns the first such error.
func (b *backfiller) scan(ctx context.Context, t task) error {
	var scanned, labelled, failed int
	var first error
	logged := time.Now()
	err := b.scanner.Scan(ctx, t.namespace, func(f owners.Finding) {
		scanned++
		switch wrote, err := b.label(ctx, f); {
		case wrote:
			labelled++
		case err != nil:
			if failed++; first == nil {
				first = err
			}
		}
		if time.Since(logged) > progressPeriod {
			logged = time.Now()
			b.log.Info("backfill running", "namespace", t.namespace, "scanned", scanned, "labelled", labelled, "failed", failed)
		}
	})
	switch {
	case err != nil:
		return err
	case first != nil:
		return fmt.Errorf("%d of %d objects failed, the first with: %w", failed, scanned, first)
	}
	b.log.Info("backfill done", "namespace", t.namespace, "scanned", scanned, "labelled", labelled)
	return nil
}

func (b *backfiller) check(ctx context.Context, t task) error {
	// Most objects leave the cache because their owner was deleted, and the owner's cache can say so without a
	// request.
	if owner := b.Owner; len(owner.Through) == 0 && t.controller != "" && t.namespace != "" && b.conn.Kinds.Namespaced(owner.GroupVersionKind().GroupKind()) {
		need := cache.Need{MetadataOnly: true}
		if _, answer := b.conn.Lookup(ctx, owner.GroupVersionKind(), t.namespace, t.controller, need); answer == cache.Absent {
			return nil
		}
	}
	meta, err := b.conn.GetMetadata(ctx, b.GroupVersionKind(), t.namespace, t.name, cache.ReadOptions{Live: true})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	wrote, err := b.label(ctx, b.scanner.Examine(ctx, meta))
	if wrote {
		b.log.Info("gave an object its label back", "namespace", t.namespace, "name", t.name)
	}
	return err
}

// label acts on a finding, and counts it.
func (b *backfiller) label(ctx context.Context, f owners.Finding) (wrote bool, err error) {
	b.set.Metrics.Backfill(b.Name, observe.Scanned)
	if err = f.Err; f.Value != "" {
		wrote, err = b.scanner.Patch(ctx, f)
	}
	if cause, ok := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid); ok && cause.Field == "metadata.uid" {
		// The name now belongs to another object, which may have another owner or none.
		b.tasks.Add(task{namespace: f.Object.Namespace, name: f.Object.Name})
		return false, nil
	}
	if wrote {
		b.set.Metrics.Backfill(b.Name, observe.Labelled)
	} else if err != nil && ctx.Err() == nil {
		b.set.Metrics.Backfill(b.Name, observe.Failed)
	}
	return wrote, err
}
