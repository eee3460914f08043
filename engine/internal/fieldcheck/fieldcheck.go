// Package fieldcheck says why a path to a field can never have a value: the OpenAPI v3 schema that the API server
// publishes has no such field, or a watch does not cache it. Wherever a schema leaves room for a field, the field is taken
// to exist.
//
// In a path, [expression.Each] stands for any item of a list or any key of a map.
package fieldcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/internal/restjson"
	"github.com/watchwright/watchwright/internal/suggest"
	"github.com/watchwright/watchwright/watchconfig"
)

// Checker checks paths against one cluster. It is not safe for concurrent use.
type Checker struct {
	// client is nil without a cluster.
	client *restjson.Client
	// documents holds the schemas of each group version, which are fetched once.
	documents map[schema.GroupVersion]document
	failures  []string
	// declared holds the spec's own kinds, which may differ from what the cluster has so far.
	declared map[schema.GroupVersionKind]*node
}

// New sends no request. The CRDs take the place of the cluster's schemas for their kinds.
func New(config *rest.Config, crds []*crd.Definition) (*Checker, error) {
	client, err := restjson.New(config)
	return &Checker{client: client, documents: map[schema.GroupVersion]document{}, declared: schemasOf(crds)}, err
}

// Offline returns a checker that knows only the kinds of these CRDs, and does not ask what a watch keeps.
func Offline(crds []*crd.Definition) *Checker { return &Checker{declared: schemasOf(crds)} }

// Unchecked says which of the schemas that were needed could not be read. Their kinds were allowed any field.
func (c *Checker) Unchecked() []string { return c.failures }

// Declared checks a path in a whole object.
func (c *Checker) Declared(ctx context.Context, kind schema.GroupVersionKind, path []string) error {
	return c.Cached(ctx, watchconfig.Watch{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind}, path)
}

// Named checks one of a watch's fields or indexes. Watches that feed one handler often list the same fields, so the kind
// of any of the others that shares a handler may have it instead.
func (c *Checker) Named(ctx context.Context, w watchconfig.Watch, others []watchconfig.Watch, field string) error {
	err := c.named(ctx, w.GroupVersionKind(), field)
	for _, other := range others {
		shares := slices.ContainsFunc(other.Handlers, func(name string) bool { return slices.Contains(w.Handlers, name) })
		if err != nil && shares && slices.Contains(other.Fields, field) && c.named(ctx, other.GroupVersionKind(), field) == nil {
			return nil
		}
	}
	return err
}

// named checks a path that passes through lists without saying so.
func (c *Checker) named(ctx context.Context, kind schema.GroupVersionKind, field string) error {
	path, err := fieldpath.Parse(field)
	if err != nil {
		return err
	}
	for {
		_, m := c.schemaOf(ctx, kind).walk(path)
		if m == nil {
			return nil
		}
		if m.at.Type != "array" {
			return m.explain(kind, path)
		}
		path = slices.Insert(path, m.depth, expression.Each)
	}
}

// Cached checks a path in an object as a watch holds it.
func (c *Checker) Cached(ctx context.Context, w watchconfig.Watch, path []string) error {
	keys, m := c.schemaOf(ctx, w.GroupVersionKind()).walk(path)
	switch {
	case m != nil:
		return m.explain(w.GroupVersionKind(), path)
	case c.client == nil, len(keys) == 0, keys[0] == "apiVersion", keys[0] == "kind":
		return nil
	case keys[0] == "metadata":
		if len(keys) > 1 && keys[1] == "managedFields" {
			return errors.New("metadata.managedFields is dropped from every object as it is read")
		}
		return nil
	case w.MetadataOnly:
		return leftOut{fmt.Errorf("the watch %s is metadataOnly, so it does not keep %s", w.Name, spell(path))}
	}
	kept, err := fieldpath.ParseAll(w.Fields)
	// A path that leads to a kept field is fine too, since has() and macros select what is above the fields that they read.
	overlaps := func(k []string) bool { n := min(len(k), len(keys)); return slices.Equal(k[:n], keys[:n]) }
	if err != nil || len(kept) == 0 || slices.ContainsFunc(kept, overlaps) {
		return err
	}
	return leftOut{fmt.Errorf("the watch %s does not keep %s; add it to the watch's fields", w.Name, spell(keys))}
}

// leftOut is the error for a field that its kind has.
type leftOut struct{ error }

// Reconciled checks a path in the objects that some watches queue. One expression may serve several kinds, so the path
// needs to work for only one of them.
func (c *Checker) Reconciled(ctx context.Context, watches []watchconfig.Watch, path []string) error {
	var likeliest error
	for _, w := range watches {
		err := c.Declared(ctx, w.Subject(), path)
		for _, same := range watches {
			if same.Owner == nil && same.GroupVersionKind() == w.Subject() {
				err = cmp.Or(err, c.Cached(ctx, same, path))
			}
		}
		if err == nil {
			return nil
		}
		if likeliest == nil || closeness(err) > closeness(likeliest) {
			likeliest = err
		}
	}
	return likeliest
}

// closeness ranks the errors that several kinds give for one path, to find the kind that the path was meant for.
func closeness(err error) int {
	switch {
	case errors.As(err, new(leftOut)):
		return 2
	case errors.As(err, new(misspelt)):
		return 1
	}
	return 0
}

// misspelt is the error for a field whose name is close to that of another.
type misspelt struct{ error }

func (m *mismatch) explain(kind schema.GroupVersionKind, path []string) error {
	field, problem := path[m.depth], fmt.Sprintf("%s has no field %s", kind.Kind, spell(path[:m.depth+1]))
	switch known := m.at.fields(); {
	case m.at.Type == "array":
		return fmt.Errorf("%s; %s is a list, so select an item first", problem, spell(path[:m.depth]))
	case len(known) == 0:
		return fmt.Errorf("%s; %s is of type %s", problem, spell(path[:m.depth]), m.at.Type)
	case suggest.Closest(field, known) != "":
		return misspelt{fmt.Errorf("%s; %s", problem, suggest.Hint(field, known))}
	default:
		return fmt.Errorf("%s; %s", problem, suggest.Hint(field, known))
	}
}

func spell(path []string) string {
	var b strings.Builder
	for _, step := range path {
		switch {
		case step == expression.Each:
			b.WriteString(step)
		case strings.ContainsFunc(step, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`./[]"`, r) }):
			fmt.Fprintf(&b, "[%q]", step)
		default:
			b.WriteString("." + step)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}
