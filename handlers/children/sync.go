package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/redact"
)

// establishTimeout is how long a reconcile waits for the server to serve the kinds that the set's own CRDs define.
const establishTimeout = 20 * time.Second

// maxParallelCreates bounds the requests of one reconcile.
const maxParallelCreates = 8

var errHoldsData = errors.New(`it holds data, so it is not recreated unless its entry in the spec has "prune: Delete"`)

// Sync creates, updates and deletes children until they match the plan. One child's failure does not stop the others, and
// the error names the first few that failed. [Fate] lists what can become of a child that is not in the plan.
func (p *Parent) Sync(ctx context.Context, plan *Plan) (Outcome, error) {
	s := newSyncer(p, plan)
	p.state.children = slices.Grow(p.state.children, max(plan.Len()-len(p.state.children), 0)) // Appending would leave room to spare.
	if slices.ContainsFunc(plan.children, func(c *child) bool { return c.sensitive }) {
		ctx = redact.Sensitive(ctx)
	}
	for _, kind := range plan.unserved {
		s.errs = append(s.errs, fmt.Errorf("%s %s: %w", kind.GroupVersion(), kind.Kind, engine.ErrKindNotServed))
		s.progress.unfinished.Insert("")
	}
	for _, c := range plan.children {
		if e, recorded := p.owner.inventory[c.id]; recorded {
			e.wantedUnder, e.once, e.role = c.wantedUnder, c.once, c.role
			p.owner.inventory[c.id] = e
		}
	}
	var err error
	for stage := 0; err == nil && stage < stages; stage++ {
		err = s.applyStage(ctx, stage)
	}
	if err == nil {
		for _, c := range plan.children {
			_, verified := p.owner.verified.get(c.id)
			s.progress.add(roleOf(c.body), c.id, !c.waiting && (verified || p.owner.settled(c.id, c.strategy)))
		}
		p.state.synced, p.state.reclaiming = true, p.state.reclaiming && len(s.errs) > 0
		err = s.prune(ctx)
		p.owner.missing = s.progress.nextMissingBefore()
	}
	if err != nil {
		s.reportDeleted(ctx)
		return s.Outcome, err
	}
	return s.finish(ctx)
}

// syncer holds the state of one call to Sync or Remove.
type syncer struct {
	*Parent
	Outcome
	plan              *Plan
	progress          *progress
	errs              []error
	failed            map[id]bool
	establishDeadline time.Time
	// first is set if the parent has had no children so far.
	first bool
	// deleted, held and retained name the children that were deleted, or have those fates.
	deleted, held, retained []string
}

func newSyncer(p *Parent, plan *Plan) *syncer {
	return &syncer{
		Parent: p, plan: plan, progress: newProgress(plan.options.Undecided, p.owner.missing), failed: map[id]bool{},
		first: p.IsNew(),
	}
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
			s.waitFor(c)
			continue
		}
		absent, err := s.syncChild(ctx, c)
		s.recordResult(c, err)
		if absent {
			missing = append(missing, c)
		}
	}
	if len(missing) == 0 {
		return ctx.Err()
	}
	for _, c := range missing {
		s.owner.forget(c.id)
		c.uid = pending
		s.owner.inventory[c.id] = c.entry
	}
	if slices.ContainsFunc(missing, func(c *child) bool { return !s.reserved.covers(c.id) }) {
		if err := s.Save(ctx); err != nil {
			return err
		}
	}
	s.createAll(ctx, missing)
	return ctx.Err()
}

// createAll keeps the order between kinds, since a Pod needs its ServiceAccount. Neighbours of one kind are created side by side.
func (s *syncer) createAll(ctx context.Context, missing []*child) {
	for len(missing) > 0 {
		batch := missing[:min(len(missing), maxParallelCreates)]
		if end := slices.IndexFunc(batch, func(c *child) bool { return c.GroupKind != batch[0].GroupKind }); end > 0 {
			batch = batch[:end]
		}
		replies, errs := make([]*unstructured.Unstructured, len(batch)), make([]error, len(batch))
		var creates sync.WaitGroup
		for i, c := range batch {
			if errs[i] = s.watch(c.entry); errs[i] == nil {
				creates.Go(func() { replies[i], errs[i] = s.api.create(ctx, c) })
			}
		}
		creates.Wait()
		for i, c := range batch {
			s.recordResult(c, s.finishCreate(ctx, c, replies[i], errs[i]))
		}
		missing = missing[len(batch):]
	}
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
	if s.awaitWatch(ctx, c.entry); s.unchanged(ctx, c) {
		return false, nil
	}
	live, err := s.read(ctx, c.entry, s.missOptions(c)...)
	if apierrors.IsNotFound(err) {
		return !s.owner.createdOnce(c.id, c.strategy), nil
	}
	if err != nil {
		return false, err
	}
	// The cache may be behind. That makes a write conflict, but would make a child be forgotten, or the wrong object be adopted.
	if s.owner.owns(c.id, live) || c.adopt == nil && s.owner.adoptable(live) {
		if absent, err = s.syncExisting(ctx, c, live); !apierrors.IsConflict(err) {
			return absent, err
		}
	}
	return s.syncLive(ctx, c)
}

// missOptions saves a request for each child of a new parent, by taking a name to be free if the cache lacks it.
func (s *syncer) missOptions(c *child) []engine.ReadOption {
	if (s.first || s.reserved.covers(c.id)) && s.owner.mayPresumeFree(c.id, c.body) {
		return []engine.ReadOption{engine.TrustMiss()}
	}
	return nil
}

// syncLive is syncChild without the cache.
func (s *syncer) syncLive(ctx context.Context, c *child) (absent bool, err error) {
	live, err := s.api.get(ctx, c.entry, engine.Live())
	if apierrors.IsNotFound(err) {
		return !s.owner.createdOnce(c.id, c.strategy), nil
	} else if err != nil {
		return false, err
	}
	switch ours, err := s.owner.mayWrite(c, live); {
	case err != nil:
		return false, err
	case !ours && s.owner.createdOnce(c.id, c.strategy):
		return false, nil // Whoever deleted the child may use its name.
	case !ours:
		return false, s.handleTakenName(c, live)
	case !s.owner.owns(c.id, live) && !s.owner.controls(live):
		// Nothing on the object ties it to the parent yet, so the inventory must do that before the object is changed.
		c.uid = live.GetUID()
		s.owner.inventory[c.id] = c.entry
		if err := s.Save(ctx); err != nil {
			return false, err
		}
		s.m.client.Record(ctx, engine.Event{About: s.Ref, UID: s.owner.uid, Reason: "ChildAdopted", Action: "Sync", Message: "Adopted " + c.String()})
	}
	return s.syncExisting(ctx, c, live)
}

func (s *syncer) syncExisting(ctx context.Context, c *child, live *unstructured.Unstructured) (absent bool, err error) {
	s.owner.recallDeviation(c, live)
	if err := s.recordOwned(c.entry, live); err != nil {
		return false, err
	}
	if live.GetDeletionTimestamp() != nil {
		s.waitFor(c)
		return false, nil
	}
	if orphan, err := s.orphaned(ctx, c.id, live); orphan || err != nil {
		return false, err
	}
	_, shown := s.shown[c.GroupKind]
	unseen := shown && s.observed[c.id] == nil
	claiming := !unseen && s.owner.needsClaim(live)
	if !unseen && !claiming {
		if claiming, err = s.sharedWithPredecessor(ctx, c); err != nil {
			return false, err
		}
	}
	if claiming {
		if live, err = s.api.claim(ctx, c, live, ""); err != nil {
			return false, err
		}
	}
	if unseen || claiming && shown {
		// The handler decided without knowing this child as it is now. It may have generated a new password, or not have
		// known that a rolling update must include the child. Let it decide again.
		s.Changed = true
		s.progress.unfinished.Insert(roleOf(c.body))
		s.m.client.Enqueue(s.Ref.Key())
		return false, nil
	}
	outdated := s.owner.outdated(c, live)
	s.noteBehind(c, outdated && c.hold)
	if outdated && !c.hold {
		if replaced, gone, err := s.replace(ctx, c, live); replaced || err != nil {
			return gone, err
		}
		if live, err = s.update(ctx, c, live); err != nil {
			return false, err
		}
	}
	if live, err = s.api.restoreMarks(ctx, c, live); err != nil {
		return false, err
	}
	s.recordSynced(c, live, outdated && c.hold)
	if c.following != nil && !c.hold && c.next(live) && !engine.Superseded(ctx) {
		c.following.hold = false
	}
	return false, nil
}

// replace deletes an outdated child if its strategy asks for that, and reports whether it has gone already.
func (s *syncer) replace(ctx context.Context, c *child, live *unstructured.Unstructured) (replaced, gone bool, err error) {
	if c.strategy != Recreate {
		return false, false, nil
	}
	if must, err := s.api.mustReplace(ctx, c, live); !must {
		return false, false, err
	}
	if s.m.rules.protectsData(c.entry, live) {
		return false, false, errHoldsData
	}
	if gone, err = s.delete(ctx, c.entry, live, "it differs from the desired object, and its update strategy is Recreate"); !gone {
		s.progress.unfinished.Insert(roleOf(c.body))
	}
	return true, gone, err
}

func (s *syncer) update(ctx context.Context, c *child, live *unstructured.Unstructured) (_ *unstructured.Unstructured, err error) {
	// A child that need not be replaced lacks at most the digest.
	if c.strategy != Recreate || annotation(live, desiredAnnotation) != c.desired {
		if live, err = s.api.update(ctx, c, live, false); err != nil {
			return nil, err
		}
		s.Changed = true
	}
	c.deviation = deviation(c.body, live)
	return live, nil
}

// unchanged reports whether an earlier sync has dealt with the child as it is, so that a reconcile compares only those that have changed.
func (s *syncer) unchanged(ctx context.Context, c *child) bool {
	known, _ := s.owner.verified.get(c.id)
	if known.wish != c.wish || len(c.handover) > 0 {
		return false
	}
	if live := s.observed[c.id]; live != nil {
		if !known.describes(live) {
			return false
		}
	} else if meta, err := s.m.client.GetMetadata(ctx, c.ref(), engine.TrustMiss()); err != nil || !known.describes(meta) {
		return false
	}
	s.owner.inventory[c.id] = known.entry
	s.noteBehind(c, known.behind)
	return true
}

// noteBehind keeps a held child's role unfinished while it is outdated, since it may still use a child that is leaving.
func (s *syncer) noteBehind(c *child, behind bool) {
	if behind && roleOf(c.body) != "" {
		s.progress.unfinished.Insert(roleOf(c.body))
	}
}

// orphaned reports whether the child lost its owner reference because the parent was deleted with --cascade=orphan.
// It must then be neither pruned nor given the reference again. The parent is read live, since the cache may not show its
// deletion yet.
func (s *syncer) orphaned(ctx context.Context, child id, live metav1.Object) (bool, error) {
	if !s.owner.lostOwnerRef(child, live) {
		return false, nil
	}
	parent, err := s.m.client.GetMetadata(ctx, s.Ref, engine.Live())
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	return err == nil && (parent.DeletionTimestamp != nil || parent.UID != s.Object.GetUID()), err
}

// handleTakenName deals with a desired name that belongs to an object that is not this parent's child.
func (s *syncer) handleTakenName(c *child, live metav1.Object) error {
	s.owner.forget(c.id)
	if !c.canShare(live) {
		why, waitsForPerson := s.owner.whyTaken(live)
		if !waitsForPerson {
			return errors.New(why)
		}
		// Watch its kind, to hear when someone gives it to this handler.
		s.blocked = append(s.blocked, c.entry)
		return errors.Join(errors.New(why), s.watch(c.entry))
	}
	c.uid = shared
	s.owner.inventory[c.id] = c.entry
	if live.GetDeletionTimestamp() != nil {
		s.waitFor(c)
	}
	return nil
}

func (s *syncer) finishCreate(ctx context.Context, c *child, live *unstructured.Unstructured, err error) error {
	if apierrors.IsAlreadyExists(err) && s.missOptions(c) != nil {
		s.owner.forget(c.id)
		if absent, syncErr := s.syncLive(ctx, c); !absent {
			return syncErr
		}
	}
	if err != nil {
		// The entry stays pending, because the server may have created the child despite the error.
		return err
	}
	c.deviation, s.Changed = deviation(c.body, live), true
	if s.recordSynced(c, live, false); len(c.handover) == 0 {
		return nil
	}
	if live, err = s.api.restoreMarks(ctx, c, live); apierrors.IsConflict(err) {
		return nil // The other writer's event brings another reconcile.
	} else if err == nil {
		s.recordSynced(c, live, false)
	}
	return err
}

// recordSynced records that nothing is left to do to this version of a child.
func (s *syncer) recordSynced(c *child, live metav1.Object, behind bool) {
	c.uid = live.GetUID()
	s.owner.inventory[c.id] = c.entry
	known := verifiedChild{entry: c.entry, resourceVersion: live.GetResourceVersion(), wish: c.wish, behind: behind}
	if c.hold {
		before, _ := s.owner.verified.get(c.id)
		known.mismatch = before.mismatch
	}
	s.owner.verified.set(known)
}

// waitFor notes a desired child that cannot be made yet.
func (s *syncer) waitFor(c *child) {
	s.Waiting, c.waiting = append(s.Waiting, c.String()), true
	s.progress.unfinished.Insert(roleOf(c.body))
}

// recordResult notes the end of the work on a desired child.
func (s *syncer) recordResult(c *child, err error) {
	if err != nil {
		s.recordError(c.id, c.redact(err))
		s.progress.unfinished.Insert(roleOf(c.body))
	}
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
	s.heldChildren, s.retainedChildren, s.pruned = s.held, s.retained, true
	if !s.Changed || !s.reserved.open(s.owner.inventory) {
		s.reserved = reservations{}
		if err := s.Save(ctx); err != nil {
			return s.Outcome, err
		}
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
