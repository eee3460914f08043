package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// resourceOf returns a problem for a kind that is not served. Its objects may still exist, so they must not count as absent.
func (e *evaluation) resourceOf(ctx context.Context, n *node) (engine.Resource, error) {
	resource, err := e.source.describe(ctx, n.kind)
	switch {
	case errors.Is(err, engine.ErrKindNotServed):
		return resource, problemf(n.at(), unserved, "the server does not serve %s %s", n.kind.GroupVersion(), n.kind.Kind)
	case err == nil && resource.Kind != n.kind:
		// Discovery also accepts a plural, which would get past allowSecrets.
		return resource, problemf(n.at(), failed, "the kind is spelled %s", resource.Kind.Kind)
	}
	return resource, err
}

// reach returns the namespace of an input or a child, given what its setting yielded. That of a namespaced object must be the
// object's own, unless the spec has it as plain text or the object has made it.
func (e *evaluation) reach(n *node, resource engine.Resource, setting *value, yielded any) (string, error) {
	own := e.object.GetNamespace()
	namespace, isText := yielded.(string)
	switch namespace = cmp.Or(namespace, own); {
	case !resource.Namespaced:
		return "", nil
	case namespace == "" && setting == nil && n.input != nil && n.input.selects():
		return metav1.NamespaceAll, nil
	case namespace == "":
		return "", problemf(n.at(), failed, "it needs a namespace, because the watched object has none")
	case !isText && yielded != nil, len(validation.IsDNS1123Label(namespace)) > 0:
		return "", problemf(n.at(), failed, "its namespace is not a valid name")
	case own != "" && namespace != own && namespace != setting.plain() && !e.madeNamespace(namespace):
		return "", problemf(n.at(), failed, "it must be in the watched object's namespace, unless the spec names another as plain text, "+
			"or refers to a child that is a Namespace which was made for this object")
	}
	return namespace, nil
}

// madeNamespace reports whether a Namespace is the object's own child. One that existed already is only shared, and may be anyone's.
func (e *evaluation) madeNamespace(name string) bool {
	key := engine.Ref{Kind: wellknown.Namespace, Name: name}.Key()
	if live := e.byKey[key]; live != nil && e.standIns == nil {
		return children.MadeFor(live, e.object)
	}
	return e.lookAhead && e.names[key] != ""
}

func (e *evaluation) readInput(ctx context.Context, n *node) error {
	if err := e.await(n.settings()...); err != nil {
		return err
	}
	resource, err := e.resourceOf(ctx, n)
	if err != nil {
		return err
	}
	selections, err := e.selections(n, resource)
	if err != nil {
		return err
	}
	var found []*unstructured.Unstructured
	for _, s := range selections {
		if found, err = e.readSelection(ctx, n, s, resource, found); err != nil {
			return err
		}
	}
	slices.SortFunc(found, func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	})
	switch {
	case n.isList() || len(found) > 0:
		e.setObjects(n, found)
	case n.input.optional:
		e.values[varInputs][n.name] = nil
	case len(selections) == 0:
		return problemf(n.at(), missing, "its name is empty")
	case holdsSecret(n.settings()...):
		return problemf(n.at(), missing, "the %s does not exist", n.kind.Kind)
	default:
		return problemf(n.at(), missing, "%s does not exist", selections[0].Scope)
	}
	if e.assumed != nil {
		return e.assumed
	}
	return nil
}

// setObjects makes objects the value of an input or a child.
func (e *evaluation) setObjects(n *node, objects []*unstructured.Unstructured) {
	items := make([]any, len(objects))
	for i, obj := range objects {
		items[i] = wellknown.WithoutInventory(obj).Object
	}
	if n.isList() {
		e.values[n.section][n.name] = items
	} else if len(items) > 0 {
		e.values[n.section][n.name] = items[0]
	}
}

func (e *evaluation) readSelection(ctx context.Context, n *node, s related.Selection, resource engine.Resource, found []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	for data, err := range e.source.list(ctx, n.input, s, resource) {
		if err != nil && holdsSecret(n.settings()...) {
			return nil, fmt.Errorf("%s: it cannot be read; the reason is withheld, as it may quote a name that comes from a Secret", n.at())
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", n.at(), err)
		}
		// These are not limitErrors, which wait for an event: none would come if an object that was not read went away.
		if e.inputObjects++; e.inputObjects > maxInputObjects {
			return nil, fmt.Errorf("%s: the inputs are over their limit of %d objects; nothing was changed", n.at(), maxInputObjects)
		}
		if e.inputBytes += len(data); e.inputBytes > maxInputBytes {
			return nil, fmt.Errorf("%s: the inputs are over their limit of %d MiB; nothing was changed", n.at(), maxInputBytes>>20)
		}
		obj := &unstructured.Unstructured{}
		if err := json.Unmarshal(data, &obj.Object); err != nil {
			return nil, fmt.Errorf("%s: %w", n.at(), err)
		}
		obj.SetGroupVersionKind(n.kind)
		e.source.saw(obj)
		found = append(found, obj)
	}
	return found, nil
}

// selections returns one selection for an input's selector, or for each of its names.
func (e *evaluation) selections(n *node, resource engine.Resource) ([]related.Selection, error) {
	in, scope := n.input, engine.Ref{Kind: n.kind}
	namespace, _, err := e.build(in.namespace, e.vars, keepEmptied)
	if err == nil {
		scope.Namespace, err = e.reach(n, resource, in.namespace, namespace)
	}
	if err != nil {
		return nil, err
	}
	setting := cmp.Or(in.name, in.names, in.selector)
	if setting == nil {
		return []related.Selection{{Scope: scope, Selector: labels.Everything(), Annotations: in.annotations}}, nil
	}
	out, _, err := e.build(setting, e.vars, keepEmptied)
	if err != nil {
		return nil, err
	}
	if in.selector != nil {
		selector, err := toSelector(out)
		if err != nil {
			return nil, problemf(setting.at, failed, "the label selector is empty or malformed") // err would quote it.
		}
		return []related.Selection{{Scope: scope, Selector: selector, Annotations: in.annotations}}, nil
	}

	names, isList := out.([]any)
	switch {
	case in.name != nil:
		names = []any{out}
	case !isList && out != nil:
		return nil, problemf(setting.at, failed, "it must yield a list")
	case len(names) > maxInputObjects:
		return nil, limitf(setting.at, "the list has %d names; the limit is %d", len(names), maxInputObjects)
	}
	var selections []related.Selection
	seen := map[string]bool{"": true} // An empty name would select every object.
	for _, item := range names {
		name, isText := item.(string)
		if !isText && item != nil || len(name) > validation.DNS1123SubdomainMaxLength || len(content.IsPathSegmentName(name)) > 0 {
			return nil, problemf(setting.at, failed, "it yields something that is not the name of an object")
		}
		if scope.Name = name; !seen[name] {
			seen[name], selections = true, append(selections, related.Selection{Scope: scope, Selector: labels.Everything()})
		}
	}
	return selections, nil
}

// toSelector takes kubectl's syntax, a map of labels, or a LabelSelector. It refuses one that would select everything.
func toSelector(written any) (selector labels.Selector, err error) {
	switch written := written.(type) {
	case string:
		selector, err = labels.Parse(written)
	case map[string]any:
		if written["matchLabels"] == nil && written["matchExpressions"] == nil {
			written = map[string]any{"matchLabels": written}
		}
		var typed metav1.LabelSelector
		if err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(written, &typed, true); err == nil {
			selector, err = metav1.LabelSelectorAsSelector(&typed)
		}
	default:
		err = errors.New("must be a string or a mapping")
	}
	if err == nil && selector.Empty() {
		err = errors.New("must not be empty")
	}
	return selector, err
}
