// Package template is a handler that is written in the spec itself. From CEL expressions over the watched object and the
// objects that it names, it makes children, sets the object's status, patches it, or deletes it when it is due. See
// docs/template.md.
//
// The config is compiled and ordered once, into a program (compile.go, order.go). An evaluation runs the program for one
// object and writes nothing (evaluate.go). A reconcile then carries out the result (reconcile.go), and [Render] and [Diff]
// only describe it.
package template

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/handlers/internal/scans"
	"github.com/watchwright/watchwright/handlers/internal/watched"
	"github.com/watchwright/watchwright/internal/redact"
)

// The reasons of the Events on a watched object.
const (
	reasonTemplateFailed = "TemplateFailed"
	reasonSyncFailed     = "SyncFailed"
	reasonDeleted        = "Deleted"
)

// conflictDelay is the wait before a reconcile that lost a race with another writer is repeated.
const conflictDelay = 100 * time.Millisecond

type handler struct {
	*program
	name    string
	client  *engine.Client
	manager *children.Manager
	// namespaces are those that the handler's watches list. It is nil if one of them looks in all.
	namespaces   []string
	inputs       *related.Index
	inputWatches *ondemand.Watches
	// exactWatches is maxExactWatches, or a part of a WatchSpec's budget.
	exactWatches int
	// notes maps the key of each object that waits for something to a string that says what.
	notes sync.Map
	// unsettled holds the time until which an object whose patch never settles is not patched.
	unsettled keystate.Map[time.Time]
	// suspicions holds the objects whose last evaluation called for a deletion, if one of the scans has to confirm that.
	suspicions keystate.Map[suspicion]
	scans      scans.Shared[struct{}]
}

// New builds the handler.
func New(setup engine.Setup) (engine.Handler, error) {
	confinement := setup.Confine()
	p, err := compile(setup, setup.Watches())
	if err != nil {
		return nil, err
	}
	h := &handler{program: p, name: setup.Name, client: setup.Client, inputs: related.NewIndex(), exactWatches: maxExactWatches}
	if confinement != nil && confinement.MaxWatches > 0 {
		h.exactWatches = min(h.exactWatches, confinement.MaxWatches/4)
	}
	h.inputWatches = ondemand.NewMapped(setup.Client, "input", func(ctx context.Context, key engine.Key) ([]engine.Key, error) {
		return h.inputs.Outdated(ctx, h.client, key)
	})
	if namespaces := watched.Namespaces(parentWatches(setup.Watches())); !slices.Contains(namespaces, "") {
		h.namespaces = namespaces
	}
	options := p.childOptions()
	options.OnForget, options.ParentFields = h.forget, p.objectFields()
	h.manager, err = children.New(setup, options)
	return h, err
}

func (h *handler) forget(parent engine.Key) {
	h.inputs.Forget(parent)
	h.inputWatches.Release(parent)
	h.notes.Delete(parent)
	h.unsettled.Delete(parent)
	h.suspicions.Delete(parent)
}

// Run implements [engine.Runner].
func (h *handler) Run(ctx context.Context) error { return h.manager.Run(ctx) }

// Release implements [engine.Releaser].
func (h *handler) Release(ctx context.Context, prune bool) error {
	return h.manager.Release(ctx, prune)
}

// Explain implements [engine.Explainer].
func (h *handler) Explain(key engine.Key) string {
	stored, _ := h.notes.Load(key)
	note, _ := stored.(string)
	return note
}

// Handle implements [engine.Handler].
func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	return h.manager.Handle(ctx, key, func(ctx context.Context, p *children.Parent) (engine.Result, error) {
		sensitive := holdsSecret(h.patch, h.status)
		if p.WriteSensitive(sensitive); sensitive {
			// Admission sees the whole object at every write, even one that only records the children.
			ctx = redact.Sensitive(ctx)
		}
		if p.Deleting() {
			h.forget(key)
			outcome, err := p.Remove(ctx)
			return outcome.Result(), err
		}
		r := &reconciler{handler: h, parent: p, latest: &result{}}
		err := r.run(ctx)
		switch {
		case ctx.Err() != nil:
			return engine.Result{}, ctx.Err()
		case errors.Is(err, children.ErrParentChanged):
			return engine.Result{RequeueAfter: conflictDelay}, nil
		case apierrors.IsConflict(err):
			return engine.Result{}, err // The retry reads the other writer's version.
		}
		return r.report(ctx, err)
	})
}
