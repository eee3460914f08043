package template

import (
	"context"
	"encoding/json"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/watchconfig"
)

// maxExactWatches is how many watches a handler runs on inputs before it shares wider ones. A watch costs several goroutines
// and their buffers, which is as much as the metadata of a few hundred objects.
const maxExactWatches = 50

// watchedSource reads through the engine for one evaluation, and sees to it that a change to what was read reconciles the
// object again.
type watchedSource struct {
	*reconciler
	// confirmAfter, if set, gives the time after which the server must have been asked for an input.
	confirmAfter func() time.Time
	watches      []watchconfig.Watch
}

func (s *watchedSource) describe(ctx context.Context, kind schema.GroupVersionKind) (engine.Resource, error) {
	return s.client.Describe(ctx, kind.GroupVersion(), kind.Kind)
}

func (s *watchedSource) upToDate(ctx context.Context, c *desiredChild) (bool, error) {
	return s.parent.Unchanged(ctx, c.asChild())
}

// list reads only once the watch has synced. An earlier read would cost a request, and could miss a deletion.
func (s *watchedSource) list(ctx context.Context, in *input, selection related.Selection, resource engine.Resource) iter.Seq2[json.RawMessage, error] {
	parent := s.parent.Ref.Key()
	s.inputs.AddSelection(parent, selection)
	var w watchconfig.Watch
	var err error
	for _, c := range s.watchesFor(in, selection, resource) {
		var acquired bool
		w = c.Watch
		if acquired, err = s.inputWatches.TryAcquire(parent, w, c.limit); acquired || err != nil {
			break
		}
	}
	if s.watches = append(s.watches, w); err == nil {
		err = s.inputWatches.Await(ctx, w)
	}
	var options []engine.ReadOption
	switch {
	case err != nil, s.confirmAfter == nil:
	case in.annotations != nil:
		err = s.scan(ctx, selection.Query(), s.confirmAfter())
	default:
		options = append(options, engine.Live())
	}
	if err != nil {
		return func(yield func(json.RawMessage, error) bool) { yield(nil, err) }
	}
	return s.client.List(ctx, selection.Query(), options...)
}

// candidate is a watch that can serve an input. It is not started while the handler has limit or more.
type candidate struct {
	watchconfig.Watch
	limit int
}

// watchesFor returns the watches that cover a selection, narrowest first. The last has no limit.
func (h *handler) watchesFor(in *input, selection related.Selection, resource engine.Resource) []candidate {
	exact := ondemand.MetadataWatch(selection.Scope, selection.Selector.String())
	exact.MetadataOnly, exact.AnnotationSelector = false, selection.Query().AnnotationSelector
	all := []candidate{{exact, h.exactWatches}}
	if keys := requiredKeys(selection.Selector); keys != "" && !in.selector.isLiteral() {
		// Selectors that are worked out for each object usually differ only in their values.
		byKeys := h.sharedWatch(in, selection, resource)
		byKeys.LabelSelector = keys
		all = append(all, candidate{byKeys, h.exactWatches + h.exactWatches/5 + 1})
	}
	return append(all, candidate{h.sharedWatch(in, selection, resource), math.MaxInt})
}

// requiredKeys returns a selector for the objects that have every label that this one requires.
func requiredKeys(selector labels.Selector) string {
	var keys []string
	terms, _ := selector.Requirements()
	for _, term := range terms {
		if !term.Matches(labels.Set{}) {
			keys = append(keys, term.Key())
		}
	}
	return strings.Join(slices.Compact(keys), ",")
}

// sharedWatch returns a watch that covers an input for every object: it selects only by what the spec has as plain text. If
// that is neither a name nor a selector, it caches only metadata, and the input is read from the server.
func (h *handler) sharedWatch(in *input, selection related.Selection, resource engine.Resource) watchconfig.Watch {
	scope, selector := engine.Ref{Kind: selection.Scope.Kind}, ""
	if in.name.isLiteral() || in.names.isLiteral() {
		scope.Name = selection.Scope.Name
	}
	if in.selector.isLiteral() {
		selector = selection.Selector.String()
	}
	w := ondemand.MetadataWatch(scope, selector)
	w.AnnotationSelector = selection.Query().AnnotationSelector
	w.MetadataOnly = scope.Name == "" && selector == "" && w.AnnotationSelector == ""
	switch namespace := in.namespace.plain(); {
	case !resource.Namespaced:
	case namespace != "":
		w.Namespaces = []string{namespace}
	default:
		w.Namespaces = h.namespaces
	}
	return w
}

func (s *watchedSource) saw(obj *unstructured.Unstructured) {
	s.inputVersions += versionsOf(obj)
	s.inputs.AddObject(s.parent.Ref.Key(), keyOf(obj), &metav1.ObjectMeta{ResourceVersion: obj.GetResourceVersion(), Labels: obj.GetLabels(), Annotations: obj.GetAnnotations()})
}
