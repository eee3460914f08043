package children

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// establishTimeout is how long a reconcile waits for the server to serve the kinds that the set's own CRDs define.
const establishTimeout = 20 * time.Second

// Sync creates, updates and deletes children until they match the plan. One child's failure does not stop the others, and
// the error names the first few that failed.
func (p *Parent) Sync(ctx context.Context, plan *Plan) (Outcome, error) {
	s := &syncer{Parent: p, plan: plan, failed: map[id]bool{}}
	for _, kind := range plan.unserved {
		s.errs = append(s.errs, fmt.Errorf("%s %s: %w", kind.GroupVersion(), kind.Kind, engine.ErrKindNotServed))
	}
	for stage := range stages {
		if err := s.applyStage(ctx, stage); err != nil {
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
}

func (s *syncer) unwanted(e entry) bool {
	_, wanted := s.plan.entries[e.id]
	for _, kind := range s.plan.unserved {
		wanted = wanted || kind.GroupKind() == e.GroupKind
	}
	return !wanted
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
		s.recordError(c.id, err)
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
		s.recordError(c.id, s.create(ctx, c))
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
	live, err := s.read(ctx, c.entry)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if !s.owns(c.id, live) && !s.adoptable(live) {
		return false, s.handleTakenName(c, live)
	}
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
	if !c.hold && s.outdated(c, live) {
		if c.strategy == Recreate {
			if differs, err := s.wouldChange(ctx, c, live); err != nil {
				return false, err
			} else if differs {
				return s.delete(ctx, c.entry, live)
			}
		}
		if live, err = s.apply(ctx, c, live, engine.WriteOptions{}); err != nil {
			return false, err
		}
		c.deviation, s.Changed = deviation(c.body, live), true
	}
	if live, err = s.restoreMarks(ctx, c, live); err != nil {
		return false, err
	}
	s.recordUpToDate(c, live)
	return false, nil
}

// unchanged checks the cached metadata, so that a reconcile reads only the children that have changed.
func (s *syncer) unchanged(ctx context.Context, c *child) bool {
	known := s.state.children[c.id]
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

func (s *syncer) outdated(c *child, live *unstructured.Unstructured) bool {
	if c.strategy == OnDelete || c.strategy == Recreate && kept(live) {
		return false
	}
	if live.GetAnnotations()[desiredAnnotation] != c.desired {
		return !same(c.body, s.appliedFields(live))
	}
	now := deviation(c.body, live)
	return now != "" && now != c.deviation
}

// wouldChange applies the child as a dry run. Only the server knows its defaults, and a wrong guess would delete a running
// Pod.
func (s *syncer) wouldChange(ctx context.Context, c *child, live *unstructured.Unstructured) (bool, error) {
	after, err := s.apply(ctx, c, live, engine.WriteOptions{DryRun: true})
	if apierrors.IsInvalid(err) {
		// Either a field is immutable, or the desired object is invalid and could not replace the child.
		err = s.dryRunCreate(ctx, c)
		return err == nil, err
	}
	return err == nil && !same(s.appliedFields(after), s.appliedFields(live)), err
}

// dryRunCreate checks that the child could be created. The server validates and admits an object before it checks whether
// the name is taken, so AlreadyExists means success.
func (s *syncer) dryRunCreate(ctx context.Context, c *child) error {
	err := s.writer.Create(ctx, s.marked(c, nil), engine.WriteOptions{FieldManager: s.m.fieldManager(), DryRun: true})
	if err == nil || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return fmt.Errorf("it is left as it is, since its replacement is refused: %w", err)
}

// handleTakenName deals with a desired name that belongs to an object that is not this parent's child.
func (s *syncer) handleTakenName(c *child, live metav1.Object) error {
	s.forgetChild(c.id)
	if !wellknown.IsNamespaceOrCRD(c.GroupKind) && (!kept(live) || !kept(c.body)) {
		return errors.New("it exists and was not made for this parent, so it is left alone")
	}
	c.uid = shared
	s.inventory[c.id] = c.entry
	if live.GetDeletionTimestamp() != nil {
		s.Waiting = append(s.Waiting, c.String())
	}
	return nil
}

func (s *syncer) create(ctx context.Context, c *child) error {
	if err := s.watch(c.entry); err != nil {
		return err
	}
	live, err := s.apply(ctx, c, nil, engine.WriteOptions{CreateOnly: true})
	if err != nil {
		// The entry stays pending, because the server may have created the child despite the error.
		return err
	}
	c.deviation, s.Changed = deviation(c.body, live), true
	s.recordUpToDate(c, live)
	return nil
}

// marked returns the desired object with its marks, ready to be applied over live. Live is nil for a new child.
func (s *syncer) marked(c *child, live metav1.Object) *unstructured.Unstructured {
	obj := c.body.DeepCopy()
	s.mark(obj, c.id, kept(obj) || live != nil && kept(live))
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), map[string]string{desiredAnnotation: c.desired}))
	if live != nil {
		obj.SetUID(live.GetUID())
	}
	return obj
}

func (s *syncer) apply(ctx context.Context, c *child, live metav1.Object, opts engine.WriteOptions) (*unstructured.Unstructured, error) {
	reply := &unstructured.Unstructured{}
	opts.FieldManager, opts.Quiet, opts.Into = s.m.fieldManager(), true, reply
	return reply, s.writer.Apply(ctx, s.marked(c, live), opts)
}

// recordUpToDate records that this version of a child is as desired.
func (s *syncer) recordUpToDate(c *child, live metav1.Object) {
	c.uid = live.GetUID()
	s.inventory[c.id] = c.entry
	known := verifiedChild{entry: c.entry, resourceVersion: live.GetResourceVersion(), desired: c.desired}
	if c.hold {
		known.desired, known.mismatch = "", s.state.children[c.id].mismatch
	}
	s.state.children[c.id] = known
}

func (s *syncer) recordError(child id, err error) {
	if err == nil {
		return
	}
	s.failed[child] = true
	s.errs = append(s.errs, fmt.Errorf("%s: %w", child, err))
}

func (s *syncer) finish(ctx context.Context) (Outcome, error) {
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
