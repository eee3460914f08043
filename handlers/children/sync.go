package children

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// establishTimeout is how long a reconcile waits for the server to serve the kinds that the set's own CRDs define.
const establishTimeout = 20 * time.Second

// Sync creates, updates and deletes children until they match the plan. One child's failure does not stop the others, and
// the error names the first few that failed.
func (p *Parent) Sync(ctx context.Context, plan *Plan) (Outcome, error) {
	s := &syncer{Parent: p, plan: plan, failed: map[id]bool{}, first: !p.state.synced && p.savedInventory == ""}
	for _, kind := range plan.unserved {
		s.errs = append(s.errs, fmt.Errorf("%s %s: %w", kind.GroupVersion(), kind.Kind, engine.ErrKindNotServed))
	}
	for stage := range stages {
		if err := s.applyStage(ctx, stage); err != nil {
			s.reportDeleted(ctx)
			return s.Outcome, err
		}
	}
	p.state.synced = true
	if !plan.options.PruneAfterSuccess || len(s.errs)+len(s.Waiting) == 0 {
		s.removeAll(ctx, s.unwanted)
	}
	return s.finish(ctx)
}

// syncer holds the state of one call to Sync or Remove.
type syncer struct {
	*Parent
	Outcome
	plan              *Plan
	errs              []error
	failed            map[id]bool
	establishDeadline time.Time
	// first is set if the parent has had no children so far.
	first bool
	// deleted names the children that were deleted.
	deleted []string
}

func (s *syncer) unwanted(e entry) bool {
	_, wanted := s.plan.entries[e.id]
	for _, kind := range s.plan.unserved {
		wanted = wanted || kind.GroupKind() == e.GroupKind
	}
	return !wanted && !s.plan.spared[e.id]
}

// applyStage returns an error only if the reconcile cannot continue. A single child's error goes to recordError.
func (s *syncer) applyStage(ctx context.Context, stage int) error {
	s.establishDeadline = time.Now().Add(establishTimeout)
	var missing []*child
	for _, c := range s.plan.children {
		if s.plan.entries.stage(c.entry) != stage {
			continue
		}
		if stage == stageCustom && !s.established(ctx, c) {
			s.Waiting = append(s.Waiting, c.String())
			continue
		}
		absent, err := s.syncChild(ctx, c)
		s.recordError(c.id, c.redact(err))
		if absent {
			missing = append(missing, c)
		}
	}
	if len(missing) == 0 {
		return ctx.Err()
	}
	for _, c := range missing {
		s.forgetChild(c.id)
		c.uid = pending
		s.inventory[c.id] = c.entry
	}
	if err := s.Save(ctx); err != nil {
		return err
	}
	for _, c := range missing {
		s.recordError(c.id, c.redact(s.createChild(ctx, c)))
	}
	return ctx.Err()
}

// established waits until the child's kind is served.
func (s *syncer) established(ctx context.Context, c *child) bool {
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		_, err := s.m.client.Describe(ctx, c.ref().Kind.GroupVersion(), c.Kind)
		if errors.Is(err, engine.ErrKindNotServed) && !s.failed[c.definition()] && time.Now().Before(s.establishDeadline) {
			return false, nil
		}
		return true, err
	})
	return err == nil
}

// syncChild updates an existing child if it needs to, or reports that the child is absent.
func (s *syncer) syncChild(ctx context.Context, c *child) (absent bool, err error) {
	if s.unchanged(ctx, c) {
		return false, nil
	}
	live, err := s.read(ctx, c.entry, s.missOptions(c)...)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	// The cache may be behind. That makes a write conflict, but would make a child be forgotten.
	if s.owns(c.id, live) || s.adoptable(live) {
		if absent, err = s.syncExisting(ctx, c, live); !apierrors.IsConflict(err) {
			return absent, err
		}
	}
	return s.syncLive(ctx, c)
}

// missOptions saves a request for each child of a new parent, by taking a name to be free if the cache lacks it. If it is
// not, the create fails, but the inventory has called another's object pending for a moment. That is harmless only where
// whoever could forge the marks could just as well set an owner reference.
func (s *syncer) missOptions(c *child) []engine.ReadOption {
	if s.first && s.canHaveOwnerRef(c.id) && !kept(c.body) {
		return []engine.ReadOption{engine.TrustMiss()}
	}
	return nil
}

// syncLive is syncChild without the cache.
func (s *syncer) syncLive(ctx context.Context, c *child) (absent bool, err error) {
	live, err := s.get(ctx, c.entry, engine.Live())
	switch {
	case apierrors.IsNotFound(err):
		return true, nil
	case err != nil:
		return false, err
	case !s.owns(c.id, live) && !s.adoptable(live):
		return false, s.handleTakenName(c, live)
	}
	return s.syncExisting(ctx, c, live)
}

func (s *syncer) syncExisting(ctx context.Context, c *child, live *unstructured.Unstructured) (absent bool, err error) {
	if old := s.inventory[c.id]; old.uid == live.GetUID() {
		c.deviation = old.deviation
	}
	if err := s.recordOwned(c.entry, live); err != nil {
		return false, err
	}
	if live.GetDeletionTimestamp() != nil {
		s.Waiting = append(s.Waiting, c.String())
		return false, nil
	}
	if orphan, err := s.orphaned(ctx, c, live); orphan || err != nil {
		return false, err
	}
	_, shown := s.shown[c.GroupKind]
	unseen := shown && s.observed[c.id] == nil
	claiming := !unseen && s.needsClaim(live)
	if claiming {
		if live, err = s.claim(ctx, c, live, ""); err != nil {
			return false, err
		}
	}
	if unseen || claiming && shown {
		// The handler decided without knowing this child as it is now. It may have generated a new password, or not have
		// known that a rolling update must include the child. Let it decide again.
		s.Changed = true
		s.m.client.Enqueue(s.Ref.Key())
		return false, nil
	}
	if !c.hold && s.outdated(c, live) {
		if c.strategy == Recreate {
			if replace, err := s.mustReplace(ctx, c, live); err != nil {
				return false, err
			} else if replace {
				return s.delete(ctx, c.entry, live, "it differs from the desired object, and its update strategy is Recreate")
			}
		}
		// A child that need not be replaced lacks at most the digest.
		if c.strategy != Recreate || live.GetAnnotations()[desiredAnnotation] != c.desired {
			if live, err = s.update(ctx, c, live, false); err != nil {
				return false, err
			}
			s.Changed = true
		}
		c.deviation = deviation(c.body, live)
	}
	if live, err = s.restoreMarks(ctx, c, live); err != nil {
		return false, err
	}
	s.recordUpToDate(c, live)
	return false, nil
}

// unchanged checks the cached metadata, so that a reconcile reads only the children that have changed.
func (s *syncer) unchanged(ctx context.Context, c *child) bool {
	known, _ := s.state.children.get(c.id)
	if known.desired != c.desired || s.observed[c.id] != nil {
		return false
	}
	meta, err := s.m.client.GetMetadata(ctx, c.ref(), engine.TrustMiss())
	if err != nil || meta.UID != known.uid || meta.ResourceVersion != known.resourceVersion {
		return false
	}
	s.inventory[c.id] = known.entry
	return true
}

// orphaned reports whether the child lost its owner reference because the parent was deleted with --cascade=orphan.
// Restoring the reference would get the child deleted. The parent is read live, since the cache may not show its deletion
// yet.
func (s *syncer) orphaned(ctx context.Context, c *child, live metav1.Object) (bool, error) {
	if !s.canHaveOwnerRef(c.id) || kept(live) || metav1.IsControlledBy(live, s.Object) {
		return false, nil
	}
	parent, err := s.m.client.GetMetadata(ctx, s.Ref, engine.Live())
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	return err == nil && (parent.DeletionTimestamp != nil || parent.UID != s.Object.GetUID()), err
}

const nameTaken = "it exists and was not made for this parent, so it is left alone"

// canShare reports whether an object that is not this parent's child may be used as it is in the child's place.
func (c *child) canShare(live metav1.Object) bool {
	return wellknown.IsNamespaceOrCRD(c.GroupKind) || kept(live) && kept(c.body)
}

// handleTakenName deals with a desired name that belongs to an object that is not this parent's child.
func (s *syncer) handleTakenName(c *child, live metav1.Object) error {
	s.forgetChild(c.id)
	if !c.canShare(live) {
		annotations := live.GetAnnotations()
		if live.GetLabels()[handlerLabel] != s.m.setup.Name || annotations[parentAnnotation] != s.name() ||
			annotations[parentUIDAnnotation] == string(s.Object.GetUID()) {
			return errors.New(nameTaken)
		}
		// Watch it, to hear when someone gives it an owner reference.
		s.blocked = append(s.blocked, c.entry)
		return errors.Join(errors.New(nameTaken+`. It names a parent with another UID: after a restore, run "watchwright adopt"`), s.watch(c.entry))
	}
	c.uid = shared
	s.inventory[c.id] = c.entry
	if live.GetDeletionTimestamp() != nil {
		s.Waiting = append(s.Waiting, c.String())
	}
	return nil
}

func (s *syncer) createChild(ctx context.Context, c *child) error {
	if err := s.watch(c.entry); err != nil {
		return err
	}
	live, err := s.create(ctx, c)
	if apierrors.IsAlreadyExists(err) && s.missOptions(c) != nil {
		s.forgetChild(c.id)
		if absent, syncErr := s.syncLive(ctx, c); !absent {
			return syncErr
		}
	}
	if err != nil {
		// The entry stays pending, because the server may have created the child despite the error.
		return err
	}
	c.deviation, s.Changed = deviation(c.body, live), true
	s.recordUpToDate(c, live)
	return nil
}

// recordUpToDate records that this version of a child is as desired.
func (s *syncer) recordUpToDate(c *child, live metav1.Object) {
	c.uid = live.GetUID()
	s.inventory[c.id] = c.entry
	known := verifiedChild{entry: c.entry, resourceVersion: live.GetResourceVersion(), desired: c.desired}
	if c.hold {
		before, _ := s.state.children.get(c.id)
		known.desired, known.mismatch = "", before.mismatch
	}
	s.state.children.set(known)
}

func (s *syncer) recordError(child id, err error) {
	if err == nil {
		return
	}
	s.failed[child] = true
	s.errs = append(s.errs, fmt.Errorf("%s: %w", child, err))
}

func (s *syncer) finish(ctx context.Context) (Outcome, error) {
	s.reportDeleted(ctx)
	if err := s.Save(ctx); err != nil {
		return s.Outcome, err
	}
	const shown = 5
	if more := len(s.errs) - shown; more > 0 {
		s.errs = append(s.errs[:shown], fmt.Errorf("and %d more", more))
	}
	return s.Outcome, errors.Join(s.errs...)
}

// Outcome describes what [Parent.Sync] or [Parent.Remove] did.
type Outcome struct {
	// Changed is set if a child was created, updated or removed. The handler's own writes may not trigger another
	// reconcile, so requeue if the status depends on the children.
	Changed bool
	// Waiting names the children that are terminating, or whose kind is not served yet.
	Waiting []string
}

// Result requeues the parent while children are being waited for, in case no watch reports on them.
func (o Outcome) Result() engine.Result {
	if len(o.Waiting) == 0 {
		return engine.Result{}
	}
	return engine.Result{RequeueAfter: 10 * time.Second}
}
