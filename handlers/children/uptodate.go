package children

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	c := plan.children[0]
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
	if !p.outdated(c, live) {
		return true, nil
	}
	known, verified := p.state.children.get(c.id)
	mismatch := digest([]any{c.desired, p.appliedFields(live).Object})
	if known.mismatch == mismatch {
		return false, nil
	}
	after, err := p.update(ctx, c, live, true)
	if err != nil && !apierrors.IsInvalid(err) {
		return false, c.redact(err)
	}
	current := err == nil && p.sameContent(after, live)
	if !current && verified {
		known.mismatch = mismatch
		p.state.children.set(known)
	}
	return current, nil
}

// outdated reports whether the child may need an update. It sends no request.
func (p *Parent) outdated(c *child, live *unstructured.Unstructured) bool {
	if c.strategy == OnDelete || c.strategy == Recreate && kept(live) {
		return false
	}
	if live.GetAnnotations()[desiredAnnotation] != c.desired {
		return !same(c.body, p.appliedFields(live))
	}
	now := deviation(c.body, live)
	return now != "" && now != c.deviation
}

// mustReplace updates the child as a dry run. Only the server knows its defaults, and a wrong guess would delete a running
// Pod.
func (p *Parent) mustReplace(ctx context.Context, c *child, live *unstructured.Unstructured) (bool, error) {
	after, err := p.update(ctx, c, live, true)
	if !apierrors.IsInvalid(err) {
		return err == nil && !p.sameContent(after, live), err
	}
	// Either a field is immutable, or the desired object is invalid and could not replace the child. The server validates
	// and admits an object before it checks whether the name is taken, so AlreadyExists means success.
	err = p.writer.Create(ctx, p.marked(c, nil, c.desired), p.writeOptions(&unstructured.Unstructured{}, true))
	if err == nil || apierrors.IsAlreadyExists(err) {
		return true, nil
	}
	return false, fmt.Errorf("it is left as it is, since its replacement is refused: %w", err)
}
