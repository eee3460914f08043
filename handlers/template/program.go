package template

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
)

// The variables of an expression. The first three are also the sections of the config that hold nodes.
const (
	varInputs    = "inputs"
	varVariables = "variables"
	varChildren  = "children"
	varObject    = "object"
	varItem      = "item"
	varIndex     = "index"
	varSelf      = "self"
	varExisting  = "existing"
)

// program is a compiled config. It does not change once it is built.
type program struct {
	// nodes is in an order in which each comes after those that it refers to.
	nodes []*node
	// guardNodes is how many of the nodes come first because when refers to them.
	guardNodes                    int
	when, status, patch, deleteAt *value
	// readyCondition is the type of the condition that reports on the children, or empty.
	readyCondition string
	childKinds     []schema.GroupVersionKind
	// hasChildren is also set for an empty mapping, which prunes the children of an earlier version of the template.
	hasChildren bool
	// watchesSecrets says that the watched object may be a Secret.
	watchesSecrets bool
	// readsChildren and readsStatus say that a change to a child, or to the object's status, can change the result.
	readsChildren, readsStatus bool
}

// node is an input, a variable or a child. One of those three fields is set.
type node struct {
	section, name string
	// kind is zero for a variable.
	kind     schema.GroupVersionKind
	input    *input
	variable *value
	child    *child
}

type input struct {
	namespace *value
	// One of these three is set, unless annotations is.
	name, names, selector *value
	// annotations may be nil.
	annotations labels.Selector
	optional    bool
}

type child struct {
	object, when, forEach, readyWhen, adoptWhen, recreateWhen *value
	// dependsOn is a list of references to children, which are waited for and never evaluated.
	dependsOn *value
	policy    rollout.Policy
	// whenPerItem says that when refers to item or index.
	whenPerItem bool
	// awaited says that something other than the status refers to the child, so that its readiness matters.
	awaited bool
}

// selects reports whether the input finds its objects by selectors, and not by name.
func (in *input) selects() bool { return in.selector != nil || in.annotations != nil }

func (n *node) at() place { return place{n.section, n.name} }

// settings returns the node's values. forEach comes before those that can refer to its item.
func (n *node) settings() []*value {
	switch {
	case n.input != nil:
		return []*value{n.input.namespace, n.input.name, n.input.names, n.input.selector}
	case n.child != nil:
		return []*value{n.child.forEach, n.child.when, n.child.dependsOn, n.child.object, n.child.readyWhen, n.child.adoptWhen, n.child.recreateWhen}
	}
	return []*value{n.variable}
}

// isList reports whether an input or a child stands for a list of objects.
func (n *node) isList() bool {
	return n.input != nil && n.input.name == nil || n.child != nil && n.child.forEach != nil
}

// settings returns all of the program's values.
func (p *program) settings() []*value {
	var all []*value
	for _, n := range p.nodes {
		all = append(all, n.settings()...)
	}
	return append(all, p.when, p.status, p.patch, p.deleteAt)
}

func (p *program) writesStatus() bool { return p.status != nil || p.readyCondition != "" }

// childOptions tells package children what the template says of pruning.
func (p *program) childOptions() children.Options {
	policies := map[string]children.PrunePolicy{}
	for _, n := range p.nodes {
		if n.child != nil {
			policies[n.name] = n.child.policy.Prune
		}
	}
	return children.Options{
		Prune:      func(_ engine.Key, role string) children.PrunePolicy { return policies[role] },
		Dependents: p.dependents(), Childless: !p.hasChildren, PruneUnselected: true,
	}
}

func (ch *child) namespace() *value { return ch.object.get("metadata", "namespace") }
