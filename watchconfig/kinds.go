package watchconfig

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/crd"
)

const maxKinds = 100

// DeclaredKind is a new kind, from which a CRD is made. docs/kinds.md has the syntax of its fields.
type DeclaredKind struct {
	APIVersion string   `json:"apiVersion" spec:"apiVersion" description:"A group of your own and a version, such as example.com/v1."`
	Kind       string   `json:"kind" spec:"kind"`
	Scope      string   `json:"scope,omitempty" description:"Namespaced or Cluster. Default: Namespaced."`
	Plural     string   `json:"plural,omitempty" description:"Default: the kind in lower case, as a regular English plural."`
	ShortNames []string `json:"shortNames,omitempty"`
	Categories []string `json:"categories,omitempty"`

	Types   json.RawMessage `json:"types,omitempty" spec:"settings" description:"Named types, for the items of lists and the values of maps."`
	Spec    json.RawMessage `json:"spec,omitempty" spec:"settings" description:"The fields of the spec, such as replicas: integer | default=1."`
	Status  json.RawMessage `json:"status,omitempty" spec:"settings" description:"The fields of the status, beside conditions and observedGeneration."`
	Columns []Column        `json:"additionalPrinterColumns,omitempty" description:"What kubectl get shows, beside Ready and Age."`
}

// Column is a printer column of a [DeclaredKind], with the fields that one has in a CRD.
type Column = crd.Column

// GroupVersionKind returns the declared kind.
func (k DeclaredKind) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Kind)
}

func (k DeclaredKind) plural() string { return cmp.Or(k.Plural, crd.Plural(k.Kind)) }

// clashes reports whether two kinds could not both have a CRD.
func (k DeclaredKind) clashes(other DeclaredKind) bool {
	return k.GroupVersionKind().Group == other.GroupVersionKind().Group && (k.Kind == other.Kind || k.plural() == other.plural())
}

// CRDs returns the CustomResourceDefinition of each of a valid spec's Kinds.
func (s *Spec) CRDs() (all []*crd.Definition) {
	for _, part := range s.Parts() {
		var compiler crd.Compiler
		for _, k := range part.Kinds {
			root, _ := compiler.Compile(k.Types, k.Spec, k.Status) // Validate reports the problems.
			names := crd.Names{Kind: k.Kind, Plural: k.plural(), ShortNames: k.ShortNames, Categories: k.Categories}
			d := crd.New(k.GroupVersionKind().GroupVersion(), cmp.Or(k.Scope, crd.Namespaced), names, root, k.Columns)
			d.Annotations = map[string]string{crd.OwnerAnnotation: strings.Join(part.ownerNames(), " ")}
			all = append(all, d)
		}
	}
	return all
}

// ownerNames identifies a spec to its CRDs. A file has no name that lasts, but its handlers have, as their children rely on that.
func (s *Spec) ownerNames() (names []string) {
	if s.Account() != "" {
		return []string{s.Metadata.Namespace + "/" + s.Metadata.Name} // No handler or watch can have this name.
	}
	for _, h := range s.Instances() {
		// Any spec may use a handler that has only its type for a name, such as log.
		if h.Name != h.Type {
			names = append(names, h.Name)
		}
	}
	if len(names) == 0 {
		for _, w := range s.Watches {
			names = append(names, w.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *Spec) validateKinds(ps *problems) {
	switch at := top.field("kinds"); {
	case len(s.Kinds) > maxKinds:
		ps.add(at, "has %d entries; the limit is %d", len(s.Kinds), maxKinds)
		return
	case len(s.Kinds) > 0 && len(s.Watches) == 0:
		ps.add(at, "the CRDs are made when the spec's watches start, so it needs a watch")
	}
	var compiler crd.Compiler
	for i, k := range s.Kinds {
		at := top.field("kinds").item(i)
		k.validate(ps, at, &compiler)
		if first := slices.IndexFunc(s.Kinds, k.clashes); first < i {
			ps.add(at.field("kind"), "its name or its plural is already at %s; a kind has one version", top.field("kinds").item(first))
		}
		for j, w := range s.Watches {
			if w.GroupVersionKind().GroupKind() == k.GroupVersionKind().GroupKind() && w.APIVersion != k.APIVersion {
				ps.add(top.field("watches").item(j).field("apiVersion"), "%s declares this kind in %s", at, k.APIVersion)
			}
		}
	}
}

func (k DeclaredKind) validate(ps *problems, at *path, compiler *crd.Compiler) {
	ps.kind(at, k.APIVersion, k.Kind)
	if group := "." + k.GroupVersionKind().Group; strings.Count(group, ".") < 2 || strings.HasSuffix(group, ".k8s.io") || strings.HasSuffix(group, ".kubernetes.io") {
		ps.add(at.field("apiVersion"), "must have a domain of your own as its group, as in example.com/v1")
	}
	if !slices.Contains([]string{"", crd.Namespaced, crd.Cluster}, k.Scope) {
		ps.add(at.field("scope"), "must be %s or %s, not %s", crd.Namespaced, crd.Cluster, quote(k.Scope))
	}
	label := func(at *path, name string) {
		if len(validation.IsDNS1035Label(name)) > 0 {
			ps.add(at, `%s is not a valid name: use at most 63 lower-case letters, digits and "-", with a letter first`, quote(name))
		}
	}
	if !ps.reported[at.field("kind").String()] {
		label(at.field("plural"), k.plural())
	}
	ps.each(at.field("shortNames"), k.ShortNames, label)
	ps.each(at.field("categories"), k.Categories, label)
	for i, c := range k.Columns {
		at := at.field("additionalPrinterColumns").item(i)
		ps.required(at.field("name"), c.Name)
		if !slices.Contains([]string{"string", "integer", "number", "boolean", "date"}, c.Type) {
			ps.add(at.field("type"), "must be string, integer, number, boolean or date, not %s", quote(c.Type))
		}
		if !strings.HasPrefix(c.JSONPath, ".") {
			ps.add(at.field("jsonPath"), "must be a path that starts with a dot, such as .spec.replicas")
		}
	}
	_, problems := compiler.Compile(k.Types, k.Spec, k.Status)
	for _, p := range problems {
		field := at
		for _, key := range p.Path {
			field = field.field(key)
		}
		ps.add(field, "%w", p.Err)
	}
}

// ReportsReady reports whether the handler is to give its objects the Ready condition without being asked to. That falls to
// the first handler of each type whose watches are all of kinds that its spec declares, unless a config sets that condition.
// It is known only for the results of [Spec.Instances].
func (h Handler) ReportsReady() bool { return h.reportsReady }

// assignReady sets reportsReady among a spec's instances.
func (s *Spec) assignReady(instances []Handler) {
	if len(s.Kinds) == 0 {
		return
	}
	type duty struct {
		kind        schema.GroupVersionKind
		handlerType string
	}
	duties, taken := make([][]duty, len(instances)), map[duty]bool{}
	for i, h := range instances {
		for _, w := range s.Watches {
			if d := (duty{w.GroupVersionKind(), h.Type}); w.Owner == nil && slices.Contains(w.Handlers, h.Name) {
				declared := slices.ContainsFunc(s.Kinds, func(k DeclaredKind) bool { return k.GroupVersionKind() == d.kind })
				duties[i], taken[d] = append(duties[i], d), taken[d] || !declared || h.setsReady()
			}
		}
	}
	for i := range instances {
		if len(duties[i]) > 0 && !slices.ContainsFunc(duties[i], func(d duty) bool { return taken[d] }) {
			instances[i].reportsReady = true
			for _, d := range duties[i] {
				taken[d] = true
			}
		}
	}
}

func (h Handler) setsReady() bool {
	type condition struct{ Type string }
	var config struct {
		ReadyCondition string
		Status         struct{ Conditions []condition }
	}
	_ = json.Unmarshal(h.Config, &config) // A setting of another shape is skipped, and the handler reports a mistake.
	return config.ReadyCondition == "Ready" || slices.Contains(config.Status.Conditions, condition{"Ready"})
}

// KindError is [Handler.ConfigError] for the entry at an index of Kinds, in one of the [Spec.Parts].
func (s *Spec) KindError(index int, err error) error {
	return placeError(s.source, top.field("kinds").item(index), nil, err)
}
