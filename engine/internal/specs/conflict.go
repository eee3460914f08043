package specs

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/watchwright/watchwright/watchconfig"
)

// claimants finds the sources of which some version has a claim. Only those that share one can conflict.
type claimants[B any] map[string][]*source[B]

func claimantsAmong[B any](all []*source[B]) claimants[B] {
	index := claimants[B]{}
	for i, src := range all {
		src.order = i
		for _, v := range []*version[B]{src.running, src.waiting, src.parsed} {
			if v == nil {
				continue
			}
			for _, claim := range v.claims {
				index[claim] = append(index[claim], src)
			}
		}
	}
	return index
}

// rivals returns, in order, the sources that share a claim with one's waiting version.
func (c claimants[B]) rivals(src *source[B]) (rivals []*source[B]) {
	for _, claim := range src.waiting.claims {
		rivals = append(rivals, c[claim]...)
	}
	slices.SortFunc(rivals, func(a, b *source[B]) int { return cmp.Compare(a.order, b.order) })
	return slices.DeleteFunc(slices.Compact(rivals), func(other *source[B]) bool { return other == src })
}

// admit makes each waiting version the running one, unless it conflicts with another source, and returns the sources
// that it has changed. It edits waiting. A running version never gives way, whatever the order of the sources: a handler
// that took over another's name would take its children too.
func (s *Set[B]) admit(waiting []*source[B], all claimants[B]) (admitted []*source[B]) {
	for {
		waiting = slices.DeleteFunc(waiting, func(src *source[B]) bool { return src.waiting == nil })
		var next []*source[B]
		if i := slices.IndexFunc(waiting, func(src *source[B]) bool { return s.conflict(src, all, nil) == nil }); i >= 0 {
			next = waiting[i : i+1]
		} else if next = s.admissibleTogether(waiting, all); len(next) == 0 {
			return admitted
		}
		for _, src := range next {
			src.running, src.waiting = src.waiting, nil
		}
		admitted = append(admitted, next...)
	}
}

// admissibleTogether returns the waiting sources that have no conflict if they all change at once. Two sources that swap
// names would otherwise wait for each other forever.
func (s *Set[B]) admissibleTogether(waiting []*source[B], all claimants[B]) []*source[B] {
	// A source with no running version has no name to give up.
	moving := slices.DeleteFunc(slices.Clone(waiting), func(src *source[B]) bool { return src.running == nil })
	for {
		var blocked []*source[B]
		for _, src := range moving {
			if s.conflict(src, all, moving) != nil {
				blocked = append(blocked, src)
			}
		}
		if len(blocked) == 0 {
			return moving
		}
		moving = slices.DeleteFunc(moving, func(src *source[B]) bool { return slices.Contains(blocked, src) })
	}
}

// conflict says why a source's waiting version cannot run beside the other sources' running versions or, for those in
// moving, their waiting ones.
func (s *Set[B]) conflict(src *source[B], all claimants[B], moving []*source[B]) error {
	var taken []*watchconfig.Spec
	var clash error
	for _, other := range all.rivals(src) {
		v := other.running
		if slices.Contains(moving, other) {
			v = other.waiting
		}
		switch {
		case v != nil:
			taken = append(taken, v.spec)
			if err := s.runtime.Conflict(v.build, src.waiting.build); err != nil && clash == nil {
				clash = fmt.Errorf("%s cannot run beside %s: %w", src.status.Name, other.status.Name, err)
			}
		case other.order < src.order && src.running == nil && other.parsed != nil && other.waiting == nil:
			// Between sources that have not run yet the order decides, even if the earlier one is slow or fails to build. It
			// may have had these names, and children under them, before a restart.
			taken = append(taken, other.parsed.spec)
		}
	}
	if err := src.waiting.spec.CheckNames(taken...); err != nil {
		return err
	}
	return clash
}
