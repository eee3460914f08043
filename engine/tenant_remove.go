package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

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
	if x := t.executor.Load(); x != nil {
		x.freeze()
	} else {
		t.log.Warn(`no version of the spec can run, so nothing is released; "watchwright release" takes the name in a child's handler label`)
	}
	// A refused edit can withdraw Prune, but cannot ask for it.
	prune := t.running.prune && t.object.OnRemoval == watchconfig.Prune && t.cascades.Load()
	for _, in := range t.releasers() {
		err := in.handler.(Releaser).Release(ctx, prune)
		if t.failingSince.IsZero() && err != nil {
			t.failingSince = time.Now()
		}
		switch {
		case err == nil:
		case !onlyForbidden(err) && time.Since(t.failingSince) < releasePatience, t.trusted.leader.Term() == nil, ctx.Err() != nil:
			return fmt.Errorf("releasing handler %s: %w", in.inputs.entry.Name, err)
		default:
			// Deleting a namespace deletes the account's roles too, and nothing will bring them back.
			t.log.Warn(`the handler could not release everything; "watchwright release" can do the rest`, "name", in.inputs.entry.StoredName(), "error", err)
		}
	}
	return t.setFinalizers(ctx, slices.DeleteFunc(slices.Clone(t.object.Finalizers), func(f string) bool { return f == releaseFinalizer }))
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
	var patch struct {
		Metadata struct {
			ResourceVersion string   `json:"resourceVersion"`
			Finalizers      []string `json:"finalizers"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Finalizers = t.object.ResourceVersion, finalizers
	err := t.patch(ctx, "", types.MergePatchType, patch)
	if err == nil {
		t.object.Finalizers = finalizers
	} else if apierrors.IsConflict(err) {
		return nil // The newer version's event brings another try.
	}
	return err
}

// patch writes the tenant's object as the process itself. It is no error that the object is gone.
func (t *tenant) patch(ctx context.Context, subresource string, patchType types.PatchType, patch any) error {
	conn := t.trusted.conn
	resource, err := conn.Kinds.Resolve(ctx, watchSpecKind)
	body, encodeErr := json.Marshal(patch)
	if err = errors.Join(err, encodeErr); err == nil {
		_, err = conn.Write(ctx, connection.Request{
			Target:      connection.Target{Resource: resource, Namespace: t.name.Namespace, Name: t.name.Name},
			Subresource: subresource, PatchType: patchType, Body: body, FieldManager: defaultName,
		})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
