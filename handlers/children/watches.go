package children

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
	"github.com/watchwright/watchwright/watchconfig"
)

func (p *Parent) childWatch(e entry) watchconfig.Watch {
	scope := engine.Ref{Kind: e.ref().Kind}
	if p.m.limitedToNamespaces() {
		scope.Namespace = e.namespace
	}
	w := ondemand.MetadataWatch(scope, labels.Set{handlerLabel: string(p.m.name), parentKindLabel: p.Ref.Kind.Kind}.String())
	_, shown := p.shown[e.GroupKind]
	w.MetadataOnly = !shown
	w.Owner = &watchconfig.Owner{APIVersion: p.Ref.Kind.GroupVersion().String(), Kind: p.Ref.Kind.Kind, Annotation: parentAnnotation}
	return w
}

// watch is called only for a child that is verified or desired, so that a forged inventory cannot start a watch.
func (p *Parent) watch(e entry) error {
	if p.awaited[engine.Ref{Kind: e.ref().Kind, Namespace: e.namespace}] {
		return nil
	}
	return p.m.childWatches.Acquire(p.Ref.Key(), p.childWatch(e))
}

// awaitWatch starts the watch on a child and waits for it, because a watch sends no event for a deletion before its first list.
// After a failure, which the watch's status reports, reads go to the server.
func (p *Parent) awaitWatch(ctx context.Context, e entry) {
	scope := engine.Ref{Kind: e.ref().Kind, Namespace: e.namespace}
	if _, done := p.awaited[scope]; done || p.owner.inventory[e.id].uid == shared {
		return
	}
	w := p.childWatch(e)
	p.awaited[scope] = p.m.childWatches.Acquire(p.Ref.Key(), w) == nil && p.m.childWatches.Await(ctx, w) == nil
}

// retryUnwatched reconciles the parent again, with backoff, for as long as a watch on its children is failing.
func (p *Parent) retryUnwatched(result engine.Result) engine.Result {
	const maxDoublings = 8
	if !slices.Contains(slices.Collect(maps.Values(p.awaited)), false) {
		p.state.unwatched = 0
		return result
	}
	delay := time.Second << p.state.unwatched
	p.state.unwatched = min(p.state.unwatched+1, maxDoublings)
	return engine.Result{RequeueAfter: min(delay, cmp.Or(result.RequeueAfter, delay))}
}

// updateWatches runs after each reconcile. It releases the watches on kinds of which the parent has no children left. It
// also watches an unselected parent by name if it has the finalizer or is paused, because nothing else would report its deletion
// or the end of the pause.
func (p *Parent) updateWatches() error {
	var wanted []watchconfig.Watch
	seen := sets.New[engine.Ref]()
	for _, e := range slices.AppendSeq(p.blocked, maps.Values(p.owner.inventory)) {
		if scope := (engine.Ref{Kind: e.ref().Kind, Namespace: e.namespace}); e.uid != shared && !seen.Has(scope) {
			seen.Insert(scope)
			wanted = append(wanted, p.childWatch(e))
		}
	}
	p.m.childWatches.Release(p.Ref.Key(), wanted...)
	if p.Selected || !p.paused() && !slices.ContainsFunc(p.Object.GetFinalizers(), p.m.finalizers.has) {
		return p.m.parentWatches.Set(p.Ref.Key())
	}
	return p.m.parentWatches.Set(p.Ref.Key(), ondemand.MetadataWatch(p.Ref, ""))
}
