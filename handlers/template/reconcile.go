package template

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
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
	// inputVersions is the hash of the inputs that the last evaluation read.
	inputVersions uint64
	// rollout says how far the last plan takes the rolling updates.
	rollout rollout.Progress
}

// run makes passes until their writes leave nothing to do. They are quiet, so no event would bring it back for that.
func (r *reconciler) run(ctx context.Context) error {
	r.parent.WantFinalizer(false)
	for ownChanges, childChanges := 0, 0; ; {
		if err := r.decide(ctx); err != nil {
			return r.giveUp(ctx, err)
		}
		if r.latest.unknown {
			return nil
		}
		if r.expires() {
			return r.deleteObject(ctx)
		}
		objectChanged, err := r.write(ctx)
		switch {
		case errors.Is(err, children.ErrParentChanged):
			return err
		case objectChanged:
			if ownChanges++; ownChanges > maxOwnChanges {
				r.unsettled.Set(r.parent.Ref.Key(), r.parent.Object.GetUID(), time.Now().Add(unsettledPause))
				return r.giveUp(ctx, limitError{errUnsettled})
			}
		case r.outcome.Changed && !r.rollout.Done() && engine.Superseded(ctx):
			return err // The object may have been paused or changed back, and a rollout must not outrun that.
		case r.outcome.Changed && (r.readsChildren || r.rolls()):
			// Each child may have to be deleted and then created before the next can start.
			if childChanges++; childChanges > 2*max(len(r.nodes), len(r.latest.desired))+1 {
				return r.giveUp(ctx, errors.New("the children keep changing; another controller may be writing the same fields"))
			}
		default:
			return err
		}
	}
}

// giveUp reports in the ready condition that a reconcile cannot go on, and returns the error.
func (r *reconciler) giveUp(ctx context.Context, err error) error {
	// Where when has not been seen to hold, the object may be none of the template's business.
	if r.readyCondition == "" || isRace(err) || ctx.Err() != nil || r.when != nil && !r.hasReadyCondition() {
		return err
	}
	return errors.Join(err, r.writeStatus(ctx, nil, err))
}

// isRace reports whether an error means only that another writer came first.
func isRace(err error) bool {
	return errors.Is(err, children.ErrParentChanged) || apierrors.IsConflict(err)
}

// expires reports whether the object is to be deleted now. It is not the template's own, so that always takes a confirm line.
func (r *reconciler) expires() bool {
	return r.latest.due && !r.parent.AwaitConfirm(r.parent.Ref.String()+", whose deleteAt has passed")
}

func (p *program) rolls() bool {
	return slices.ContainsFunc(p.nodes, func(n *node) bool { return n.child != nil && n.child.policy.Rolling() })
}

// decide sets r.latest.
func (r *reconciler) decide(ctx context.Context) error {
	existing, err := r.parent.Children(ctx, r.childKinds...)
	if err == nil {
		err = r.evaluate(ctx, existing, nil)
	}
	if err != nil {
		return err
	}
	wouldDelete := func(live *unstructured.Unstructured) bool { return r.parent.WouldDelete(live, r.planOptions()) }
	if r.latest.unknown || !r.expires() && !slices.ContainsFunc(r.latest.undesired(existing), wouldDelete) {
		r.suspicions.Delete(r.parent.Ref.Key())
		return nil
	}
	return r.confirm(ctx, existing)
}

// evaluate reads the inputs from the caches if confirmAfter is nil.
func (r *reconciler) evaluate(ctx context.Context, existing []*unstructured.Unstructured, confirmAfter func() time.Time) error {
	r.inputVersions = 0
	key, source := r.parent.Ref.Key(), &watchedSource{reconciler: r, confirmAfter: confirmAfter}
	if slices.ContainsFunc(r.nodes, func(n *node) bool { return n.input != nil }) {
		r.inputs.BeginRead(key)
		defer func() {
			if r.inputWatches.Release(key, source.watches...); r.inputs.EndRead(key) {
				r.client.Enqueue(key)
			}
		}()
	}
	latest, err := (&evaluation{program: r.program, source: source, object: r.parent.Object, existing: existing}).run(ctx)
	if err != nil {
		return err
	}
	if r.latest = latest; r.parent.IsNew() && len(latest.desired) > 0 && len(latest.undecided) > 0 && r.readsChildren {
		r.reserveLaterChildren(ctx, source)
	}
	return nil
}

// reserveLaterChildren announces the children that wait for others, in case those are ready at once.
func (r *reconciler) reserveLaterChildren(ctx context.Context, source source) {
	if slices.Contains(r.childKinds, wellknown.Namespace) {
		return // Looking ahead would read inputs in a Namespace that may prove to be someone else's.
	}
	ahead, err := (&evaluation{program: r.program, source: source, object: r.parent.Object, lookAhead: true, namesSuffice: true}).run(ctx)
	if err != nil {
		return // The evaluation that gets that far will report it.
	}
	for _, c := range ahead.desired {
		if c.after != nil {
			r.parent.Reserve(c.object, c.resource)
		}
	}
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
		missing := slices.DeleteFunc(slices.Clone(r.latest.desired), func(c *desiredChild) bool { return c.live != nil || r.settled(c) })
		r.outcome, err = r.parent.Sync(ctx, plan)
		// If an object that existed is used in place of a child, no event tells what waits for that child.
		r.outcome.Changed = r.outcome.Changed || slices.ContainsFunc(missing, r.settled)
	}
	// The status would be out of date at once if it read children that have just changed.
	err = errors.Join(patchErr, err)
	if !r.writesStatus() || r.latest.excluded || r.outcome.Changed && r.readsChildren || isRace(err) {
		return false, err
	}
	version = r.parent.Object.GetResourceVersion()
	statusErr := r.writeStatus(ctx, r.latest.status, err)
	return r.readsStatus && r.parent.Object.GetResourceVersion() != version, errors.Join(err, statusErr)
}

func (r *reconciler) settled(c *desiredChild) bool {
	return r.parent.Settled(refOf(c.object), c.node.child.policy.Method())
}

// writeStatus adds the ready condition for a pass that has ended with passErr. A nil status stands for the object's present one.
func (r *reconciler) writeStatus(ctx context.Context, status map[string]any, passErr error) error {
	if status == nil {
		status = statusOf(r.parent.Object.Object)
	}
	if r.readyCondition != "" {
		resource, err := r.client.Describe(ctx, r.parent.Ref.Kind.GroupVersion(), r.parent.Ref.Kind.Kind)
		if err != nil {
			return err
		}
		r.setReadyCondition(status, r.parent.Object, resource, passErr, time.Now())
	}
	return withoutSecrets(r.status, r.parent.SetSharedStatus(ctx, status))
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
	err := p.Patch(ctx, r.latest.patch)
	if err != nil && !errors.Is(err, children.ErrParentChanged) {
		return fmt.Errorf("patch: %w", withoutSecrets(r.patch, err))
	}
	return err
}

func (r *reconciler) planOptions() children.PlanOptions {
	return children.PlanOptions{AllowOtherNamespaces: true, Undecided: r.latest.undecided} // reach has checked the namespaces.
}

func (r *reconciler) plan(ctx context.Context) (*children.Plan, error) {
	plan, err := r.planFor(ctx, r.latest.desired)
	if !errors.Is(err, children.ErrInvalid) {
		return plan, err
	}
	return r.planFor(ctx, r.latest.withoutInvalid(func(c *desiredChild) error {
		_, err := r.planFor(ctx, []*desiredChild{c})
		return err
	}))
}

func (r *reconciler) planFor(ctx context.Context, desired []*desiredChild) (plan *children.Plan, err error) {
	plan, r.rollout, err = rollout.Plan(ctx, r.parent, asChildren(desired), r.planOptions())
	return plan, err
}
