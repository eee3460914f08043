package watchconfig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Merge returns one spec with the kinds, watches and handlers of several. Its errors name the file and line of the spec that
// they concern, and [Spec.Validate] refuses a name that two of the specs use. Neither the specs nor the result may be
// modified afterwards.
func Merge(specs ...*Spec) *Spec {
	merged := &Spec{}
	for _, s := range specs {
		merged.Kinds = append(merged.Kinds, s.Kinds...)
		merged.Watches = append(merged.Watches, s.Watches...)
		merged.Handlers = append(merged.Handlers, s.Handlers...)
		merged.parts = append(merged.parts, s.Parts()...)
	}
	return merged
}

// Parts returns the specs that [Merge] made this one from, or else the spec itself. Each has its own account.
func (s *Spec) Parts() []*Spec {
	if s.parts == nil {
		return []*Spec{s}
	}
	return slices.Clone(s.parts)
}

// checkParts joins the problems that check finds in each of the [Spec.Parts].
func (s *Spec) checkParts(check func(part *Spec, ps *problems)) error {
	var errs []error
	for _, part := range s.Parts() {
		ps := newProblems(part.source)
		check(part, ps)
		errs = append(errs, ps.err())
	}
	return errors.Join(errs...)
}

// Claims returns a key for each name that another spec could use too. [Spec.CheckNames] accepts specs that share none.
func (s *Spec) Claims() (claims []string) {
	for _, w := range s.Watches {
		claims = append(claims, "watch "+w.Name)
	}
	for _, h := range s.Instances() {
		claims = append(claims, "handler "+h.Name)
	}
	for _, k := range s.Kinds {
		group := k.GroupVersionKind().Group
		claims = append(claims, "kind "+k.Kind+"."+group, "resource "+k.plural()+"."+group)
	}
	return claims
}

// Claimants indexes specs by their [Spec.Claims], so that each of many need not be checked against all the others.
type Claimants map[string]*Spec

// Add records those of a spec's claims that no other has made.
func (c Claimants) Add(s *Spec) {
	for _, claim := range s.Claims() {
		c[claim] = cmp.Or(c[claim], s)
	}
}

// Rivals returns the specs that have made one of a spec's claims.
func (c Claimants) Rivals(s *Spec) (rivals []*Spec) {
	for _, claim := range s.Claims() {
		if other := c[claim]; other != nil && !slices.Contains(rivals, other) {
			rivals = append(rivals, other)
		}
	}
	return rivals
}

// CheckNames refuses each name of a watch or handler that one of the other specs uses too, and names both places. A
// handler that only a watch names counts as well: if two specs shared it, a failing watch of one would pause it for both.
func (s *Spec) CheckNames(others ...*Spec) error {
	others = Merge(others...).parts
	return s.checkParts(func(part *Spec, ps *problems) { part.checkNames(ps, others) })
}

func (s *Spec) checkNames(ps *problems, others []*Spec) {
	instances := s.Instances()
	for _, other := range others {
		s.checkKinds(ps, other)
		for i, w := range s.Watches {
			if j := slices.IndexFunc(other.Watches, func(o Watch) bool { return o.Name == w.Name }); j >= 0 {
				ps.add(top.field("watches").item(i).field("name"), "the watch name %s is already used at %s",
					quote(w.Name), other.source.place(top.field("watches").item(j).field("name")))
			}
		}
		theirs := other.Instances()
		for i, h := range instances {
			j := slices.IndexFunc(theirs, func(o Handler) bool { return o.Name == h.Name })
			if j < 0 {
				continue
			}
			at, hint := h.entry.field("name"), ""
			if i >= len(s.Handlers) {
				at, hint = h.entry, fmt.Sprintf("; declare one of your own, as in handlers: [{name: my-%s, type: %[1]s}]", h.Type)
			}
			ps.add(at, "the handler name %s is already used at %s%s", quote(h.Name), other.source.place(theirs[j].entry.field("name")), hint)
		}
	}
}

// place says where a value is, for a message about another spec. The source is nil for a spec that was built in Go.
func (s *source) place(p *path) string {
	if s == nil {
		return "a spec of the program itself"
	}
	return fmt.Sprintf("%s:%d", cmp.Or(s.file, "another spec"), s.line(p))
}
