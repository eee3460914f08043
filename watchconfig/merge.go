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

// claim is a name that only one spec may use.
type claim struct {
	key    string
	source *source
	at     *path
	// A second spec with this claim is told that it is taken, then where, and then the hint.
	taken, hint string
}

// claims includes a handler that only a watch names: if two specs shared it, a failing watch of one would pause it for both.
func (s *Spec) claims() (all []claim) {
	for i, k := range s.Kinds {
		at, taken := top.field("kinds").item(i).field("kind"), "the kind "+quote(k.Kind)+" is already declared"
		for _, name := range []string{"kind " + k.Kind, "resource " + k.plural()} {
			all = append(all, claim{name + "." + k.GroupVersionKind().Group, s.source, at, taken, ""})
		}
	}
	for i, w := range s.Watches {
		at := top.field("watches").item(i).field("name")
		all = append(all, claim{"watch " + w.Name, s.source, at, "the watch name " + quote(w.Name) + " is already used", ""})
	}
	for i, h := range s.Instances() {
		at, hint := h.entry.field("name"), ""
		if i >= len(s.Handlers) {
			at, hint = h.entry, fmt.Sprintf("; declare one of your own, as in handlers: [{name: my-%s, type: %[1]s}]", h.Type)
		}
		all = append(all, claim{"handler " + h.Name, s.source, at, "the handler name " + quote(h.Name) + " is already used", hint})
	}
	return all
}

// Claims returns a key for each name that another spec could use too. [Spec.CheckNames] accepts specs that share none.
func (s *Spec) Claims() (keys []string) {
	for _, c := range s.claims() {
		keys = append(keys, c.key)
	}
	return keys
}

// Claimants indexes specs by their [Spec.Claims], so that each of many need not be checked against all the others.
type Claimants map[string]claim

// Add records those of the specs' claims that no earlier one has made.
func (all Claimants) Add(specs ...*Spec) {
	for _, part := range Merge(specs...).parts {
		for _, c := range part.claims() {
			all[c.key] = cmp.Or(all[c.key], c)
		}
	}
}

// Check refuses each of a spec's claims that has been added, and names both places.
func (all Claimants) Check(s *Spec) error { return s.checkParts(all.check) }

func (all Claimants) check(part *Spec, ps *problems) {
	for _, c := range part.claims() {
		if first, taken := all[c.key]; taken {
			ps.add(c.at, "%s at %s%s", c.taken, first.source.place(first.at), c.hint)
		}
	}
}

// CheckNames refuses each name of a kind, watch or handler that one of the other specs uses too, and names both places.
func (s *Spec) CheckNames(others ...*Spec) error {
	theirs := Claimants{}
	theirs.Add(others...)
	return theirs.Check(s)
}

// place says where a value is, for a message about another spec. The source is nil for a spec that was built in Go.
func (s *source) place(p *path) string {
	if s == nil {
		return "a spec of the program itself"
	}
	return fmt.Sprintf("%s:%d", cmp.Or(s.file, "another spec"), s.line(p))
}
