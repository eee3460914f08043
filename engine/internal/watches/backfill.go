package watches

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/observe"
)

const (
	// A scan takes one worker for long, so another is there for single objects.
	workers = 2
	// A failing scan of a large cluster rests for a multiple of the time it took, up to a limit.
	restFactor     = 10
	maxRest        = 5 * time.Minute
	progressPeriod = 10 * time.Second
)

// BackfillConfig is what a backfill works with.
type BackfillConfig struct {
	Scanner
	Log   *slog.Logger
	Count func(observe.BackfillResult)
	// MayWrite fails once the process no longer leads.
	MayWrite func() error
}

// Backfill serves one watch for one term of leadership.
type Backfill struct {
	BackfillConfig
	tasks workqueue.TypedDelayingInterface[task]
	retry workqueue.TypedRateLimiter[task]

	mu sync.Mutex
	// scans holds the namespaces whose scan is unfinished, each with its last error.
	scans map[string]error
}

// task is one object to check, with its controller's name, or with no name a namespace to scan.
type task struct{ namespace, name, controller string }

// NewBackfill returns a backfill, on which Run must be called.
func NewBackfill(config BackfillConfig) *Backfill {
	return &Backfill{
		BackfillConfig: config,
		tasks:          workqueue.NewTypedDelayingQueue[task](),
		retry:          workqueue.NewTypedItemExponentialFailureRateLimiter[task](250*time.Millisecond, 10*time.Second),
		scans:          map[string]error{},
	}
}

// Progress reports whether every scan has finished, and if one failed, why.
func (b *Backfill) Progress() (done bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, err := range b.scans {
		if err != nil {
			return false, err
		}
	}
	return len(b.scans) == 0, nil
}

// Listener scans each namespace that the informer takes on, and checks each object that leaves its
// cache, since losing the label looks just like being deleted.
func (b *Backfill) Listener() *cache.Listener {
	return &cache.Listener{
		Joined: func(namespace string) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.scans[namespace] = nil
			b.tasks.Add(task{namespace: namespace})
		},
		Event: func(e cache.Event) {
			if e.Type != object.Delete || e.Old.Deleting() || !b.Shard.Has(e.Old.Namespace()) {
				return
			}
			if ref, owned := e.Old.Controller(); owned {
				b.tasks.Add(task{namespace: e.Old.Namespace(), name: e.Old.Name(), controller: ref.Name})
			}
		},
	}
}

// Run works until ctx ends. A task in a namespace for which covered has turned false is dropped.
func (b *Backfill) Run(ctx context.Context, covered func(namespace string) bool) {
	context.AfterFunc(ctx, b.tasks.ShutDown)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				t, shutdown := b.tasks.Get()
				if shutdown || ctx.Err() != nil {
					return
				}
				if covered(t.namespace) {
					b.attempt(ctx, t)
				} else {
					b.settle(t, nil)
				}
				b.tasks.Done(t)
			}
		})
	}
	running.Wait()
}

func (b *Backfill) attempt(ctx context.Context, t task) {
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
			b.Log.Warn("backfill failed, and will retry", "namespace", t.namespace, "error", err)
		}
		b.tasks.AddAfter(t, max(b.retry.When(t), min(restFactor*time.Since(start), maxRest)))
	}
	b.settle(t, err)
}

func (b *Backfill) settle(t task, err error) {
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

// scan goes on past an object that it cannot label, and returns the first such error.
func (b *Backfill) scan(ctx context.Context, t task) error {
	var scanned, labelled, failed int
	var first error
	logged := time.Now()
	err := b.Scan(ctx, t.namespace, func(f Finding) {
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
			b.Log.Info("backfill running", "namespace", t.namespace, "scanned", scanned, "labelled", labelled, "failed", failed)
		}
	})
	switch {
	case err != nil:
		return err
	case first != nil:
		return fmt.Errorf("%d of %d objects failed, the first with: %w", failed, scanned, first)
	}
	b.Log.Info("backfill done", "namespace", t.namespace, "scanned", scanned, "labelled", labelled)
	return nil
}

func (b *Backfill) check(ctx context.Context, t task) error {
	// Most objects that leave have been collected after their owner, which takes no request to tell.
	if owner := b.Watch.Owner; len(owner.Through) == 0 && t.namespace != "" && b.Reader.Clients.Kinds.Namespaced(owner.GroupVersionKind().GroupKind()) {
		need := cache.Need{MetadataOnly: true}
		if _, answer := b.Reader.Caches.Get(ctx, owner.GroupVersionKind(), t.namespace, t.controller, need); answer == cache.Absent {
			return nil
		}
	}
	meta, err := b.Reader.Metadata(ctx, b.Watch.GroupVersionKind(), t.namespace, t.name, cache.ReadOptions{Live: true})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	wrote, err := b.label(ctx, b.examine(ctx, meta))
	if wrote {
		b.Log.Info("gave an object its label back", "namespace", t.namespace, "name", t.name)
	}
	return err
}

// label acts on a finding, and counts it.
func (b *Backfill) label(ctx context.Context, f Finding) (wrote bool, err error) {
	b.Count(observe.Scanned)
	if err = f.Err; f.Value != "" {
		wrote, err = b.patch(ctx, f)
	}
	if wrote {
		b.Count(observe.Labelled)
	} else if err != nil && ctx.Err() == nil {
		b.Count(observe.Failed)
	}
	return wrote, err
}

// patch sets the label alone. The UID keeps it off an object that has taken the name since.
func (b *Backfill) patch(ctx context.Context, f Finding) (wrote bool, err error) {
	kinds, kind := b.Reader.Clients.Kinds, b.Watch.GroupVersionKind()
	resource, err := kinds.Resolve(ctx, kind)
	if err != nil {
		return false, err
	}
	var patch struct {
		Metadata struct {
			UID    types.UID         `json:"uid"`
			Labels map[string]string `json:"labels"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Labels = f.Object.UID, map[string]string{b.Watch.Backfill.Label: f.Value}
	body, err := json.Marshal(patch)
	if err != nil {
		return false, err
	}
	if err := b.MayWrite(); err != nil {
		return false, err
	}
	reply, err := b.Reader.Clients.Metadata.Resource(resource.GVR()).Namespace(f.Object.Namespace).Patch(
		ctx, f.Object.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: "watchwright-backfill"})
	if err = kinds.Sort(kind, err); apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot patch %s: %w", resource, apiclient.Redact(kind, err))
	}
	b.Reader.Caches.Wrote(kind, cache.Write{
		Namespace: reply.Namespace, Name: reply.Name, UID: reply.UID, Version: reply.ResourceVersion, Labels: labels.Set(reply.Labels),
	})
	return true, nil
}
