// Package simulation runs handlers on objects in memory, for the commands that need no cluster. A handler takes part in
// "watchwright test" by implementing [Handler].
package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

// maxRounds is how often each object may be reconciled before the handlers count as never settling.
const maxRounds = 200

// Handler is an [engine.Handler] that can work on a [Cluster]. Keep its decisions in functions that Handle calls too, so that
// Simulate only reads and writes.
type Handler interface {
	// Simulate reconciles a copy of one object. It is called for every object of the kinds that the handler watches, again and
	// again until nothing changes, and once more with a deletionTimestamp for an object that is gone. selected says that one of
	// its watches selects the object. It must take the time from c.Now, and act as if its entry had the confirm line.
	Simulate(ctx context.Context, c *Cluster, object *unstructured.Unstructured, selected bool) error
}

// Instance is one entry among a spec's handlers.
type Instance struct {
	Name    string
	Handler Handler
}

// Outcome is what was done to a cluster since it last settled.
type Outcome struct {
	// Selected says that a watch selected an object for one of the handlers.
	Selected bool
	// Patches holds the calls of [Cluster.Patch], merged into one for each object.
	Patches []*unstructured.Unstructured
	// Deleted includes what the garbage collector has deleted.
	Deleted []engine.Key
	// Failures are those that remained in the end.
	Failures []error
}

// Settle reconciles every object until the handlers change nothing.
func (c *Cluster) Settle(ctx context.Context, instances []Instance) (Outcome, error) {
	defer func() { c.outcome = Outcome{} }()
	// The second quiet round is for handlers with state of their own, where one object makes room for another.
	for round, quiet := 0, 0; quiet < 2; round++ {
		if round == maxRounds {
			return c.outcome, fmt.Errorf("the handlers still change objects after %d rounds", maxRounds)
		}
		version := c.version
		if err := c.round(ctx, instances); err != nil {
			return c.outcome, err
		}
		if quiet++; c.version != version {
			quiet = 0
		}
	}
	return c.outcome, nil
}

func (c *Cluster) round(ctx context.Context, instances []Instance) error {
	gone := c.gone
	c.gone, c.outcome.Failures = nil, nil
	for _, in := range instances {
		watches := slices.DeleteFunc(slices.Clone(c.spec.Watches), func(w watchconfig.Watch) bool {
			return w.Owner != nil || !slices.Contains(w.Handlers, in.Name)
		})
		if err := c.reconcileAll(ctx, in, watches, gone); err != nil {
			return err
		}
	}
	for _, owner := range gone {
		c.collectGarbage(owner)
	}
	return ctx.Err()
}

func (c *Cluster) reconcileAll(ctx context.Context, in Instance, watches []watchconfig.Watch, gone []*unstructured.Unstructured) error {
	selected := sets.New[engine.Key]()
	for _, w := range watches {
		err := EachSelected(ctx, c.Each, w, c.KindsOf(w), func(obj *unstructured.Unstructured) error {
			selected.Insert(KeyOf(obj))
			return nil
		})
		if err != nil {
			return fmt.Errorf("watch %s: %w", w.Name, err)
		}
	}
	c.outcome.Selected = c.outcome.Selected || len(selected) > 0
	for _, obj := range slices.Concat(gone, c.All()) {
		key, exists := KeyOf(obj), obj.GetDeletionTimestamp() == nil
		if !slices.ContainsFunc(watches, func(w watchconfig.Watch) bool {
			return w.GroupVersionKind() == obj.GroupVersionKind() || w.AllKinds() && w.Covers(obj.GroupVersionKind().GroupKind())
		}) {
			continue
		}
		if !exists {
			obj = obj.DeepCopy()
		} else if obj = c.Get(key); obj == nil {
			continue // An earlier reconcile has deleted it.
		}
		if err := in.Handler.Simulate(ctx, c, obj, exists && selected.Has(key)); errors.Is(err, errTooManyObjects) {
			return errTooManyObjects
		} else if err != nil {
			c.outcome.Failures = append(c.outcome.Failures, fmt.Errorf("%s, %s: %w", in.Name, key, err))
		}
	}
	return nil
}

// collectGarbage deletes what has lost its last owner, or its namespace.
func (c *Cluster) collectGarbage(gone *unstructured.Unstructured) {
	for _, obj := range c.All() {
		owners := obj.GetOwnerReferences()
		others := slices.DeleteFunc(slices.Clone(owners), func(r metav1.OwnerReference) bool { return r.UID == gone.GetUID() })
		switch orphaned := len(others) < len(owners); {
		case orphaned && len(others) == 0, gone.GroupVersionKind() == wellknown.Namespace && obj.GetNamespace() == gone.GetName():
			c.Delete(KeyOf(obj))
		case orphaned:
			c.objects[KeyOf(obj)].SetOwnerReferences(others)
		}
	}
}
