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
	// PruneAtOnce does not wait for a possible replacement.
	PruneAtOnce PrunePolicy = "AtOnce"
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
	return HoldsData(e.GroupKind) && slices.Contains([]PrunePolicy{"", PruneAtOnce}, r.policy(e, live))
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
	role, edited := roleOf(live), e.wantedUnder != r.digest
	defer func() {
		if fate == Postponed || fate == Held { // Undoing the edit can make a held child wait again.
			pass.postponed.Insert(role)
		}
	}()
	switch {
	case role != "" && pass.undecided.Has(role):
		return Postponed
	case r.protectsData(e, live):
		return Retained
	case edited && !r.confirms(parent, e.wantedUnder):
		return Held
	case r.Prune != nil && r.Prune(e.ref().Key(), role) == PruneAtOnce:
	case edited || role == "":
		// Any desired child may be its successor.
		if len(pass.unfinished) > 0 {
			return Postponed
		}
	case pass.existing[role] < pass.desired[role]:
		return Postponed // Its role has got a new name, which the server may refuse.
	case pass.desired[role] > 0 && pass.unfinished.HasAny(r.Dependents[role]...):
		return Postponed // What depends on it does not point at its successor yet.
	}
	return r.fateWithParent(e, live, false)
}

// remembers reports whether an entry stays that is not desired, and has no child of the parent's behind it. It does while it may
// be desired again, since it alone keeps a child from being created twice, or a shared Namespace from being deleted.
func (r pruneRules) remembers(parent *record, e entry, pass *progress) bool {
	if e.uid == shared {
		return len(pass.undecided) > 0
	}
	return e.once && e.uid != pending && (pass.undecided.Has(e.role) || e.wantedUnder != r.digest && !r.confirms(parent, e.wantedUnder))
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
