package template

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/watchconfig"
)

// PlanWatches implements [engine.WatchPlanner]. It evaluates the template for each watched object, because only that
// says which inputs are read and which children are made.
func (h *handler) PlanWatches(ctx context.Context, config *rest.Config, feeding []watchconfig.Watch) ([]engine.PlannedWatch, error) {
	if !slices.ContainsFunc(h.nodes, func(n *node) bool { return n.variable == nil }) {
		return nil, nil
	}
	conn, err := connection.Plain(config)
	if err != nil {
		return nil, err
	}
	p := &planner{
		previewer: previewer{objects: server{conn}, server: server{conn}, inputs: map[engine.Query][]json.RawMessage{}}, handler: h,
		watches: map[string]watchconfig.Watch{}, made: map[*node]map[engine.Key]*unstructured.Unstructured{},
	}
	for _, w := range parentWatches(feeding) {
		err := p.eachSelected(ctx, w, func(obj *unstructured.Unstructured) error { return p.evaluate(ctx, obj) })
		// The watch's own row reports a refusal and an absent kind.
		if _, refused := errors.AsType[*apierrors.StatusError](err); err != nil && !refused && !errors.Is(err, engine.ErrKindNotServed) {
			return nil, fmt.Errorf("watch %s: %w", w.Name, err)
		}
	}
	return p.result(), nil
}

// planner is the source of the evaluations for a plan. It notes what a running handler would cache.
type planner struct {
	previewer
	handler *handler
	// watches are keyed by what they select, and named after the first input that needed them.
	watches map[string]watchconfig.Watch
	// made holds each child as it is now or, if it does not exist yet, as it would be sent.
	made map[*node]map[engine.Key]*unstructured.Unstructured
}

// evaluate leaves out what the template cannot work out for an object, which render reports.
func (p *planner) evaluate(ctx context.Context, obj *unstructured.Unstructured) error {
	var existing []*unstructured.Unstructured
	// What one child's status leads to is found only once that child has been read.
	for again := obj.GetDeletionTimestamp() == nil; again; {
		r, err := (&evaluation{program: p.handler.program, source: p, object: obj, existing: existing, lookAhead: true}).run(ctx)
		if err != nil {
			return ctx.Err()
		}
		again = false
		for _, c := range r.desired {
			if p.made[c.node] == nil {
				p.made[c.node] = map[engine.Key]*unstructured.Unstructured{}
			}
			if p.made[c.node][keyOf(c.object)] != nil {
				continue
			}
			live, _ := p.server.child(ctx, refOf(c.object)) // The plan lists the permissions that are missing.
			if p.made[c.node][keyOf(c.object)] = cmp.Or(live, c.object); live != nil {
				existing, again = append(existing, live), p.handler.readsChildren
			}
		}
	}
	return ctx.Err()
}

// list chooses the watch as [watchedSource.list] does.
func (p *planner) list(ctx context.Context, in *input, s related.Selection, resource engine.Resource) iter.Seq2[json.RawMessage, error] {
	_, known := p.inputs[s.Query()]
	found := p.previewer.list(ctx, in, s, resource)
	if _, read := p.inputs[s.Query()]; read && !known {
		candidates := p.handler.watchesFor(in, s, resource)
		w := candidates[slices.IndexFunc(candidates, func(c candidate) bool {
			return len(p.watches) < c.limit || p.watches[fmt.Sprint(c.Watch)].Name != ""
		})].Watch
		if key := fmt.Sprint(w); p.watches[key].Name == "" {
			w.Name = rowName(p.handler.nodes[slices.IndexFunc(p.handler.nodes, func(n *node) bool { return n.input == in })])
			p.watches[key] = w
		}
	}
	return found
}

func (*planner) upToDate(context.Context, *desiredChild) (bool, error) { return true, nil }

func (*planner) settled(*desiredChild) bool { return false }

func (p *planner) result() (planned []engine.PlannedWatch) {
	for _, key := range slices.Sorted(maps.Keys(p.watches)) {
		planned = append(planned, engine.PlannedWatch{Watch: p.watches[key]})
	}
	for _, n := range p.handler.nodes {
		if made := p.made[n]; len(made) > 0 {
			w := watchconfig.Watch{Name: rowName(n), APIVersion: n.kind.GroupVersion().String(), Kind: n.kind.Kind}
			objects := slices.SortedFunc(maps.Values(made), func(a, b *unstructured.Unstructured) int {
				return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
			})
			planned = append(planned, engine.PlannedWatch{Watch: w, Objects: objects})
		}
	}
	return planned
}

func rowName(n *node) string { return n.section + "." + n.name }
