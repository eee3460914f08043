package template

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/fieldpath"
)

// trace works out what each expression reads, and whether its result may hold a Secret's values. The nodes must be in order.
func (p *program) trace() {
	for _, n := range p.nodes {
		for v := range expressions(n.settings()...) {
			p.traceExpression(v, n)
		}
	}
	for v := range expressions(p.when, p.status, p.patch, p.deleteAt) {
		p.traceExpression(v, nil)
	}
	p.readsChildren = p.readsChildren || p.readyCondition != ""
}

// traceExpression takes the node that v belongs to, if any.
func (p *program) traceExpression(v *value, owner *node) {
	for _, path := range v.paths() {
		path, secret := p.resolve(path, owner)
		v.reads, v.secret = append(v.reads, path), v.secret || secret
		p.readsStatus = p.readsStatus || path.Variable == varObject && (len(path.Fields) == 0 || path.Fields[0] == "status" || path.Fields[0] == expression.Each)
	}
	p.readsChildren = p.readsChildren || slices.ContainsFunc(v.needs, func(n *node) bool { return n.child != nil })
}

// nodeOf returns the one node that a path leads into, or nil.
func (p *program) nodeOf(path expression.Path) *node {
	for _, n := range p.nodes {
		if n.section == path.Variable && len(path.Fields) > 0 && n.name == path.Fields[0] {
			return n
		}
	}
	return nil
}

// resolve replaces the start of a path by what it stands for, where that is no more than another path. It also reports
// whether the value may hold a Secret's values.
func (p *program) resolve(path expression.Path, owner *node) (_ expression.Path, secret bool) {
	var alias *value
	rest := path.Fields
	switch n := p.nodeOf(path); {
	case path.Variable == varSelf, path.Variable == varExisting:
		self := expression.Path{Variable: varChildren, Fields: []string{owner.name}}
		if owner.isList() {
			self = self.Select(expression.Each)
		}
		path = self.Select(rest...)
	case path.Variable == varItem:
		alias, rest = owner.child.forEach, slices.Concat([]string{expression.Each}, rest)
	case n != nil && n.variable != nil:
		alias, rest = n.variable, rest[1:]
	}
	if alias == nil || alias.bare == nil {
		return path, p.isSecret(path, owner)
	}
	origin, isPath := alias.bare.Result()
	if !isPath {
		return path, p.isSecret(path, owner)
	}
	path, secret = p.resolve(origin.Select(rest...), owner)
	// The value may come from elsewhere too, as in a.orValue(b).
	for _, other := range alias.bare.Paths() {
		if other.String() != origin.String() && !secret {
			_, secret = p.resolve(other, owner)
		}
	}
	return path, secret
}

// inObject returns the part of a path that lies inside one of the node's objects.
func (n *node) inObject(path expression.Path) []string {
	if n.isList() {
		return path.Fields[min(2, len(path.Fields)):]
	}
	return path.Fields[min(1, len(path.Fields)):]
}

// isSecret reports whether the value at a resolved path may hold a Secret's values.
func (p *program) isSecret(path expression.Path, owner *node) bool {
	inData := func(fields []string) bool {
		return len(fields) == 0 || !slices.Contains([]string{"apiVersion", "kind", "metadata", "type", "immutable"}, fields[0])
	}
	switch path.Variable {
	case varObject:
		return p.watchesSecrets && inData(path.Fields)
	case varItem:
		return holdsSecret(owner.child.forEach)
	}
	only := p.nodeOf(path)
	return slices.ContainsFunc(p.nodes, func(n *node) bool {
		if n.section != path.Variable || only != nil && n != only {
			return false
		}
		fields := n.inObject(path)
		switch {
		case n.variable != nil:
			return holdsSecret(n.variable)
		case isSecret(n.kind) && inData(fields):
			return true
		case n.child == nil:
			return false
		}
		// What was copied into a child is as secret there. Follow the path into the child's template, as far as that goes.
		v := n.child.object
		for ; len(fields) > 0 && v != nil && v.hasPlainKeys() && fields[0] != expression.Each; fields = fields[1:] {
			v = v.get(fields[0])
		}
		return holdsSecret(v)
	})
}

// FieldReads implements [engine.FieldReader]. It includes the fields that the template sets.
func (p *program) FieldReads() (reads []engine.FieldRead) {
	for v := range expressions(p.settings()...) {
		for _, path := range v.reads {
			if n := p.nodeOf(path); path.Variable == varObject {
				reads = append(reads, engine.FieldRead{Setting: v.at, Path: path.Fields})
			} else if n != nil && n.variable == nil && len(n.inObject(path)) > 0 {
				reads = append(reads, engine.FieldRead{Setting: v.at, Kind: n.kind, Path: n.inObject(path)})
			}
		}
	}
	for _, n := range p.nodes {
		if n.child != nil {
			reads = append(reads, fieldsSet(n.child.object, n.kind, nil)...)
		}
	}
	return slices.Concat(reads, fieldsSet(p.patch, schema.GroupVersionKind{}, nil), fieldsSet(p.status, schema.GroupVersionKind{}, []string{"status"}))
}

// fieldsSet lists the fields of an object that v sets, if it stands at path.
func fieldsSet(v *value, kind schema.GroupVersionKind, path []string) (fields []engine.FieldRead) {
	switch {
	case v == nil:
	case v.hasPlainKeys():
		for _, f := range v.fields {
			fields = append(fields, fieldsSet(f.value, kind, slices.Concat(path, []string{f.key.plain()}))...)
		}
	case len(v.items) > 0:
		for _, item := range v.items {
			fields = append(fields, fieldsSet(item, kind, slices.Concat(path, []string{expression.Each}))...)
		}
	default:
		fields = append(fields, engine.FieldRead{Setting: v.at, Kind: kind, Path: path})
	}
	return fields
}

// objectFields returns the paths of the watched object that the program needs, or nil if it needs all of it.
func (p *program) objectFields() []string {
	fields := []string{"metadata"}
	if p.writesStatus() {
		fields = append(fields, "status")
	}
	for _, read := range p.FieldReads() {
		if !read.Kind.Empty() {
			continue
		}
		// A path names only keys, so it ends before an item of a list, or a key that would need quotes.
		plain := read.Path
		if i := slices.IndexFunc(plain, func(key string) bool { return !nodeName.MatchString(key) }); i >= 0 {
			plain = plain[:i]
		}
		path := strings.Join(plain, ".")
		if _, err := fieldpath.Parse(path); err != nil {
			return nil
		}
		if !slices.Contains([]string{"apiVersion", "kind", "metadata"}, plain[0]) {
			fields = append(fields, path)
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}
