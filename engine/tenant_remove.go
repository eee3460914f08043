package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/watchconfig"
)

// releaseFinalizer keeps a WatchSpec until its handlers have let go of their objects.
const releaseFinalizer = "watchwright.dev/release"

// releasePatience is how long a deleted WatchSpec is kept for a release that keeps failing. Its namespace may be waiting for it.
const releasePatience = time.Minute

func (t *tenant) addFinalizer(ctx context.Context) error {
	if slices.Contains(t.object.Finalizers, releaseFinalizer) || len(t.releasers()) == 0 {
		return nil
	}
	return t.setFinalizers(ctx, append(slices.Clone(t.object.Finalizers), releaseFinalizer))
}

// finalize releases what a deleted spec's handlers have stored, as far as its account still may, and then lets the object go.
func (t *tenant) finalize(ctx context.Context) error {
	if !slices.Contains(t.object.Finalizers, releaseFinalizer) {
		t.stop()
		return nil
	}
	var prune bool
	if x := t.executor.Load(); x != nil {
		x.freeze()
		// A refused edit can withdraw Prune, but cannot ask for it.
		if t.running.prune && t.object.OnRemoval == watchconfig.Prune {
			var err error
			if prune, err = t.deletionCascades(ctx, x); t.triesAgain(ctx, err) {
				return err
			}
		}
	}
	if err := t.release(ctx, t.releasers(), prune); err != nil {
		return err
	}
	if err := t.releaseFormer(ctx); err != nil {
		return err
	}
	if x := t.executor.Load(); x != nil && !t.failingSince.IsZero() {
		// The release was given up, and no handler will be left to remove its finalizers.
		for _, r := range t.running.reach {
			if err := freeParents(ctx, x.conn, r, version{}); err != nil {
				t.log.Warn(`finalizers may be left; "watchwright release" can remove them`, "name", r.handler, "error", err)
			}
		}
	}
	return t.setFinalizers(ctx, slices.DeleteFunc(slices.Clone(t.object.Finalizers), func(f string) bool { return f == releaseFinalizer }))
}

func (t *tenant) release(ctx context.Context, instances []*instance, prune bool) error {
	for _, in := range instances {
		if err := in.handler.(Releaser).Release(ctx, prune); t.triesAgain(ctx, err) {
			return fmt.Errorf("releasing handler %s: %w", in.inputs.entry.Name, err)
		} else if err != nil {
			t.log.Warn(`the handler could not release everything; "watchwright release" can do the rest`, "name", in.inputs.entry.StoredName(), "error", err)
		}
	}
	return nil
}

// releaseFormer builds the handlers of the former versions, but starts none of their watches.
func (t *tenant) releaseFormer(ctx context.Context) error {
	if err := t.findFormer(ctx); err != nil {
		return err
	}
	for _, v := range t.former {
		c, err := t.compile(ctx, []byte(v.document))
		if err == nil {
			for _, in := range c.build.instances {
				in.client.attach(queue.New(queue.Config{}))
				defer in.client.detach()
			}
			err = t.release(ctx, releasers(c.build.instances), false)
		}
		if t.triesAgain(ctx, err) {
			return err
		}
	}
	return nil
}

// triesAgain reports whether a failure of the release is one to keep the object for. Deleting a namespace deletes the account's
// roles too, and nothing will bring them back.
func (t *tenant) triesAgain(ctx context.Context, err error) bool {
	if err == nil {
		return false
	}
	if t.failingSince.IsZero() {
		t.failingSince = time.Now()
	}
	return !onlyForbidden(err) && time.Since(t.failingSince) < releasePatience || t.trusted.leader.Term() == nil || ctx.Err() != nil
}

// onlyForbidden reports whether every one of the errors that err joins is a lack of permission.
func onlyForbidden(err error) bool {
	if joined, ok := errors.AsType[interface {
		error
		Unwrap() []error
	}](err); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(one error) bool { return !onlyForbidden(one) })
	}
	return apierrors.IsForbidden(err)
}

func (t *tenant) setFinalizers(ctx context.Context, finalizers []string) error {
	err := t.patch(ctx, "", types.MergePatchType, newFinalizerPatch(&t.object, finalizers))
	if err == nil {
		t.object.Finalizers = finalizers
	} else if apierrors.IsConflict(err) {
		return nil // The newer version's event brings another try.
	}
	return err
}

// patch writes the tenant's object as the process itself. It is no error that the object is gone.
func (t *tenant) patch(ctx context.Context, subresource string, patchType types.PatchType, patch any) error {
	ref := Ref{Kind: watchSpecKind, Namespace: t.name.Namespace, Name: t.name.Name}
	return IgnoreNotFound(writeAs(ctx, t.trusted.conn, ref, subresource, patchType, patch))
}

// writeAs sends a patch that no handler makes, or a create if patchType is empty.
func writeAs(ctx context.Context, conn *connection.Connection, ref Ref, subresource string, patchType types.PatchType, patch any) error {
	resource, err := conn.Kinds.Resolve(ctx, ref.Kind)
	if err != nil {
		return err
	}
	target := connection.Target{Resource: resource, Namespace: ref.Namespace, Name: ref.Name}
	return conn.WriteJSON(ctx, connection.Request{Target: target, Subresource: subresource, PatchType: patchType}, patch)
}
