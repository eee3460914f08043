package kfdef

import (
	"context"
	"fmt"
	"slices"

	"github.com/watchwright/watchwright/engine"
)

const kfctlFinalizer = "kfdef-finalizer.kfdef.apps.kubeflow.org"

// removeKfctlFinalizer unblocks the deletion of a KfDef that the Kubeflow operator used to manage. Our own
// finalizer, if the KfDef has it, still holds the KfDef until our children are gone.
func (h *handler) removeKfctlFinalizer(ctx context.Context, ref engine.Ref) error {
	// An error from this read is left to the reconcile that follows, which reads the same object.
	kfdef, _ := h.client.GetMetadata(ctx, ref, engine.TrustMiss())
	if kfdef == nil || kfdef.DeletionTimestamp == nil || !slices.Contains(kfdef.Finalizers, kfctlFinalizer) {
		return nil
	}
	if selected, err := h.client.Selected(ctx, ref); err != nil || !selected {
		return err
	}
	event := engine.Event{About: ref, UID: kfdef.UID, Warning: true, Action: "Delete"}
	if !h.config.allows(ref.Namespace) {
		// The operator may still be serving this namespace.
		event.Reason = reasonNotAllowed
		event.Message = fmt.Sprintf("Finalizer %s is left in place, because namespace %q is not in the handler's allowedNamespaces", kfctlFinalizer, ref.Namespace)
		h.client.Record(ctx, event)
		return nil
	}
	if err := h.client.RemoveFinalizer(ctx, ref.Kind, kfdef, kfctlFinalizer); err != nil {
		return fmt.Errorf("removing finalizer %s: %w", kfctlFinalizer, err)
	}
	event.Reason = "KfctlFinalizerRemoved"
	event.Message = fmt.Sprintf("Removed finalizer %s. Objects that kfctl installed are not deleted", kfctlFinalizer)
	h.client.Record(ctx, event)
	return nil
}
