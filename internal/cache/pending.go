package cache

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/watchwright/watchwright/internal/cache/store"
)

// pending is what is known of one name. Replies come in any order, so each only adds to it: a state gives way only to one
// with a later resourceVersion, and a deletion, which has none, is kept beside the state.
type pending struct {
	// Observation is the newest state. It is zero if there are only absences.
	Observation
	// visible says that this cache will get an event for the state, unless its field selector hides it.
	visible  bool
	absences []absence
	noted    time.Time
}

// absence says that the object with a UID has been deleted, or was missing from a live read.
type absence struct {
	uid types.UID
	// from is the selector of the read that missed the object. It is nil after a write, which the object may outlive.
	from labels.Selector
	// version is that of the list, or of a write that may have removed the last finalizer. Later states are not denied.
	version string
	noted   time.Time
}

// denies reports whether a state is from before the absence. Its labels are nil if they are not known.
func (a absence) denies(state Observation) bool {
	switch {
	case state.Name == "", state.UID != a.uid, later(state.Version, a.version):
		return false
	case a.from != nil:
		return state.Labels == nil || a.from.Matches(state.Labels)
	}
	return !state.Deleted || a.version != ""
}

func (p *pending) add(a absence) {
	p.absences = append(p.absences[max(0, len(p.absences)+1-maxAbsences):], a)
}

// newerThanCache reports whether a state is ahead of the cache, which holds entry (or nil) under that name.
func newerThanCache(state Observation, r *reflector, entry *store.Entry) bool {
	if state.Name == "" || entry != nil && entry.Version() == state.Version {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(r.version, state.Version)
	return err != nil || order < 0
}

// ahead reports whether the process knows that entry, which may be nil, is out of date.
func (p pending) ahead(r *reflector, entry *store.Entry) bool {
	return newerThanCache(p.Observation, r, entry) || p.denies(stateOf(entry))
}

func (p pending) denies(state Observation) bool {
	return slices.ContainsFunc(p.absences, func(a absence) bool { return a.denies(state) })
}

// newest returns the pending state, or the entry's if the cache has caught up with that.
func (p pending) newest(r *reflector, entry *store.Entry) Observation {
	if newerThanCache(p.Observation, r, entry) {
		return p.Observation
	}
	return stateOf(entry)
}

// rulesOut reports whether a live read has shown that a state no longer matches a selector.
func (p pending) rulesOut(state Observation, selector labels.Selector) bool {
	return slices.ContainsFunc(p.absences, func(a absence) bool {
		return a.from != nil && state.Labels != nil && a.denies(state) && covers(a.from, selector)
	})
}

func later(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
