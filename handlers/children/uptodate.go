package children

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/redact"
)

// UpToDate reports whether a child exists, is not terminating, and matches its desired form, so that [Parent.Sync] would
// neither update nor replace it. It ignores [Child.Hold], and writes nothing. Where a comparison cannot tell, it asks the
// server with a dry run, and remembers a mismatch until either object changes. Its error matches [ErrInvalid] as that of
// [Parent.Plan] does.
func (p *Parent) UpToDate(ctx context.Context, desired Child) (bool, error) {
	return p.upToDate(ctx, desired, true)
}

// Unchanged is [Parent.UpToDate] without the dry run for a child that is updated [InPlace]. Use it where [Parent.Sync] is going
// to write the child anyway.
func (p *Parent) Unchanged(ctx context.Context, desired Child) (bool, error) {
	return p.upToDate(ctx, desired, desired.strategy() != InPlace)
}

func (p *Parent) upToDate(ctx context.Context, desired Child, dryRun bool) (bool, error) {
	plan, err := p.plan(ctx, []Child{desired}, PlanOptions{AllowOtherNamespaces: true})
	if err != nil || plan.Len() == 0 {
		return false, err
	}
	c := plan.children[0]
	live, err := p.read(ctx, c.entry)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil || live.GetDeletionTimestamp() != nil {
		return false, err
	}
	known, verified := p.owner.verified.get(c.id)
	if known.describes(live) && known.wish.desired == c.desired && known.wish.strategy == c.strategy && !known.behind {
		return true, nil
	}
	if ours, err := p.owner.mayWrite(c, live); !ours {
		return false, err
	}
	if p.owner.recallDeviation(c, live); !p.owner.outdated(c, live) || c.strategy == Recreate && p.m.rules.protectsData(c.entry, live) {
		return true, nil
	}
	if !dryRun {
		return false, nil
	}
	mismatch := digest([]any{c.desired, p.owner.appliedFields(live).Object})
	if known.mismatch == mismatch {
		return false, nil
	}
	if c.sensitive {
		ctx = redact.Sensitive(ctx)
	}
	after, err := p.api.update(ctx, c, live, true)
	if err != nil && !refusesChange(err) {
		return false, c.redact(err)
	}
	current := err == nil && p.owner.sameContent(after, live)
	if !current && verified {
		known.mismatch = mismatch
		p.owner.verified.set(known)
	}
	return current, nil
}

// Settled reports whether a desired child that [Parent.Children] has not returned is not going to be created either. That is so
// if another's object is used in its place, or if its strategy is [CreateOnce] and it has been deleted.
func (p *Parent) Settled(child engine.Ref, strategy UpdateStrategy) bool {
	return p.owner.settled(idOfRef(child), strategy)
}
