package children

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// Parent is one pass over one parent. It is not safe for concurrent use.
type Parent struct {
	Ref engine.Ref
	// Object follows the pass's own writes.
	Object *unstructured.Unstructured
	// Selected is false for a parent that holds the finalizer but has left the watches' selectors.
	Selected bool

	m         *Manager
	writer    *engine.Client
	memory    *memory
	inventory inventory
	// saved is the inventory annotation as the pass last read or wrote it.
	saved string
	hold  bool
	// generation is the one that the pass is working on, moved along by its own writes.
	generation int64
	// overtaken says that someone else wrote the parent during the pass.
	overtaken bool
	// observed are the children as the handler was shown them.
	observed map[id]*unstructured.Unstructured
}

// memory is what outlasts a pass. Losing it costs reads, never a child.
type memory struct {
	// pass is held during one, and guards the rest.
	pass sync.Mutex
	// active says that the children are being kept as desired.
	active   bool
	children map[id]verified
	// synced says that a desired set has been acted on.
	synced bool
	// status digests the last status write and its outcome.
	status string
}

// verified is a child that this process has seen to be the parent's.
type verified struct {
	entry
	// resourceVersion, if set, was seen to match the desired object with this digest.
	resourceVersion, desired string
}

func (p *Parent) open(mem *memory) error {
	p.memory, p.hold, p.generation = mem, p.held(), p.Object.GetGeneration()
	p.saved = p.Object.GetAnnotations()[p.m.inventoryKey()]
	var err error
	if p.inventory, err = decodeInventory(p.saved, p.Object.GetUID()); err != nil {
		return fmt.Errorf("annotation %s cannot be read: %w", p.m.inventoryKey(), err)
	}
	// kubectl replace, for one, drops the annotation.
	for child, known := range mem.children {
		if _, ok := p.inventory[child]; !ok {
			p.inventory[child] = known.entry
		}
	}
	return nil
}

// Deleting reports whether the parent is being deleted.
func (p *Parent) Deleting() bool { return p.Object.GetDeletionTimestamp() != nil }

func (p *Parent) held() bool { return slices.Contains(p.Object.GetFinalizers(), p.m.finalizer()) }

func (p *Parent) dismissed() bool { return !p.held() && (p.Deleting() || !p.Selected) }

// Hold says whether the handler wants the finalizer for a reason of its own. Either way it is there while a
// child has no owner reference. The next save writes it.
func (p *Parent) Hold(hold bool) { p.hold = hold }

// WriteAs makes the pass write children through another client.
func (p *Parent) WriteAs(client *engine.Client) { p.writer = client }

// WithoutInventory returns a copy of the parent that is fit to be handed on.
func (p *Parent) WithoutInventory() *unstructured.Unstructured {
	obj := p.Object.DeepCopy()
	annotations := obj.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool { return strings.HasPrefix(key, inventoryPrefix) })
	if len(annotations) == 0 {
		annotations = nil
	}
	obj.SetAnnotations(annotations)
	return obj
}

// Warn records err as an Event on the parent.
func (p *Parent) Warn(ctx context.Context, reason string, err error) {
	p.m.client.Record(ctx, engine.Event{
		About: p.Ref, UID: p.Object.GetUID(), Warning: true, Reason: reason, Action: "Sync", Message: err.Error(),
	})
}

func (p *Parent) needsFinalizer() bool {
	for child, e := range p.inventory {
		if e.uid != shared && !p.referable(child) {
			return true
		}
	}
	return p.hold
}

// Save writes the inventory and the finalizer, in one request, if either has changed.
func (p *Parent) Save(ctx context.Context) error {
	value, err := p.inventory.encode(p.Object.GetUID())
	if err != nil {
		return err
	}
	err = p.patch(ctx, true, func() map[string]any {
		metadata := map[string]any{}
		if value == "" && p.saved != "" {
			metadata["annotations"] = removals([]string{p.m.inventoryKey()})
		} else if value != p.saved {
			metadata["annotations"] = map[string]string{p.m.inventoryKey(): value}
		}
		if want := p.needsFinalizer(); want && !p.held() {
			metadata["finalizers"] = append(p.Object.GetFinalizers(), p.m.finalizer())
		} else if !want && p.held() {
			metadata["finalizers"] = p.otherFinalizers()
		}
		return metadata
	})
	if err != nil {
		return fmt.Errorf("recording the children on the parent: %w", err)
	}
	p.saved = value
	// The server answers the write that completes a deletion with the object as it was before.
	if !p.needsFinalizer() {
		p.Object.SetFinalizers(p.otherFinalizers())
	}
	return nil
}

func (p *Parent) otherFinalizers() []string {
	return slices.DeleteFunc(p.Object.GetFinalizers(), func(f string) bool { return f == p.m.finalizer() })
}

// Decorate sets the parent's labels and annotations, and removes those that are nil.
func (p *Parent) Decorate(ctx context.Context, labels, annotations map[string]*string) error {
	// Not quiet: a label can take the parent out of a selector.
	return p.patch(ctx, false, func() map[string]any {
		metadata := map[string]any{}
		if changes := differing(labels, p.Object.GetLabels()); len(changes) > 0 {
			metadata["labels"] = changes
		}
		if changes := differing(annotations, p.Object.GetAnnotations()); len(changes) > 0 {
			metadata["annotations"] = changes
		}
		return metadata
	})
}

func differing(want map[string]*string, have map[string]string) map[string]*string {
	want = maps.Clone(want)
	maps.DeleteFunc(want, func(key string, value *string) bool {
		old, present := have[key]
		return isReserved(key) || value == nil && !present || value != nil && present && *value == old
	})
	return want
}

// ErrOvertaken says that the parent changed during the pass in a way that makes its work stale.
var ErrOvertaken = errors.New("the parent changed meanwhile")

// patch writes the metadata that changes returns, if any. A parent that others write often must not starve,
// so after a conflict it tries again, as long as the inventory is still the one that the pass knows.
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
			// A Deployment, for one, counts its annotations towards its generation.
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
		if reply.GetUID() != p.Object.GetUID() || reply.GetAnnotations()[p.m.inventoryKey()] != p.saved ||
			(reply.GetDeletionTimestamp() != nil) != p.Deleting() {
			break
		}
		p.Object, p.overtaken = reply, true
	}
	return ErrOvertaken
}
