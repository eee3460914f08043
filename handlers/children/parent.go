package children

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// Parent is a parent object during one reconcile. It is not safe for concurrent use.
type Parent struct {
	// Ref names the parent.
	Ref engine.Ref
	// Object is the parent as last read or written. Do not modify it.
	Object *unstructured.Unstructured
	// Selected is false for a parent that has the finalizer but no longer matches the watches' selectors.
	Selected bool

	m         *Manager
	writer    *engine.Client
	state     *parentState
	inventory inventory
	// savedInventory is the inventory annotation as this reconcile last read or wrote it.
	savedInventory string
	wantFinalizer  bool
	// generation is the generation being reconciled, advanced by this reconcile's own writes.
	generation int64
	// modifiedByOthers is set if someone else wrote the parent during this reconcile.
	modifiedByOthers bool
	// observed holds the children that were returned to the handler.
	observed map[id]*unstructured.Unstructured
	// shown maps the kinds that the handler has asked for to their versions.
	shown map[schema.GroupKind]string
	// blocked holds the desired children whose names are taken by objects with this handler's label.
	blocked []entry
}

// parentState is kept between reconciles. Losing it costs extra reads, never a child.
type parentState struct {
	// mu is held during a reconcile, and guards the other fields.
	mu sync.Mutex
	// active is set while the parent is selected and not being deleted.
	active   bool
	children verifiedChildren
	// synced is set once a desired set has been applied.
	synced bool
	// inheriting is set until the predecessor's children have been entered in the inventory.
	inheriting bool
	// status is a digest of the last status that was written and of what the server stored.
	status string
}

func (p *Parent) loadInventory(state *parentState) error {
	p.state, p.wantFinalizer, p.generation = state, p.hasFinalizer(), p.Object.GetGeneration()
	p.savedInventory = p.Object.GetAnnotations()[p.m.inventoryKey()]
	var err error
	if p.inventory, err = decodeInventory(p.savedInventory, p.Object.GetUID()); err != nil {
		return fmt.Errorf("annotation %s cannot be read: %w", p.m.inventoryKey(), err)
	}
	// Restore the entries that are missing: kubectl replace, for example, drops the annotation.
	for _, known := range state.children {
		if _, ok := p.inventory[known.id]; !ok {
			p.inventory[known.id] = known.entry
		}
	}
	return nil
}

// Deleting reports whether the parent is being deleted.
func (p *Parent) Deleting() bool { return p.Object.GetDeletionTimestamp() != nil }

func (p *Parent) hasFinalizer() bool {
	return slices.ContainsFunc(p.Object.GetFinalizers(), p.m.isFinalizer)
}

// unmanaged reports whether the handler has nothing more to do for this parent.
func (p *Parent) unmanaged() bool { return !p.hasFinalizer() && (p.Deleting() || !p.Selected) }

// WantFinalizer says whether the handler needs the finalizer for its own clean-up. By default a finalizer that is present
// stays. Either way, the parent has it while any child lacks an owner reference. The next [Parent.Sync] or [Parent.Save]
// writes the change.
func (p *Parent) WantFinalizer(want bool) { p.wantFinalizer = want }

// WriteAs makes this reconcile write children through another client, such as one from [engine.Client.As].
func (p *Parent) WriteAs(client *engine.Client) { p.writer = client }

// Warn records err as a Warning Event on the parent.
func (p *Parent) Warn(ctx context.Context, reason string, err error) {
	p.m.client.Record(ctx, engine.Event{
		About: p.Ref, UID: p.Object.GetUID(), Warning: true, Reason: reason, Action: "Sync", Message: err.Error(),
	})
}

func (p *Parent) needsFinalizer() bool {
	for child, e := range p.inventory {
		if e.uid != shared && !p.canHaveOwnerRef(child) {
			return true
		}
	}
	return p.wantFinalizer
}

// Save writes the inventory and the finalizer in one request, if either has changed. [Parent.Sync] and [Parent.Remove] do
// this themselves. Call it to add the finalizer before creating something outside the cluster.
func (p *Parent) Save(ctx context.Context) error {
	value, err := p.inventory.encode(p.Object.GetUID())
	if err != nil {
		return err
	}
	err = p.patch(ctx, true, func() map[string]any {
		metadata := map[string]any{}
		if value == "" && p.savedInventory != "" {
			metadata["annotations"] = removals([]string{p.m.inventoryKey()})
		} else if value != p.savedInventory {
			metadata["annotations"] = map[string]string{p.m.inventoryKey(): value}
		}
		if want := p.wantedFinalizers(); !slices.Equal(want, p.Object.GetFinalizers()) {
			metadata["finalizers"] = want
		}
		return metadata
	})
	if err != nil {
		return fmt.Errorf("recording the children on the parent: %w", err)
	}
	p.savedInventory = value
	// When a write completes a deletion, the server replies with the object as it was before the write.
	if !p.needsFinalizer() {
		p.Object.SetFinalizers(p.otherFinalizers())
	}
	return nil
}

// wantedFinalizers returns the finalizers that the parent should have.
func (p *Parent) wantedFinalizers() []string {
	have := p.Object.GetFinalizers()
	switch {
	case !p.needsFinalizer():
		return p.otherFinalizers()
	case p.Deleting() && p.hasFinalizer():
		return have // The server refuses a new finalizer now, so a predecessor's stands in for the handler's.
	case slices.Contains(have, p.m.finalizer()):
		return slices.DeleteFunc(have, func(f string) bool { return f != p.m.finalizer() && p.m.isFinalizer(f) })
	}
	return append(p.otherFinalizers(), p.m.finalizer())
}

func (p *Parent) otherFinalizers() []string {
	return slices.DeleteFunc(p.Object.GetFinalizers(), p.m.isFinalizer)
}

// PatchMetadata sets labels and annotations on the parent. A nil value removes a key. The keys that this package writes
// are ignored.
func (p *Parent) PatchMetadata(ctx context.Context, labels, annotations map[string]*string) error {
	// The write is not quiet, because a label can take the parent out of a selector.
	return p.patch(ctx, false, func() map[string]any {
		metadata := map[string]any{}
		if changes := changedKeys(labels, p.Object.GetLabels()); len(changes) > 0 {
			metadata["labels"] = changes
		}
		if changes := changedKeys(annotations, p.Object.GetAnnotations()); len(changes) > 0 {
			metadata["annotations"] = changes
		}
		return metadata
	})
}

func changedKeys(want map[string]*string, have map[string]string) map[string]*string {
	want = maps.Clone(want)
	maps.DeleteFunc(want, func(key string, value *string) bool {
		old, present := have[key]
		return isReserved(key) || value == nil && !present || value != nil && present && *value == old
	})
	return want
}

// ErrParentChanged means that someone else changed the parent in a way that makes this reconcile's work stale. Return it
// so that the reconcile is retried. It is not worth an Event.
var ErrParentChanged = errors.New("the parent changed during the reconcile")

// patch writes the metadata that changes returns, if any. It retries after a conflict, so that a parent that others write
// often still makes progress, unless the inventory has changed or the parent was deleted.
func (p *Parent) patch(ctx context.Context, quiet bool, changes func() map[string]any) error {
	const attempts = 5
	for range attempts {
		metadata := changes()
		if len(metadata) == 0 {
			return nil
		}
		metadata["resourceVersion"] = p.Object.GetResourceVersion()
		reply := &unstructured.Unstructured{}
		err := p.m.client.Patch(ctx, p.Ref, types.MergePatchType, map[string]any{"metadata": metadata},
			engine.WriteOptions{FieldManager: p.m.fieldManager(), Quiet: quiet, Into: reply})
		if err == nil {
			// Some kinds, such as Deployment, get a new generation when their annotations change.
			p.generation += reply.GetGeneration() - p.Object.GetGeneration()
			p.Object = reply
			return nil
		}
		if !apierrors.IsConflict(err) {
			return err
		}
		if err := p.m.client.Get(ctx, p.Ref, reply, engine.Live()); err != nil {
			return err
		}
		if reply.GetUID() != p.Object.GetUID() || reply.GetAnnotations()[p.m.inventoryKey()] != p.savedInventory ||
			(reply.GetDeletionTimestamp() != nil) != p.Deleting() {
			break
		}
		p.Object, p.modifiedByOthers = reply, true
	}
	return ErrParentChanged
}
