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

	m     *Manager
	owner *owner
	api   requests
	state *parentState
	notices
	// savedRecord is the inventory annotation as this reconcile last read or wrote it.
	savedRecord   string
	wantFinalizer bool
	removal       removal
	reserved      reservations
	// managerSuffix is set by WriteSensitive.
	managerSuffix string
	// hadChildren says that the inventory listed children when the reconcile began.
	hadChildren bool
	// generation is the generation being reconciled, advanced by this reconcile's own writes.
	generation int64
	// modifiedByOthers is set if someone else wrote the parent during this reconcile.
	modifiedByOthers bool
	// observed holds the children that were returned to the handler.
	observed map[id]*unstructured.Unstructured
	// shown maps the kinds that the handler has asked for to their versions.
	shown map[schema.GroupKind]string
	// blocked holds the desired children whose names are taken by objects that a command may give to this handler.
	blocked []entry
	// awaited says for each watch that this reconcile has waited for, by its kind and namespace, whether it has synced.
	awaited map[engine.Ref]bool
}

// parentState is kept between reconciles. Losing it costs extra reads, never a child.
type parentState struct {
	// mu is held during a reconcile, and guards the other fields.
	mu       sync.Mutex
	children verifiedChildren
	// status is a digest of the last status that was written and of what the server stored.
	status string
	// announced is a hash of the notices that have had their Events.
	announced uint64
	// unwatched counts the reconciles in a row in which a watch on the children was failing.
	unwatched int
	// synced is set once a desired set has been applied.
	synced bool
	// inheriting is set until the predecessor's children have been entered in the inventory, and reclaiming until a sync has
	// succeeded.
	inheriting, reclaiming bool
}

func (p *Parent) load(state *parentState) (err error) {
	p.state, p.generation = state, p.Object.GetGeneration()
	p.wantFinalizer = slices.ContainsFunc(p.Object.GetFinalizers(), p.m.finalizers.has)
	p.savedRecord = annotation(p.Object, p.m.name.inventoryKey())
	p.owner, err = newOwner(p.m.name, p.Ref, p.Object, &state.children)
	p.hadChildren = len(p.owner.inventory) > 0
	p.api = requests{owner: p.owner, reader: p.m.client, writer: p.m.client, predecessor: p.m.options.Predecessor}
	if p.Selected {
		p.m.rules.noteSelected(&p.owner.record)
	}
	return err
}

// Deleting reports whether the parent is being deleted.
func (p *Parent) Deleting() bool { return p.Object.GetDeletionTimestamp() != nil }

// paused is false for a parent that is being deleted, so that a pause never blocks a deletion.
func (p *Parent) paused() bool { return paused(p.Object) && !p.Deleting() }

// WantFinalizer says whether the handler needs the finalizer for its own clean-up. By default a finalizer that is present
// stays. Either way, the parent has it while the garbage collector could not delete the children, or not in their order. The
// next [Parent.Sync] or [Parent.Save] writes the change.
func (p *Parent) WantFinalizer(want bool) { p.wantFinalizer = want }

// WriteAs makes this reconcile write children through another client, such as one from [engine.Client.As].
func (p *Parent) WriteAs(client *engine.Client) { p.api.writer = client }

// Warn records err as a Warning Event on the parent.
func (p *Parent) Warn(ctx context.Context, reason string, err error) { p.api.warn(ctx, reason, err) }

// Save writes the inventory and the finalizer in one request, if either has changed. [Parent.Sync] and [Parent.Remove] do
// this themselves. Call it to add the finalizer before creating something outside the cluster.
func (p *Parent) Save(ctx context.Context) (err error) {
	hasChildren := len(p.owner.inventory) > 0
	needsFinalizer := p.wantFinalizer || p.owner.needsFinalizer() || hasChildren && len(p.m.options.Dependents) > 0
	needsFinalizer = needsFinalizer && p.mayHaveFinalizer()
	saved := p.owner.record
	saved.inventory = p.reserved.addTo(saved.inventory)
	if !p.Deleting() {
		// The server cannot convert an entry of a version that the CRD has dropped, so the witness follows the watch's.
		if saved.witnessVersion = ""; needsFinalizer && p.owner.needsFinalizer() {
			saved.witnessVersion = p.Ref.Kind.Version
		}
	}
	var value string
	if hasChildren || needsFinalizer {
		if value, err = saved.encode(p.owner.uid, maxStoredBytes); err != nil {
			return err
		}
	}
	key := p.m.name.inventoryKey()
	err = p.patchMetadata(ctx, true, func() (metadata map[string]any, err error) {
		if metadata = map[string]any{}; saved.witnessVersion != p.owner.witnessVersion {
			metadata["managedFields"], err = p.withWitness(ctx, saved.witnessVersion != "")
		}
		if value == "" && p.savedRecord != "" {
			metadata["annotations"] = removals([]string{key})
		} else if value != p.savedRecord {
			metadata["annotations"] = map[string]string{key: value}
		}
		if want := p.m.finalizers.wanted(p.Object, needsFinalizer); !slices.Equal(want, p.Object.GetFinalizers()) {
			metadata["finalizers"] = want
		}
		return metadata, err
	})
	if err != nil {
		return fmt.Errorf("recording the children on the parent: %w", err)
	}
	p.owner.witnessVersion, p.reserved.stored = saved.witnessVersion, true
	// When a write completes a deletion, the server replies with the object as it was before the write.
	if p.savedRecord = value; !needsFinalizer {
		p.Object.SetFinalizers(p.m.finalizers.wanted(p.Object, false))
	}
	return nil
}

// Patch sends a JSON merge patch to the version of the parent that was read, and returns [ErrParentChanged] if there is a
// newer one. Its event causes no reconcile.
func (p *Parent) Patch(ctx context.Context, patch map[string]any) error {
	body, reply := &unstructured.Unstructured{Object: maps.Clone(patch)}, &unstructured.Unstructured{}
	if metadata, given := patch["metadata"].(map[string]any); given {
		body.Object["metadata"] = maps.Clone(metadata)
	}
	body.SetUID(p.Object.GetUID())
	body.SetResourceVersion(p.Object.GetResourceVersion())
	err := p.m.client.Patch(ctx, p.Ref, types.MergePatchType, body.Object, engine.WriteOptions{FieldManager: p.fieldManager(), Quiet: true, Into: reply})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return ErrParentChanged
	} else if err == nil {
		p.Object = reply
	}
	return err
}

// PatchMetadata sets labels and annotations on the parent. A nil value removes a key. The keys that this package writes
// are ignored.
func (p *Parent) PatchMetadata(ctx context.Context, labels, annotations map[string]*string) error {
	// The write is not quiet, because a label can take the parent out of a selector.
	return p.patchMetadata(ctx, false, func() (map[string]any, error) {
		metadata := map[string]any{}
		if changed := changedKeys(labels, p.Object.GetLabels()); len(changed) > 0 {
			metadata["labels"] = changed
		}
		if changed := changedKeys(annotations, p.Object.GetAnnotations()); len(changed) > 0 {
			metadata["annotations"] = changed
		}
		return metadata, nil
	})
}

// changedKeys returns the part of a merge patch that changes labels or annotations.
func changedKeys(want map[string]*string, have map[string]string) map[string]any {
	changed := map[string]any{}
	for key, value := range want {
		switch old, present := have[key]; {
		case isReserved(key):
		case value == nil && present:
			changed[key] = nil
		case value != nil && (!present || *value != old):
			changed[key] = *value
		}
	}
	return changed
}

// ErrParentChanged means that someone else changed the parent in a way that makes this reconcile's work stale. Return it
// so that the reconcile is retried. It is not worth an Event.
var ErrParentChanged = errors.New("the parent changed during the reconcile")

// patchMetadata writes the metadata that changes returns, if any. It retries after a conflict, so that a parent that others write
// often still makes progress, unless the inventory has changed or the parent was deleted.
func (p *Parent) patchMetadata(ctx context.Context, quiet bool, changes func() (map[string]any, error)) error {
	const attempts = 5
	for range attempts {
		metadata, err := changes()
		if err != nil || len(metadata) == 0 {
			return err
		}
		metadata["resourceVersion"] = p.Object.GetResourceVersion()
		reply := &unstructured.Unstructured{}
		err = p.m.client.Patch(ctx, p.Ref, types.MergePatchType, map[string]any{"metadata": metadata},
			engine.WriteOptions{FieldManager: p.m.name.fieldManager(), Quiet: quiet, Into: reply})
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
		if reply.GetUID() != p.Object.GetUID() || annotation(reply, p.m.name.inventoryKey()) != p.savedRecord ||
			(reply.GetDeletionTimestamp() != nil) != p.Deleting() {
			break
		}
		p.Object, p.modifiedByOthers = reply, true
	}
	return ErrParentChanged
}
