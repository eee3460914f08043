package children

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/watchwright/watchwright/engine"
)

var seed = maphash.MakeSeed()

// notices collects what a reconcile leaves for a person to decide.
type notices struct {
	// heldChildren and retainedChildren name the children with those fates. They are known only if pruned is set.
	heldChildren, retainedChildren []string
	pruned                         bool
	// heldActions are the handler's own deletions that wait for the confirm line.
	heldActions []string
}

// AwaitConfirm reports whether a deletion of the handler's own must wait, because the handler's entry in the spec does not
// confirm the spec as it is now. The deletion is then reported along with the held children. what names it, as in "its deleteAt".
func (p *Parent) AwaitConfirm(what string) bool {
	held := !p.m.rules.confirms(&p.owner.record, p.owner.selectedUnder)
	if held && !slices.Contains(p.heldActions, what) {
		p.heldActions = append(p.heldActions, what)
	}
	return held
}

// UnselectedByEdit reports whether an edit of the spec, and not a change in the cluster, may have taken the parent out of the
// watches' selectors.
func (p *Parent) UnselectedByEdit() bool {
	return !p.Selected && !p.Deleting() && p.owner.selectedUnder != p.m.rules.digest
}

// report publishes the notices at the end of a reconcile.
func (p *Parent) report(ctx context.Context, err error) {
	held := slices.Concat(p.heldActions, p.heldChildren)
	if err != nil && !p.pruned && len(held) == 0 {
		return // It ended too early to know, so the last report stands.
	}
	blocked := engine.Blocked{Deletions: len(held)}
	if p.paused() {
		blocked.Note = "paused by the annotation " + pausedAnnotation
	}
	p.m.client.SetBlocked(p.Ref.Key(), blocked)

	announced := maphash.Comparable(seed, [...]string{listSome(held), listSome(p.retainedChildren)})
	if announced == p.state.announced {
		return
	}
	if p.state.announced = announced; len(held) > 0 {
		p.Warn(ctx, "DeletionHeld", fmt.Errorf(`to go ahead, add the line "confirm: %s" to the entry of handler %s. Held since the spec was edited: %s`,
			p.m.rules.nextLine, p.m.name, listSome(held)))
	}
	if len(p.retainedChildren) > 0 {
		p.Warn(ctx, "ChildRetained", fmt.Errorf(`a child that holds data is pruned only if its entry in the spec has "prune: Delete". `+
			"No longer desired: %s", listSome(p.retainedChildren)))
	}
}

// reportDeleted records one Event on the parent for all the children that were deleted.
func (s *syncer) reportDeleted(ctx context.Context) {
	if len(s.deleted) > 0 {
		s.m.client.Record(ctx, engine.Event{About: s.Ref, UID: s.owner.uid, Reason: "ChildrenDeleted", Action: "Delete", Message: "Deleted " + listSome(s.deleted)})
	}
}

// listSome names the first few items, and counts the rest.
func listSome(items []string) string {
	const shown = 5
	list := strings.Join(items[:min(shown, len(items))], ", ")
	if more := len(items) - shown; more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	return list
}
