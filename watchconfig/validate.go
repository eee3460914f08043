package watchconfig

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/fieldpath"
)

const (
	maxWatches = 1000
	maxHops    = 8
	maxWorkers = 1024
	minResync  = 100 * time.Millisecond

	nameRule = `use at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end`
)

var (
	coreVersion = regexp.MustCompile(`^v\d`)
	kindName    = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]{0,62}$`)
)

// Validate returns every problem with the spec that can be found without its handlers or a cluster.
func (s *Spec) Validate() error {
	earlier := Claimants{}
	return s.checkParts(func(part *Spec, ps *problems) {
		part.validate(ps)
		earlier.check(part, ps)
		earlier.Add(part)
	})
}

// Validate returns every problem with a watch that a handler starts. Only [Spec.Validate] checks the name's format, and
// accepts the kind "*".
func (w Watch) Validate() error {
	ps := newProblems(nil)
	if w.AllKinds() {
		ps.add(top.field("kind"), `can be "*" only in a spec`)
	}
	w.validate(ps, top)
	return ps.err()
}

func (s *Spec) validate(ps *problems) {
	if len(s.Watches) > maxWatches {
		ps.add(top.field("watches"), "has %d entries; the limit is %d", len(s.Watches), maxWatches)
		return
	}
	s.validateAccount(ps)
	s.validateKinds(ps)
	watches, handlers := map[string]*path{}, map[string]*path{}
	for i, w := range s.Watches {
		at := top.field("watches").item(i)
		ps.name(at.field("name"), w.Name)
		ps.unique(at.field("name"), w.Name, watches)
		w.validate(ps, at)
	}
	for i, h := range s.Handlers {
		at := top.field("handlers").item(i)
		ps.name(at.field("name"), h.Name)
		ps.unique(at.field("name"), h.Name, handlers)
		if h.Workers < 0 || h.Workers > maxWorkers {
			ps.add(at.field("workers"), "must be from 1 to %d", maxWorkers)
		}
		if h.Timeout < 0 {
			ps.add(at.field("timeout"), "must be above zero")
		}
		if h.Confirm != "" && h.Confirm != ConfirmAlways && !digestFormat.MatchString(h.Confirm) {
			ps.add(at.field("confirm"), `must be the digest that "watchwright render" or "watchwright status" prints, or always, not %s`, quote(h.Confirm))
		}
		if len(h.Config) > 0 && !json.Valid(h.Config) {
			ps.add(at.field("config"), "is not JSON")
		}
	}
}

func (w Watch) validate(ps *problems, at *path) {
	ps.required(at.field("name"), w.Name)
	if !w.AllKinds() {
		ps.kind(at, w.APIVersion, w.Kind)
	} else if ps.apiVersion(at, w.APIVersion).Group == "" && !ps.reported[at.field("apiVersion").String()] {
		ps.add(at.field("kind"), `cannot be "*" in the core group, whose roles would then cover Secrets and pods/exec; name each kind`)
	}
	w.validateScope(ps, at)
	w.validateCache(ps, at)
	if w.Owner != nil {
		w.Owner.validate(ps, at.field("owner"))
	}
	if w.Backfill != nil {
		w.validateBackfill(ps, at)
	}
	if w.When != "" {
		if _, err := expression.CompileBool(w.When, "object", "oldObject"); err != nil {
			ps.add(at.field("when"), "%w", err)
		}
	}
	if w.Resync != 0 && w.Resync < minResync {
		ps.add(at.field("resync"), "must be at least %s", minResync)
	}
	ps.each(at.field("handlers"), w.Handlers, ps.name)
}

func (w Watch) validateScope(ps *problems, at *path) {
	ps.labelSelector(at.field("labelSelector"), w.LabelSelector)
	ps.labelSelector(at.field("namespaceSelector"), w.NamespaceSelector)
	ps.labelSelector(at.field("annotationSelector"), w.AnnotationSelector)
	ps.fieldSelector(at.field("fieldSelector"), w.FieldSelector)
	if len(w.Namespaces) > 0 && w.NamespaceSelector != "" {
		ps.add(at.field("namespaceSelector"), "cannot be used with namespaces; give one or the other")
	}
	ps.each(at.field("namespaces"), w.Namespaces, func(at *path, name string) {
		if len(validation.IsDNS1123Label(name)) > 0 {
			ps.add(at, `%s is not a namespace's name: use at most 63 lower-case letters, digits and "-"`, quote(name))
		}
	})
}

func (w Watch) validateCache(ps *problems, at *path) {
	if w.MetadataOnly && len(w.Fields) > 0 {
		ps.add(at.field("fields"), "cannot be used with metadataOnly, which keeps no fields; give one or the other")
	}
	ps.each(at.field("fields"), w.Fields, func(at *path, field string) {
		if _, err := fieldpath.Parse(field); err != nil {
			ps.add(at, "%w", err)
		}
	})
	kept, _ := fieldpath.ParseAll(w.Fields) // An error has been reported above.
	ps.each(at.field("indexes"), w.Indexes, func(at *path, field string) {
		if keys, err := fieldpath.Parse(field); err != nil {
			ps.add(at, "%w", err)
		} else if (w.MetadataOnly || len(kept) > 0) && !fieldpath.Within(keys, kept) {
			ps.add(at, "%s is not cached, so it cannot be indexed; list it in fields", quote(field))
		}
	})
	if w.MaxBytes < 0 {
		ps.add(at.field("maxBytes"), "must be above zero")
	}
}

func (o Owner) validate(ps *problems, at *path) {
	ps.kind(at, o.APIVersion, o.Kind)
	if len(o.Through) > maxHops {
		ps.add(at.field("through"), "has %d kinds; the limit is %d", len(o.Through), maxHops)
	}
	for i, hop := range o.Through {
		ps.kind(at.field("through").item(i), hop.APIVersion, hop.Kind)
	}
	chosen := len(o.Through) > 0
	for _, way := range [][2]string{{"annotation", o.Annotation}, {"label", o.Label}} {
		if way[1] == "" {
			continue
		}
		if chosen {
			ps.add(at.field(way[0]), "give at most one of through, annotation and label")
		}
		ps.labelKey(at.field(way[0]), way[1])
		chosen = true
	}
}

func (w Watch) validateBackfill(ps *problems, at *path) {
	label := at.field("backfill").field("label")
	ps.labelKey(label, w.Backfill.Label)
	terms, err := labels.ParseToRequirements(w.LabelSelector)
	needsLabel := slices.ContainsFunc(terms, func(term labels.Requirement) bool {
		positive := []selection.Operator{selection.Exists, selection.Equals, selection.DoubleEquals, selection.In}
		return term.Key() == w.Backfill.Label && slices.Contains(positive, term.Operator())
	})
	if err == nil && !needsLabel && !ps.reported[at.field("labelSelector").String()] {
		ps.add(label, "the labelSelector must ask for this label, as in labelSelector: %s", w.Backfill.Label)
	}
	switch {
	case w.Owner == nil && !ps.reported[at.field("owner").String()]:
		ps.add(at.field("backfill"), "needs an owner, whose name is the label's value")
	case w.Owner != nil && (w.Owner.Annotation != "" || w.Owner.Label != ""):
		ps.add(at.field("backfill"), "needs an owner that is found by owner references; anyone can write a label or an annotation")
	}
}

func (ps *problems) required(at *path, value string) {
	if value == "" {
		ps.add(at, "is required")
	}
}

func (ps *problems) name(at *path, name string) {
	ps.required(at, name)
	if len(validation.IsValidLabelValue(name)) > 0 {
		ps.add(at, "%s is not a valid name: %s", quote(name), nameRule)
	}
}

func (ps *problems) unique(at *path, value string, seen map[string]*path) {
	if first, taken := seen[value]; taken {
		ps.add(at, "%s is already at %s", quote(value), first)
		return
	}
	seen[value] = at
}

// each checks every item of a list, and refuses duplicates.
func (ps *problems) each(at *path, values []string, check func(*path, string)) {
	seen := map[string]*path{}
	for i, value := range values {
		check(at.item(i), value)
		ps.unique(at.item(i), value, seen)
	}
}

func (ps *problems) apiVersion(in *path, apiVersion string) schema.GroupVersion {
	at := in.field("apiVersion")
	ps.required(at, apiVersion)
	gv, err := schema.ParseGroupVersion(apiVersion)
	switch {
	case gv.Group == "core":
		ps.add(at, "the core group has no name; did you mean %s?", quote(gv.Version))
	case err != nil, gv.String() != apiVersion, len(validation.IsDNS1035Label(gv.Version)) > 0,
		gv.Group == "" && !coreVersion.MatchString(gv.Version),
		gv.Group != "" && len(validation.IsDNS1123Subdomain(gv.Group)) > 0:
		ps.add(at, "must be a lower-case group and version such as apps/v1, or v1 for the core group, not %s", quote(apiVersion))
	}
	return gv
}

func (ps *problems) kind(in *path, apiVersion, kind string) {
	gv, at := ps.apiVersion(in, apiVersion), in.field("kind")
	ps.required(at, kind)
	// Only a custom kind, whose group has a dot, can start in lower case.
	if !kindName.MatchString(kind) || !strings.Contains(gv.Group, ".") && kind[0] >= 'a' {
		ps.add(at, "must be a kind as an object states it, such as ConfigMap, not %s", quote(kind))
	}
}

func (ps *problems) labelKey(at *path, key string) {
	ps.required(at, key)
	if len(validation.IsQualifiedName(key)) > 0 {
		ps.add(at, "%s is not a valid key: after an optional prefix such as example.com/, %s", quote(key), nameRule)
	}
}

func (ps *problems) labelSelector(at *path, selector string) {
	if _, err := labels.Parse(selector); err != nil {
		ps.add(at, "%s is not a selector such as app=web,tier in (a,b),!legacy: %.200s", quote(selector), strings.Join(strings.Fields(err.Error()), " "))
	}
}

func (ps *problems) fieldSelector(at *path, selector string) {
	parsed, err := fields.ParseSelector(selector)
	if err != nil || selector != "" && parsed.Empty() {
		ps.add(at, "%s is not a selector such as status.phase=Running,spec.nodeName!=a", quote(selector))
		return
	}
	for _, term := range parsed.Requirements() {
		// The server would compare the spaces too, and match nothing.
		if term.Field == "" || term.Field != strings.TrimSpace(term.Field) || term.Value != strings.TrimSpace(term.Value) {
			ps.add(at, "%s must be field=value terms with no space around them", quote(selector))
		}
	}
}
