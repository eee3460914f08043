package template

import (
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
	"github.com/watchwright/watchwright/internal/expression"
)

// desiredChild is one object that a child of the template stands for.
type desiredChild struct {
	node     *node
	object   *unstructured.Unstructured
	resource engine.Resource
	// live is nil if the object has no such child yet.
	live *unstructured.Unstructured
	// vars has the item and the index.
	vars expression.Vars
	// unready says that live exists and does not meet its readyWhen. It is worked out only for a rolling update.
	unready bool
	// recheck reports whether another version of the child meets it.
	recheck func(*unstructured.Unstructured) bool
	// recreate says that live meets its recreateWhen.
	recreate bool
	// adopt evaluates adoptWhen.
	adopt func(existing *unstructured.Unstructured) (bool, error)
	// after is set if this was worked out by looking ahead.
	after *problem
}

func (c *desiredChild) sensitive() bool { return holdsSecret(c.node.child.object) }

func (c *desiredChild) policy() rollout.Policy {
	policy := c.node.child.policy
	if c.recreate {
		policy.UpdateStrategy = children.Recreate
	}
	return policy
}

func (c *desiredChild) asChild() children.Child {
	return children.Child{Object: c.object, UpdateStrategy: c.policy().Method(), Sensitive: c.sensitive(), Strict: true, Adopt: c.adopt}
}

func asChildren(desired []*desiredChild) []rollout.Child {
	set := make([]rollout.Child, len(desired))
	for i, c := range desired {
		set[i] = rollout.Child{Child: c.asChild(), Live: c.live, Policy: c.policy(), Unready: c.unready, Recheck: c.recheck}
	}
	return set
}

// evaluateChild returns the problem that whatever refers to the child must wait for.
func (e *evaluation) evaluateChild(ctx context.Context, n *node) error {
	desired, err := e.desire(ctx, n)
	if err != nil {
		e.undecided = append(e.undecided, n.name)
		// The status can still report on the children that exist.
		e.setObjects(n, slices.DeleteFunc(slices.Clone(e.existing), func(live *unstructured.Unstructured) bool { return !n.made(live) }))
		if fatal := e.noteWait(n.at(), err); fatal != nil {
			return fatal
		}
		return err
	}
	if e.desired = append(e.desired, desired...); len(e.desired) > maxChildren {
		return limitf(n.at(), "the template makes more than its limit of %d children", maxChildren)
	}
	var seen []*unstructured.Unstructured
	for _, c := range desired {
		e.names[keyOf(c.object)], c.after = n.name, e.assumed
		if e.readsChildren && e.lookAhead {
			seen = append(seen, c.expected())
		} else if e.readsChildren && c.live != nil {
			seen = append(seen, c.live)
		}
	}
	e.setObjects(n, seen)
	for _, c := range desired {
		if n.child.policy.Rolling() && c.live != nil {
			c.recheck = func(updated *unstructured.Unstructured) bool { return e.checkReadyWhen(c, updated) == nil }
			err := e.checkReadyWhen(c, c.live)
			if _, c.unready = e.asProblem(err); err != nil && !c.unready {
				return err
			}
		}
		if e.readyCondition != "" {
			err := e.checkHealth(c)
			if p, isProblem := e.asProblem(err); isProblem {
				e.unhealthy = append(e.unhealthy, wait{n.at(), p})
			} else if err != nil {
				return err
			}
		}
	}
	if !n.child.awaited {
		return nil
	}
	for _, c := range desired {
		if err := e.checkReady(ctx, c); err != nil {
			return err
		}
	}
	if e.assumed != nil {
		return e.assumed
	}
	return nil
}

// made reports whether an existing child was made for this child of the template.
func (n *node) made(live *unstructured.Unstructured) bool {
	return live.GroupVersionKind() == n.kind && live.GetAnnotations()[children.RoleAnnotation] == n.name
}

// desire returns all the objects that a child stands for, or none and an error.
func (e *evaluation) desire(ctx context.Context, n *node) ([]*desiredChild, error) {
	if !n.child.whenPerItem {
		if wanted, err := e.test(n.child.when, e.vars); !wanted {
			return nil, err
		}
	}
	scopes, err := e.scopes(n.child.forEach)
	if err != nil {
		return nil, err
	}
	var desired []*desiredChild
	own := map[engine.Key]bool{}
	for _, vars := range scopes {
		if n.child.whenPerItem {
			if wanted, err := e.test(n.child.when, vars); err != nil {
				return nil, err
			} else if !wanted {
				continue
			}
		}
		c, err := e.buildChild(ctx, n, vars)
		if err != nil {
			return nil, err
		}
		key := keyOf(c.object)
		if other := e.names[key]; other != "" {
			return nil, problemf(n.at(), failed, "it makes %s, as children.%s does", key, other)
		} else if own[key] {
			return nil, problemf(n.at(), failed, "it makes %s for more than one item", key)
		}
		own[key], c.live, desired = true, e.byKey[key], append(desired, c)
		if c.live != nil {
			if c.recreate, err = e.testObject(n.child.recreateWhen, vars, varSelf, c.live); err != nil {
				return nil, err
			}
		}
	}
	return desired, nil
}

// scopes returns the variables for each item of forEach, or one set if there is no forEach.
func (e *evaluation) scopes(forEach *value) ([]expression.Vars, error) {
	if forEach == nil {
		return []expression.Vars{e.vars}, nil
	}
	if err := e.await(forEach); err != nil {
		return nil, err
	}
	var items []any
	if forEach.bare != nil {
		values, err := forEach.bare.List(e.vars, maxForEach)
		if err != nil {
			return nil, classify(forEach.at, err)
		}
		for _, v := range values {
			items = append(items, v)
		}
	} else {
		out, _, err := e.build(forEach, e.vars, keepEmptied)
		if items, _ = out.([]any); err != nil {
			return nil, err
		}
	}
	scopes := make([]expression.Vars, len(items))
	for i, item := range items {
		scopes[i] = maps.Clone(e.vars)
		scopes[i][varItem], scopes[i][varIndex] = item, int64(i)
	}
	return scopes, nil
}

func (e *evaluation) buildChild(ctx context.Context, n *node, vars expression.Vars) (*desiredChild, error) {
	template := n.child.object
	if err := e.await(template, n.child.dependsOn); err != nil {
		return nil, err
	}
	resource, err := e.resourceOf(ctx, n)
	if err != nil {
		return nil, err
	}
	before := e.outputBytes
	fields, err := e.buildMap(template, vars, keepEmptied)
	if _, isProblem := e.asProblem(err); isProblem && e.namesSuffice {
		fields = map[string]any{"apiVersion": n.kind.GroupVersion().String(), "kind": n.kind.Kind}
		fields["metadata"], _, err = e.build(template.get("metadata"), vars, keepEmptied)
	}
	if err != nil {
		return nil, err
	}
	if e.outputBytes-before > maxChildBytes {
		return nil, limitf(template.at, "the object is over its limit of %d MiB", maxChildBytes>>20)
	}
	metadata, _ := fields["metadata"].(map[string]any)
	name, _ := metadata["name"].(string)
	switch inMetadata := template.get("metadata"); {
	case name == "":
		return nil, problemf(inMetadata.at, failed, "the name is empty, or is not a string")
	case len(name) > validation.DNS1123SubdomainMaxLength,
		// Errors name the child, so a name that the server would refuse must not come from a Secret.
		(inMetadata.secret || holdsSecret(inMetadata.get("name"))) && len(validation.IsDNS1123Subdomain(name)) > 0:
		return nil, problemf(inMetadata.at, failed, "the name is not valid")
	}
	namespace, err := e.reach(n, resource, n.child.namespace(), metadata["namespace"])
	if err != nil {
		return nil, err
	}
	obj := &unstructured.Unstructured{Object: fields}
	obj.SetNamespace(namespace)
	if metadata["annotations"] == nil {
		metadata["annotations"] = map[string]any{}
	}
	if unstructured.SetNestedField(metadata, n.name, "annotations", children.RoleAnnotation) != nil {
		return nil, problemf(template.at, failed, "its annotations are not a map")
	}
	return &desiredChild{node: n, object: obj, resource: resource, vars: vars, adopt: e.adopter(n, vars)}, nil
}

// adopter returns the test of adoptWhen. Without that a template adopts nothing, not even what the object's own controller made.
func (e *evaluation) adopter(n *node, vars expression.Vars) func(*unstructured.Unstructured) (bool, error) {
	return func(existing *unstructured.Unstructured) (bool, error) {
		return e.testObject(n.child.adoptWhen, vars, varExisting, existing)
	}
}

// testObject evaluates a condition on an object in the cluster. It is false if it is absent, or reads a field that is.
func (e *evaluation) testObject(condition *value, vars expression.Vars, name string, obj *unstructured.Unstructured) (bool, error) {
	if condition == nil {
		return false, nil
	}
	vars = maps.Clone(vars)
	vars[name] = obj.Object
	holds, err := e.test(condition, vars)
	if p, isProblem := errors.AsType[*problem](err); isProblem && p.severity == missing {
		return false, nil
	}
	return holds, err
}

// expected returns the child as it will probably be once it has been applied.
func (c *desiredChild) expected() *unstructured.Unstructured {
	if c.live == nil {
		return c.object
	}
	return &unstructured.Unstructured{Object: overlay(c.live.Object, c.object.Object)}
}

func overlay(base, top map[string]any) map[string]any {
	out := maps.Clone(base)
	for key, value := range top {
		below, wasMap := base[key].(map[string]any)
		if above, isMap := value.(map[string]any); isMap && wasMap {
			value = overlay(below, above)
		}
		out[key] = value
	}
	return out
}

// undesired returns those of the existing children that the result does not desire.
func (r *result) undesired(existing []*unstructured.Unstructured) []*unstructured.Unstructured {
	desired := sets.New[*unstructured.Unstructured]()
	for _, c := range r.desired {
		desired.Insert(c.live)
	}
	return slices.DeleteFunc(slices.Clone(existing), desired.Has)
}

// withoutInvalid leaves out each child of the template that makes an invalid object, and counts it as undecided.
func (r *result) withoutInvalid(check func(*desiredChild) error) []*desiredChild {
	for _, c := range r.desired {
		if err := check(c); errors.Is(err, children.ErrInvalid) && !slices.Contains(r.undecided, c.node.name) {
			r.waits, r.undecided = append(r.waits, wait{c.node.at(), problemf(c.node.at(), failed, "%v", err)}), append(r.undecided, c.node.name)
		}
	}
	return slices.DeleteFunc(slices.Clone(r.desired), func(c *desiredChild) bool { return slices.Contains(r.undecided, c.node.name) })
}
