package watchconfig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/suggest"
)

const (
	defaultWorkers = 16
	defaultTimeout = 2 * time.Minute
)

// Instances returns the entries of Handlers, then the handlers that only a watch names, with defaults filled in.
// For the result of [Merge], it returns those of each spec in turn.
func (s *Spec) Instances() []Handler {
	all := slices.Clone(s.Handlers)
	if s.parts != nil {
		all = all[:0]
		for _, part := range s.parts {
			all = append(all, part.Instances()...)
		}
		return all
	}
	seen := map[string]bool{}
	for i, h := range all {
		seen[h.Name] = true
		all[i].source, all[i].entry = s.source, top.field("handlers").item(i)
	}
	for i, w := range s.Watches {
		for j, name := range w.Handlers {
			if !seen[name] {
				seen[name] = true
				all = append(all, Handler{Name: name, source: s.source, entry: top.field("watches").item(i).field("handlers").item(j)})
			}
		}
	}
	for i := range all {
		h := &all[i]
		h.Type, h.Workers, h.Timeout = cmp.Or(h.Type, h.Name), cmp.Or(h.Workers, defaultWorkers), cmp.Or(h.Timeout, defaultTimeout)
		if s.ServiceAccountName != "" {
			h.owner = types.NamespacedName{Namespace: s.Metadata.Namespace, Name: s.Metadata.Name}
		}
	}
	s.assignReady(all)
	return all
}

// CheckHandlers calls build for each instance whose type is among types. It returns every unknown type and
// every error of build, each with its line in the spec.
func (s *Spec) CheckHandlers(types []string, build func(Handler) error) error {
	return s.checkParts(func(part *Spec, ps *problems) { part.checkHandlers(ps, types, build) })
}

func (s *Spec) checkHandlers(ps *problems, types []string, build func(Handler) error) {
	names := slices.Clone(types)
	for _, h := range s.Handlers {
		names = append(names, h.Name)
	}
	for i, h := range s.Instances() {
		switch {
		case slices.Contains(types, h.Type):
			h.report(ps, build(h))
		case i >= len(s.Handlers):
			ps.add(h.entry, "unknown handler %s; %s", quote(h.Name), suggest.Hint(h.Name, names))
		case s.Handlers[i].Type == "":
			ps.add(h.entry.field("name"), "%s is not a handler type, and the entry has no type field; %s", quote(h.Name), suggest.Hint(h.Name, types))
		default:
			ps.add(h.entry.field("type"), "unknown handler type %s; %s", quote(h.Type), suggest.Hint(h.Type, types))
		}
	}
}

// report adds each error that was joined into err. One that has no line yet gets that of the handler's entry.
func (h Handler) report(ps *problems, err error) {
	var joined interface {
		error
		Unwrap() []error
	}
	var placed *problem
	switch {
	case err == nil:
	case errors.As(err, &joined) && (strings.Contains(joined.Error(), "\n") || len(joined.Unwrap()) == 1):
		for _, one := range joined.Unwrap() {
			h.report(ps, one)
		}
	case errors.As(err, &placed):
		ps.list = append(ps.list, placed)
	default:
		at := h.entry
		if len(h.Config) > 0 {
			at = at.field("config")
		}
		// A message that starts with the name of a setting gets that setting's line.
		setting := strings.TrimPrefix(err.Error(), "config.")
		setting = setting[:strings.IndexAny(setting+" ", " .:[")]
		ps.record(ps.source.line(at.field(setting)), at, fmt.Errorf("handler %s: %w", h.Name, err))
	}
}
