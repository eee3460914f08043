package simulation

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

// Each visits a copy of each object that has a query's kind, namespace, labels, annotations and fields.
func (c *Cluster) Each(_ context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error {
	byLabel, err := labels.Parse(q.LabelSelector)
	if err != nil {
		return err
	}
	byAnnotation, err := labels.Parse(q.AnnotationSelector)
	if err != nil {
		return err
	}
	byField, err := fields.ParseSelector(q.FieldSelector)
	if err != nil {
		return err
	}
	for _, key := range c.candidates(q, byLabel, byAnnotation, byField) {
		obj := c.objects[key]
		if obj.Unstructured == nil || obj.GroupVersionKind() != q.Kind || !slices.Contains([]string{"", key.Namespace}, q.Namespace) {
			continue
		}
		have := fields.Set{}
		for _, required := range byField.Requirements() {
			have[required.Field] = fieldText(obj.Unstructured, required.Field)
		}
		if byLabel.Matches(labels.Set(obj.GetLabels())) && byAnnotation.Matches(labels.Set(obj.GetAnnotations())) && byField.Matches(have) {
			if err := visit(obj.DeepCopy()); err != nil {
				return err
			}
		}
	}
	return nil
}

// term is a kind, alone or with a namespace, a name, a label or the key of an annotation.
type term struct {
	engine.Key
	label, annotation string
}

func termsOf(key engine.Key, set, annotations labels.Set) []term {
	kind, inNamespace, named := key, key, key
	kind.Namespace, kind.Name, inNamespace.Name, named.Namespace = "", "", "", ""
	terms := []term{{Key: kind}, {Key: inNamespace}, {Key: named}, {Key: key}}
	for name, value := range set {
		terms = append(terms, term{Key: kind, label: name + "=" + value})
	}
	for name := range annotations {
		terms = append(terms, term{Key: kind, annotation: name})
	}
	return terms
}

// candidates returns the objects under the rarest term that a query requires.
func (c *Cluster) candidates(q engine.Query, byLabel, byAnnotation labels.Selector, byField fields.Selector) []engine.Key {
	name, _ := byField.RequiresExactMatch("metadata.name")
	required := labels.Set{}
	requirements, _ := byLabel.Requirements()
	for _, r := range requirements {
		if value, exact := byLabel.RequiresExactMatch(r.Key()); exact {
			required[r.Key()] = value
		}
	}
	annotated := labels.Set{}
	requirements, _ = byAnnotation.Requirements()
	for _, r := range requirements {
		if !r.Matches(labels.Set{}) {
			annotated[r.Key()] = ""
		}
	}
	terms := termsOf(engine.Ref{Kind: q.Kind, Namespace: q.Namespace, Name: name}.Key(), required, annotated)
	rarest := slices.MinFunc(terms, func(a, b term) int { return len(c.index[a]) - len(c.index[b]) })
	return c.oldestFirst(maps.Keys(c.index[rarest]))
}

func (c *Cluster) oldestFirst(keys iter.Seq[engine.Key]) []engine.Key {
	return slices.SortedFunc(keys, func(a, b engine.Key) int { return c.objects[a].created - c.objects[b].created })
}

// fieldText returns a field as a field selector sees it.
func fieldText(obj *unstructured.Unstructured, path string) string {
	if found, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...); found != nil {
		return fmt.Sprint(found)
	}
	return ""
}

// KindsOf returns a watch's kind or, for the kind "*", those of the objects in its group.
func (c *Cluster) KindsOf(w watchconfig.Watch) (kinds []schema.GroupVersionKind) {
	if !w.AllKinds() {
		return []schema.GroupVersionKind{w.GroupVersionKind()}
	}
	for _, obj := range c.All() {
		if kind := obj.GroupVersionKind(); w.Covers(kind.GroupKind()) && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// Lister is [Cluster.Each], or the same for an API server.
type Lister func(ctx context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error

// EachSelected visits the objects of some kinds that a watch selects.
func EachSelected(ctx context.Context, each Lister, w watchconfig.Watch, kinds []schema.GroupVersionKind, visit func(*unstructured.Unstructured) error) (err error) {
	namespaces := slices.Clone(w.Namespaces)
	if w.NamespaceSelector != "" {
		err = each(ctx, engine.Query{Kind: wellknown.Namespace, LabelSelector: w.NamespaceSelector}, func(namespace *unstructured.Unstructured) error {
			namespaces = append(namespaces, namespace.GetName())
			return nil
		})
	} else if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	for _, kind := range kinds {
		// The list is read to its end first. Its continue token could expire while the objects are being worked on.
		var selected []*unstructured.Unstructured
		for i := 0; err == nil && i < len(namespaces); i++ {
			q := engine.Query{Kind: kind, Namespace: namespaces[i], LabelSelector: w.LabelSelector, FieldSelector: w.FieldSelector, AnnotationSelector: w.AnnotationSelector}
			err = each(ctx, q, func(obj *unstructured.Unstructured) error {
				selected = append(selected, obj)
				return nil
			})
		}
		for i := 0; err == nil && i < len(selected); i++ {
			err = visit(selected[i])
		}
	}
	return err
}
