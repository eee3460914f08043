package template

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/suggest"
)

// link finds the nodes that each expression refers to.
func (c *compiler) link() {
	bySection := map[string][]*node{}
	for _, n := range c.nodes {
		bySection[n.section] = append(bySection[n.section], n)
	}
	for v := range expressions(c.settings()...) {
		for _, path := range v.paths() {
			if path.Variable != varInputs && path.Variable != varVariables && path.Variable != varChildren {
				continue
			}
			found := bySection[path.Variable]
			if len(path.Fields) > 0 && path.Fields[0] != expression.Each {
				i := slices.IndexFunc(found, func(n *node) bool { return n.name == path.Fields[0] })
				if i < 0 {
					c.unknownName(v, path, found)
					break
				}
				found = found[i : i+1]
			}
			for _, n := range found {
				if !slices.Contains(v.needs, n) {
					v.needs = append(v.needs, n)
				}
			}
		}
	}
}

func (c *compiler) unknownName(v *value, path expression.Path, known []*node) {
	hint := "the template has no " + path.Variable
	if len(known) > 0 {
		var names []string
		for _, n := range known {
			names = append(names, n.name)
		}
		hint = suggest.Hint(path.Fields[0], names)
	}
	c.failf(v.at, "%s.%s is not defined; %s", path.Variable, path.Fields[0], hint)
}

// order sorts the nodes so that each comes after those that it refers to, and reports a cycle.
func (c *compiler) order() {
	var sorted, trail []*node
	done := map[*node]bool{}
	var visit func(*node)
	visit = func(n *node) {
		if done[n] {
			return
		}
		trail = append(trail, n)
		for v := range expressions(n.settings()...) {
			for _, needed := range v.needs {
				if start := slices.Index(trail, needed); start >= 0 {
					c.reportCycle(v, trail[start:])
				} else {
					visit(needed)
				}
			}
		}
		trail, sorted, done[n] = trail[:len(trail)-1], append(sorted, n), true
	}
	for v := range expressions(c.when) {
		for _, n := range v.needs {
			visit(n)
		}
	}
	if c.guardNodes = len(sorted); slices.ContainsFunc(sorted, func(n *node) bool { return n.child != nil }) {
		c.failf(c.when.at, "decides whether there are any children, so it cannot refer to one")
	}
	for _, n := range c.nodes {
		visit(n)
	}
	c.nodes = sorted
	c.markAwaited()
}

func (c *compiler) reportCycle(closing *value, cycle []*node) {
	if n := cycle[0]; len(cycle) == 1 && n.child != nil && closing == n.child.readyWhen {
		c.failf(closing.at, "refers to its own child; write self")
		return
	}
	var names []string
	for _, n := range slices.Concat(cycle, cycle[:1]) {
		names = append(names, n.at().String())
	}
	c.failf(closing.at, "the references form a cycle: %s", strings.Join(names, " → "))
}

// markAwaited finds the children that something other than the status refers to, perhaps through variables.
func (p *program) markAwaited() {
	awaited := map[*node]bool{}
	mark := func(values ...*value) {
		for v := range expressions(values...) {
			for _, n := range v.needs {
				awaited[n] = true
			}
		}
	}
	mark(p.patch, p.deleteAt)
	for _, n := range slices.Backward(p.nodes) {
		if n.variable == nil || awaited[n] {
			mark(n.settings()...)
		}
		if n.child != nil {
			n.child.awaited = awaited[n]
		}
	}
}

// dependents maps the name of each child to the children that refer to it, directly or through other nodes.
func (p *program) dependents() map[string][]string {
	dependents, needs := map[string][]string{}, map[*node]sets.Set[*node]{}
	for _, n := range p.nodes {
		needs[n] = sets.New[*node]()
		for v := range expressions(n.settings()...) {
			for _, needed := range v.needs {
				needs[n] = needs[n].Union(needs[needed]).Insert(needed)
			}
		}
		for needed := range needs[n] {
			if n.child != nil && needed.child != nil {
				dependents[needed.name] = append(dependents[needed.name], n.name)
			}
		}
	}
	return dependents
}
