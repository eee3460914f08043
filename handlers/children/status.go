package children

import (
	"context"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/restjson"
)

// SetStatus replaces the parent's status and adds observedGeneration. It writes nothing if the status is already the same.
// Use it when the handler is the parent's only controller.
func (p *Parent) SetStatus(ctx context.Context, status map[string]any) error {
	return p.writeStatus(ctx, status, true)
}

// SetSharedStatus replaces a status that another controller writes too. It leaves observedGeneration as given, and returns
// [ErrParentChanged] if the parent has changed since it was read.
func (p *Parent) SetSharedStatus(ctx context.Context, status map[string]any) error {
	return p.writeStatus(ctx, status, false)
}

func (p *Parent) writeStatus(ctx context.Context, given map[string]any, soleWriter bool) error {
	status := map[string]any{}
	maps.Copy(status, given)
	stamp := soleWriter && p.generation > 0
	if stamp {
		status["observedGeneration"] = p.generation
	}
	// The server may prune or default a status. Writing the same status again would only have the same result.
	outcome := func() string { return digest([]any{status, p.Object.Object["status"]}) }
	have, _ := p.Object.Object["status"].(map[string]any)
	if len(status)+len(have) == 0 || digest(status) == digest(have) || p.state.status == outcome() {
		return nil
	}
	if !soleWriter && p.modifiedByOthers {
		return ErrParentChanged
	}

	resource, err := p.m.client.Describe(ctx, p.Ref.Kind.GroupVersion(), p.Ref.Kind.Kind)
	if err != nil {
		return err
	}
	opts := engine.WriteOptions{FieldManager: p.fieldManager()}
	if resource.HasStatus {
		opts.Subresource = "status"
	} else if stamp {
		// Without a status subresource, this write itself increments the generation.
		status["observedGeneration"] = p.generation + 1
	}
	before := p.Object.GetGeneration()
	if err = p.patchStatus(ctx, status, opts); apierrors.IsConflict(err) {
		if p.modifiedByOthers = true; !soleWriter {
			return ErrParentChanged
		}
		err = p.patchStatus(ctx, status, opts)
	}
	if err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	if !resource.HasStatus && p.Object.GetGeneration() > before {
		p.generation++
	}
	if stamp {
		status["observedGeneration"] = p.generation
	}
	p.state.status = outcome()
	return nil
}

// patchStatus writes quietly only if it can require the resourceVersion that this reconcile read. A no-op write returns
// the current resourceVersion, so Quiet could otherwise drop another writer's event.
func (p *Parent) patchStatus(ctx context.Context, status map[string]any, opts engine.WriteOptions) error {
	patch := []restjson.PatchOp{{Op: "test", Path: "/metadata/uid", Value: p.Object.GetUID()}, {Op: "add", Path: "/status", Value: status}}
	if !p.modifiedByOthers {
		patch = append(patch, restjson.PatchOp{Op: "replace", Path: "/metadata/resourceVersion", Value: p.Object.GetResourceVersion()})
	}
	reply := &unstructured.Unstructured{}
	opts.Quiet, opts.Into = !p.modifiedByOthers, reply
	err := p.m.client.Patch(ctx, p.Ref, types.JSONPatchType, patch, opts)
	if err == nil {
		p.Object = reply
	}
	return err
}
