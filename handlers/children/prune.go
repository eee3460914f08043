package children

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// PrunePolicy says what becomes of a child that is no longer wanted. By default it is deleted, unless it holds data.
type PrunePolicy string

const (
	// PruneDelete also deletes or recreates a child that holds data: a Namespace, a CRD, a claim or a volume.
	PruneDelete PrunePolicy = "Delete"
	// PruneRelease never deletes the child, as if it had the keep annotation.
	PruneRelease PrunePolicy = "Release"
)

// HoldsData reports whether deleting an object of this kind can destroy what others have stored.
func HoldsData(kind schema.GroupKind) bool {
	return wellknown.IsNamespaceOrCRD(kind) || isStorage(kind)
}

func isStorage(kind schema.GroupKind) bool {
	return kind.Group == "" && (kind.Kind == "PersistentVolumeClaim" || kind.Kind == "PersistentVolume")
}

// Fate is what is done to a child that is not desired.
type Fate int

const (
	// Postponed leaves the child until what may replace it has been worked out and made.
	Postponed Fate = iota
	// Held leaves the child until the edit of the spec that dropped it is confirmed.
	Held
	// Retained leaves a child that holds data until its parent is deleted.
	Retained
	// Released removes the child's marks, and so lets it outlive its parent.
	Released
	// Deleted deletes the child.
	Deleted
)

func (f Fate) stays() bool { return f < Released }

// pruneRules decides the fate and the order of the children that are not desired. It sends no request.
type pruneRules struct {
	*Options
	// digest identifies the spec that is running, and confirmed says that the handler's entry confirms it.
	digest    string
	confirmed bool
	// line is the value of confirm in that entry, and nextLine the one to ask for.
	line, nextLine string
}

// confirms reports whether the handler's entry confirms the edit from an earlier spec of the parent's to the running one. A
// line that was in that spec already, and void there, does not: a slip must not revive it by undoing an edit.
func (r pruneRules) confirms(parent *record, earlier string) bool {
	return r.confirmed && (r.line == "" || parent.voidLines[earlier] != r.line)
}

// noteSelected records that the running spec selects a parent.
func (r pruneRules) noteSelected(parent *record) {
	parent.selectedUnder = r.digest
	if delete(parent.voidLines, r.digest); r.line != "" && !r.confirmed {
		parent.voidLines = labels.Merge(parent.voidLines, labels.Set{r.digest: r.line})
	}
}

// progress says how far a pass has got with the desired children, by role. "" stands for the children that have none.
type progress struct {
	// desired counts the children, and existing those of them that exist.
	desired, existing map[string]int
	// undecided roles could not be worked out, and unfinished ones have a child that is not as desired yet.
	undecided, unfinished sets.Set[string]
	// missing are the desired children that could not be made. Those in missingBefore were missing while every child that is
	// leaving now was still wanted, so they are not its successors.
	missing, missingBefore []id
	// postponed says that some child may be waiting for a successor.
	postponed bool
}

func newProgress(undecided []string) *progress {
	return &progress{desired: map[string]int{}, existing: map[string]int{}, undecided: sets.New(undecided...), unfinished: sets.New(undecided...)}
}

func (p *progress) add(role string, child id, exists bool) {
	if !exists {
		if p.missing = append(p.missing, child); slices.Contains(p.missingBefore, child) {
			return
		}
	}
	if p.desired[role]++; exists {
		p.existing[role]++
	}
}

// nextMissingBefore returns missingBefore for the next pass.
func (p *progress) nextMissingBefore() []id {
	if p.postponed {
		return p.missingBefore
	}
	return p.missing
}

func (r pruneRules) policy(e entry, live metav1.Object) PrunePolicy {
	switch {
	case kept(live):
		return PruneRelease
	case r.Prune == nil:
		return ""
	}
	return r.Prune(e.ref().Key(), roleOf(live))
}

// protectsData reports whether a child may be deleted only with its parent.
func (r pruneRules) protectsData(e entry, live metav1.Object) bool {
	return HoldsData(e.GroupKind) && r.policy(e, live) == ""
}

// fateWithParent is the fate of a child whose parent is being deleted.
func (r pruneRules) fateWithParent(e entry, live metav1.Object, orphaning bool) Fate {
	if orphaning || r.policy(e, live) == PruneRelease {
		return Released
	}
	return Deleted
}

// fate is the fate of a child that its parent no longer wants.
//
// If the running spec has wanted the child before, something in the cluster has changed since, and the child goes at once.
// Otherwise an edit of the spec has dropped it, and that may be a mistake.
func (r pruneRules) fate(parent *record, e entry, live metav1.Object, pass *progress) (fate Fate) {
	defer func() { pass.postponed = pass.postponed || fate == Postponed }()
	role, edited := roleOf(live), e.wantedUnder != r.digest
	switch {
	case role != "" && pass.undecided.Has(role):
		return Postponed
	case r.protectsData(e, live):
		return Retained
	case edited && !r.confirms(parent, e.wantedUnder):
		return Held
	case edited || role == "":
		// Any desired child may be its successor.
		if len(pass.unfinished) > 0 {
			return Postponed
		}
	case pass.desired[role] > 0 && pass.existing[role] == 0:
		return Postponed // Its role has got a new name, which the server may refuse.
	case pass.desired[role] == 1 && pass.unfinished.HasAny(r.Dependents[role]...):
		return Postponed // What depends on it does not point at its successor yet.
	}
	return r.fateWithParent(e, live, false)
}

// leaving is a child that is to be released or deleted, or is terminating.
type leaving struct {
	entry
	live  *metav1.ObjectMeta
	fate  Fate
	stage int
}

// next returns those among the children that are leaving whose turn it is. A child waits for the later stages, and until those
// that depend on it are gone. Those join its stage if theirs is earlier, so that the rest of theirs still outlives it.
func (r pruneRules) next(children []*leaving) []*leaving {
	roles, last := sets.New[string](), 0
	for _, c := range children {
		// Kubernetes keeps a claim or a volume until its users are gone, and those may be the children that it refers to.
		if !isStorage(c.GroupKind) || c.live.DeletionTimestamp == nil {
			roles.Insert(roleOf(c.live))
		}
		last = max(last, c.stage)
	}
	joining := sets.New[string]()
	for _, c := range children {
		if c.stage == last {
			joining.Insert(r.Dependents[roleOf(c.live)]...)
		}
	}
	return slices.DeleteFunc(slices.Clone(children), func(c *leaving) bool {
		role := roleOf(c.live)
		return c.stage < last && !joining.Has(role) || roles.HasAny(r.Dependents[role]...)
	})
}
