package children

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
)

// UpToDate reports whether a child exists, is not terminating, and matches its desired form, so that [Parent.Sync] would
// neither update nor replace it. It ignores [Child.Hold], and writes nothing. Where a comparison cannot tell, it asks the
// server with a dry run, and remembers a mismatch until either object changes. Its error matches [ErrInvalid] as that of
// [Parent.Plan] does.
func (p *Parent) UpToDate(ctx context.Context, desired Child) (bool, error) {
	plan, err := p.plan(ctx, []Child{desired}, PlanOptions{AllowOtherNamespaces: true})
	if err != nil || plan.Len() == 0 {
		return false, err
	}
	s, c := &syncer{Parent: p}, plan.children[0]
	live, err := p.read(ctx, c.entry)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil || !p.owns(c.id, live) && !p.adoptable(live) || live.GetDeletionTimestamp() != nil {
		return false, err
	}
	if old := p.inventory[c.id]; old.uid == live.GetUID() {
		c.deviation = old.deviation
	}
	if !s.outdated(c, live) {
		return true, nil
	}
	known, verified := p.state.children[c.id]
	mismatch := digest([]any{c.desired, p.appliedFields(live).Object})
	if known.mismatch == mismatch {
		return false, nil
	}
	after, err := s.apply(ctx, c, live, engine.WriteOptions{DryRun: true})
	if err != nil && !apierrors.IsInvalid(err) {
		return false, err
	}
	matches := err == nil && same(p.appliedFields(after), p.appliedFields(live))
	if !matches && verified {
		known.mismatch = mismatch
		p.state.children[c.id] = known
	}
	return matches, nil
}
