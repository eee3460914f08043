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
)

// establishTimeout is how long a pass waits for the kinds of the set's own CRDs, rather than end and start over.
const establishTimeout = 20 * time.Second

// Sync makes the children match set. One child's failure does not stop the others.
func (p *Parent) Sync(ctx context.Context, set *Set) (Outcome, error) {
	s := &syncer{Parent: p, set: set, failed: map[id]bool{}}
	for _, kind := range set.unserved {
		s.problems = append(s.problems, fmt.Errorf("%s %s: %w", kind.GroupVersion(), kind.Kind, engine.ErrKindNotServed))
	}
	for stage := range stages {
		if err := s.applyStage(ctx, stage); err != nil {
			return s.Outcome, err
		}
	}
	p.memory.synced = true
	if !set.rules.PruneLate || len(s.problems)+len(s.Waiting) == 0 {
		s.removeAll(ctx, s.unwanted)
	}
	return s.finish(ctx)
}

type syncer struct {
	*Parent
	Outcome
	set      *Set
	problems []error
	failed   map[id]bool
	// patience is when the pass stops waiting for new kinds.
	patience time.Time
}

func (s *syncer) unwanted(e entry) bool {
	_, wanted := s.set.entries[e.id]
	for _, kind := range s.set.unserved {
		wanted = wanted || kind.GroupKind() == e.GroupKind
	}
	return !wanted
}

// applyStage returns an error only if the pass cannot go on.
func (s *syncer) applyStage(ctx context.Context, stage int) error {
	s.patience = time.Now().Add(establishTimeout)
	var missing []*child
	for _, c := range s.set.children {
		if s.set.entries.stage(c.entry) != stage {
			continue
		}
		if stage == stageCustom && !s.established(ctx, c) {
			s.Waiting = append(s.Waiting, c.String())
			continue
		}
		absent, err := s.visit(ctx, c)
		s.note(c.id, err)
		if absent {
			missing = append(missing, c)
		}
	}
	if len(missing) == 0 {
		return ctx.Err()
	}
	for _, c := range missing {
		s.drop(c.id)
		c.uid = pending
		s.inventory[c.id] = c.entry
	}
	if err := s.Save(ctx); err != nil {
		return err
	}
	for _, c := range missing {
		s.note(c.id, s.create(ctx, c))
	}
	return ctx.Err()
}

// established waits until the child's kind is served.
func (s *syncer) established(ctx context.Context, c *child) bool {
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		_, err := s.m.client.Describe(ctx, c.ref().Kind.GroupVersion(), c.Kind)
		if errors.Is(err, engine.ErrKindNotServed) && !s.failed[c.definition()] && time.Now().Before(s.patience) {
			return false, nil
		}
		return true, err
	})
	return err == nil
}

// visit brings an existing child in line, or reports that it is absent.
func (s *syncer) visit(ctx context.Context, c *child) (absent bool, err error) {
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
		return false, s.foreign(c, live)
	}
	if old := s.inventory[c.id]; old.uid == live.GetUID() {
		c.deviation = old.deviation
	}
	if err := s.claim(c.entry, live); err != nil {
		return false, err
	}
	if live.GetDeletionTimestamp() != nil {
		s.Waiting = append(s.Waiting, c.String())
		return false, nil
	}
	if orphan, err := s.orphaned(ctx, c, live); orphan || err != nil {
		return false, err
	}
	if s.outdated(c, live) {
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
	s.settle(c, live)
	return false, nil
}

// unchanged answers from the watch's metadata, so that a pass reads only the children that moved.
func (s *syncer) unchanged(ctx context.Context, c *child) bool {
	known := s.memory.children[c.id]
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

// orphaned reports whether the child lost its owner reference to a deletion of the parent that spares it. Giving
// it back would have the child deleted, and the cache may not show that deletion yet.
func (s *syncer) orphaned(ctx context.Context, c *child, live metav1.Object) (bool, error) {
	if !s.referable(c.id) || kept(live) || metav1.IsControlledBy(live, s.Object) {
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
		return !same(c.body, s.content(live))
	}
	now := deviation(c.body, live)
	return now != "" && now != c.deviation
}

// wouldChange asks the server, since only it knows its defaults and a wrong guess would kill a running Pod.
func (s *syncer) wouldChange(ctx context.Context, c *child, live *unstructured.Unstructured) (bool, error) {
	after, err := s.apply(ctx, c, live, engine.WriteOptions{DryRun: true})
	if apierrors.IsInvalid(err) {
		// Either a field is immutable or the desired object is bad, and then it could not take the child's place.
		err = s.creatable(ctx, c)
		return err == nil, err
	}
	return err == nil && !same(s.content(after), s.content(live)), err
}

// creatable tries a create under a name that is taken. The server validates and admits an object before it looks.
func (s *syncer) creatable(ctx context.Context, c *child) error {
	err := s.writer.Create(ctx, s.marked(c, nil), engine.WriteOptions{FieldManager: s.m.fieldManager(), DryRun: true})
	if err == nil || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return fmt.Errorf("it is left as it is, since its replacement is refused: %w", err)
}

// foreign deals with a desired name that something else has taken.
func (s *syncer) foreign(c *child, live metav1.Object) error {
	s.drop(c.id)
	if !IsContainer(c.GroupKind) && (!kept(live) || !kept(c.body)) {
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
		// The entry stays pending: the server may have acted all the same.
		return err
	}
	c.deviation, s.Changed = deviation(c.body, live), true
	s.settle(c, live)
	return nil
}

// marked returns the desired object as it is written over live, or as a new one.
func (s *syncer) marked(c *child, live metav1.Object) *unstructured.Unstructured {
	obj := c.body.DeepCopy()
	s.mark(obj, c.id, kept(obj) || live != nil && kept(live))
	obj.SetAnnotations(merged(obj.GetAnnotations(), map[string]string{desiredAnnotation: c.desired}))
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

// settle records that this version of a child is as desired.
func (s *syncer) settle(c *child, live metav1.Object) {
	c.uid = live.GetUID()
	s.inventory[c.id] = c.entry
	s.memory.children[c.id] = verified{c.entry, live.GetResourceVersion(), c.desired}
}

func (s *syncer) note(child id, err error) {
	if err == nil {
		return
	}
	s.failed[child] = true
	s.problems = append(s.problems, fmt.Errorf("%s: %w", child, err))
}

func (s *syncer) finish(ctx context.Context) (Outcome, error) {
	if err := s.Save(ctx); err != nil {
		return s.Outcome, err
	}
	const shown = 5
	if more := len(s.problems) - shown; more > 0 {
		s.problems = append(s.problems[:shown], fmt.Errorf("and %d more", more))
	}
	return s.Outcome, errors.Join(s.problems...)
}

// Outcome says what a pass did.
type Outcome struct {
	// Changed says that a child was created, updated or removed. The watches may not tell the handler of that.
	Changed bool
	// Waiting names the children that are terminating, or whose kind is not served yet.
	Waiting []string
}

// Result comes back for the children that are waited for, in case no watch reports on them.
func (o Outcome) Result() engine.Result {
	if len(o.Waiting) == 0 {
		return engine.Result{}
	}
	return engine.Result{RequeueAfter: 10 * time.Second}
}
