package children

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// progress says how far a pass has got with the desired children, by role. "" stands for the children that have none.
type progress struct {
	// desired counts the children, and existing those of them that exist. Neither counts those in missingBefore.
	desired, existing map[string]int
	// undecided roles could not be worked out, and unfinished ones have a child that is not as desired yet.
	undecided, unfinished sets.Set[string]
	// missing are the desired children that could not be made. Those in missingBefore were missing while every child that is
	// leaving now was still wanted, so they are not its successors.
	missing, missingBefore missingChildren
	// postponed roles have a child that may be waiting for a successor.
	postponed sets.Set[string]
}

// missingChildren maps a role to digests of the ids of children.
type missingChildren map[string][]string

func newProgress(undecided []string, missingBefore missingChildren) *progress {
	return &progress{
		desired: map[string]int{}, existing: map[string]int{}, undecided: sets.New(undecided...), unfinished: sets.New(undecided...),
		missing: missingChildren{}, missingBefore: missingBefore, postponed: sets.New[string](),
	}
}

func (p *progress) add(role string, child id, exists bool) {
	if !exists && role != "" {
		name := digest(child.String())
		if p.missing[role] = append(p.missing[role], name); slices.Contains(p.missingBefore[role], name) {
			return
		}
	}
	if p.desired[role]++; exists {
		p.existing[role]++
	}
}

// nextMissingBefore returns missingBefore for the next pass.
func (p *progress) nextMissingBefore() missingChildren {
	next := maps.Clone(p.missing)
	for role := range p.postponed {
		next[role] = slices.DeleteFunc(slices.Clone(next[role]), func(name string) bool { return !slices.Contains(p.missingBefore[role], name) })
	}
	for role := range p.undecided {
		next[role] = p.missingBefore[role]
	}
	maps.DeleteFunc(next, func(_ string, names []string) bool { return len(names) == 0 })
	return next
}
