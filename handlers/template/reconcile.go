package template

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
	"github.com/watchwright/watchwright/internal/redact"
)

// maxOwnChanges is how often one reconcile may write the object and find that the result has changed because of that.
const maxOwnChanges = 5

// unsettledPause is how long an object is not patched after that. Otherwise another controller's answer to the writes
// would start the next round at once.
const unsettledPause = time.Hour

var errUnsettled = errors.New("the patch or the status changes each time that it is written, because it depends on a field that it sets")

// reconciler holds the state of one reconcile.
type reconciler struct {
	*handler
	parent *children.Parent
	// latest is the result of the last evaluation, and outcome that of the last sync.
	latest  *result
	outcome children.Outcome
	// replacing says that the last plan kept a child until its successor exists.
	replacing bool
}

// run evaluates and writes until the writes leave nothing to do. They are quiet, so no event would bring it back for that.
func (r *reconciler) run(ctx context.Context) error {
	r.parent.WantFinalizer(false)
	for ownChanges, childChanges := 0, 0; ; {
		if err := r.decide(ctx); err != nil {
			return err
		}
		if r.latest.due {
			return r.deleteObject(ctx)
		}
		objectChanged, err := r.write(ctx)
		switch {
		case errors.Is(err, children.ErrParentChanged):
			return err
		case objectChanged:
			if ownChanges++; ownChanges > maxOwnChanges {
				r.unsettled.Set(r.parent.Ref.Key(), r.parent.Object.GetUID(), time.Now().Add(unsettledPause))
				return limitError{errUnsettled}
			}
		case r.outcome.Changed && (r.readsChildren || r.replacing || r.rolls()):
			// Each child may have to be deleted and then created before the next can start.
			if childChanges++; childChanges > 2*max(len(r.nodes), len(r.latest.desired))+1 {
				return errors.New("the children keep changing; another controller may be writing the same fields")
			}
		default:
			return err
		}
	}
}

func (p *program) rolls() bool {
	return slices.ContainsFunc(p.nodes, func(n *node) bool { return n.child != nil && n.child.policy.Rolling() })
}

// decide sets r.latest. A cache may be behind, so a result that deletes anything is worked out again from the server.
func (r *reconciler) decide(ctx context.Context) error {
	existing, err := r.parent.Children(ctx, r.childKinds...)
	if err == nil {
		err = r.evaluate(ctx, existing)
	}
	if err != nil {
		return err
	}
	if !r.latest.due && !slices.ContainsFunc(r.latest.pruned, func(live *unstructured.Unstructured) bool { return live.GetDeletionTimestamp() == nil }) {
		return nil
	}
	current := []*unstructured.Unstructured{r.parent.Object}
	for _, live := range existing {
		if slices.ContainsFunc(r.nodes, func(n *node) bool { return n.child != nil && n.child.awaited && n.made(live) }) {
			current = append(current, live)
		}
	}
	for _, obj := range current {
		live, err := r.client.GetMetadata(ctx, refOf(obj), engine.Live())
		if apierrors.IsNotFound(err) || err == nil && live.ResourceVersion != obj.GetResourceVersion() {
			return children.ErrParentChanged
		} else if err != nil {
			return err
		}
	}
	// The caches now know of the live version, so this does not answer for an older one.
	if selected, err := r.client.Selected(ctx, r.parent.Ref); err != nil {
		return err
	} else if !selected {
		return children.ErrParentChanged
	}
	return r.evaluate(ctx, existing, engine.Live())
}

func (r *reconciler) evaluate(ctx context.Context, existing []*unstructured.Unstructured, options ...engine.ReadOption) error {
	key, source := r.parent.Ref.Key(), &watchedSource{reconciler: r, options: options}
	if slices.ContainsFunc(r.nodes, func(n *node) bool { return n.input != nil }) {
		r.inputs.BeginRead(key)
		defer func() {
			if r.inputWatches.Release(key, source.watches...); r.inputs.EndRead(key) {
				r.client.Enqueue(key)
			}
		}()
	}
	latest, err := (&evaluation{program: r.program, source: source, object: r.parent.Object, existing: existing}).run(ctx)
	if err == nil {
		r.latest = latest
	}
	return err
}

// deleteObject deletes only the version that was found to be due.
func (r *reconciler) deleteObject(ctx context.Context) error {
	p := r.parent
	err := r.client.Delete(ctx, p.Ref, p.Object.GetUID(), engine.DeleteOptions{ResourceVersion: p.Object.GetResourceVersion()})
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return children.ErrParentChanged
	case err != nil:
		return fmt.Errorf("deleteAt: %w", err)
	}
	r.client.Record(ctx, engine.Event{
		About: p.Ref, UID: p.Object.GetUID(), Reason: reasonDeleted, Action: "Delete",
		Message: fmt.Sprintf("Deleted by handler %s: its deleteAt has passed", r.name),
	})
	r.latest = &result{}
	return nil
}

// write carries out r.latest. One failure does not stop the rest. It reports whether it has changed a part of the object that
// the template may read.
func (r *reconciler) write(ctx context.Context) (objectChanged bool, err error) {
	r.outcome = children.Outcome{}
	version := r.parent.Object.GetResourceVersion()
	patchErr := r.patchObject(ctx)
	if errors.Is(patchErr, children.ErrParentChanged) || r.parent.Object.GetResourceVersion() != version {
		return patchErr == nil, patchErr
	}
	plan, err := r.plan(ctx)
	if err == nil {
		r.outcome, err = r.parent.Sync(ctx, plan)
	}
	// The status would be out of date at once if it read children that have just changed.
	if r.latest.status == nil || r.outcome.Changed && r.readsChildren || errors.Is(err, children.ErrParentChanged) {
		return false, errors.Join(patchErr, err)
	}
	version = r.parent.Object.GetResourceVersion()
	statusErr := withoutSecrets(r.status, r.parent.SetSharedStatus(ctx, r.latest.status))
	return r.readsStatus && r.parent.Object.GetResourceVersion() != version, errors.Join(patchErr, err, statusErr)
}

func withoutSecrets(v *value, err error) error {
	if err != nil && holdsSecret(v) {
		return redact.Rejection("the "+v.at.String(), err)
	}
	return err
}

func (r *reconciler) patchObject(ctx context.Context) error {
	if r.latest.patch == nil {
		return nil
	}
	p := r.parent
	if until, _ := r.unsettled.Get(p.Ref.Key(), p.Object.GetUID()); time.Now().Before(until) {
		return limitError{errUnsettled}
	}
	patch := &unstructured.Unstructured{Object: maps.Clone(r.latest.patch)}
	patch.SetUID(p.Object.GetUID())
	patch.SetResourceVersion(p.Object.GetResourceVersion())
	reply := &unstructured.Unstructured{}
	err := r.client.Patch(ctx, p.Ref, types.MergePatchType, patch.Object, engine.WriteOptions{FieldManager: "watchwright/" + r.name, Quiet: true, Into: reply})
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return children.ErrParentChanged
	case err != nil:
		return fmt.Errorf("patch: %w", withoutSecrets(r.patch, err))
	}
	p.Object = reply
	return nil
}

// plan leaves out each child of the template that makes an invalid object, and spares what that has made before.
func (r *reconciler) plan(ctx context.Context) (*children.Plan, error) {
	desired, spared := r.latest.desired, r.latest.spared
	plan, err := r.planFor(ctx, desired)
	if errors.Is(err, children.ErrInvalid) {
		for _, c := range r.latest.desired {
			if _, err := r.planFor(ctx, []*desiredChild{c}); errors.Is(err, children.ErrInvalid) && slices.Contains(desired, c) {
				r.latest.waits = append(r.latest.waits, wait{c.node.at(), problemf(c.node.at(), failed, "%v", err)})
				desired = slices.DeleteFunc(slices.Clone(desired), func(other *desiredChild) bool { return other.node == c.node })
				spared = append(spared, r.latest.existingOf(c.node)...)
			}
		}
		plan, err = r.planFor(ctx, desired)
	}
	if err != nil {
		return nil, err
	}
	// A child whose name has changed stays until its successor exists, since the server may refuse that.
	r.replacing = false
	for _, c := range desired {
		if c.live == nil && c.node.child.forEach == nil {
			old := r.latest.existingOf(c.node)
			spared, r.replacing = append(spared, old...), r.replacing || len(old) > 0
		}
	}
	for _, live := range spared {
		plan.Spare(live)
	}
	return plan, nil
}

// existingOf returns the existing children that a child of the template has made or desires.
func (r *result) existingOf(n *node) []*unstructured.Unstructured {
	found := slices.DeleteFunc(slices.Clone(r.pruned), func(live *unstructured.Unstructured) bool { return !n.made(live) })
	for _, c := range r.desired {
		if c.node == n && c.live != nil {
			found = append(found, c.live)
		}
	}
	return found
}

func (r *reconciler) planFor(ctx context.Context, desired []*desiredChild) (*children.Plan, error) {
	set := make([]rollout.Child, len(desired))
	for i, c := range desired {
		set[i] = rollout.Child{Object: c.object, Live: c.live, Policy: c.node.child.policy, Sensitive: c.sensitive(), Unready: c.unready}
	}
	plan, _, err := rollout.Plan(ctx, r.parent, set, children.PlanOptions{AllowOtherNamespaces: true}) // reach has checked them.
	return plan, err
}

// report turns the end of a reconcile into an Event, a note for explain, and what the queue does next.
func (r *reconciler) report(ctx context.Context, err error) (engine.Result, error) {
	if r.latest == nil {
		r.latest = &result{}
	}
	key, waits := r.parent.Ref.Key(), r.latest.waits
	note, reason := describe(waits, notReady), reasonSyncFailed
	retry := slices.ContainsFunc(waits, func(w wait) bool { return w.severity == unserved })
	if errors.As(err, &limitError{}) {
		reason = reasonTemplateFailed
	} else if err != nil {
		retry = true
	}
	if err != nil {
		note = joinNotes(err.Error(), note)
	}
	next := r.outcome.Result()
	if at := r.latest.deleteAt; at != nil && err == nil {
		if left := max(time.Until(*at), time.Millisecond); next.RequeueAfter == 0 || left < next.RequeueAfter {
			next.RequeueAfter = left
		}
	}

	// The same message again would be a request at every change of the object, and tell nobody anything.
	isNew := note != r.Explain(key)
	if note == "" {
		r.notes.Delete(key)
	} else {
		r.notes.Store(key, note)
	}
	if err != nil && isNew {
		r.parent.Warn(ctx, reason, err)
	}
	if warning := describe(waits, missing); warning != "" {
		if err = errors.Join(err, errors.New(warning)); isNew {
			r.parent.Warn(ctx, reasonTemplateFailed, errors.New(warning))
		}
	}
	if retry {
		return engine.Result{}, err
	}
	return next, engine.Terminal(err)
}

func joinNotes(first, second string) string {
	if second == "" {
		return first
	}
	return first + "; " + second
}
