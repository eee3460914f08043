// Package hook is a handler that asks an HTTP server what children a parent should have. It speaks
// Metacontroller's composite, decorator and customize protocol. See docs/hook.md.
package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/redact"
	"github.com/watchwright/watchwright/watchconfig"
)

// The reasons of the Events on a parent.
const (
	reasonHookFailed   = "HookFailed"
	reasonReplyRefused = "ReplyRefused"
	reasonSyncFailed   = "SyncFailed"
)

type handler struct {
	config         config
	controller     controller
	client         *engine.Client
	caller         *caller
	manager        *children.Manager
	outage         outage
	states         keystate.Map[*parentState]
	related        *related.Index
	relatedWatches *ondemand.Watches
	// clusterWide is set if some watch is not limited to a list of namespaces.
	clusterWide bool
}

// parentState is kept between a parent's reconciles.
type parentState struct {
	// notBefore enforces Retry-After even if the parent changes sooner.
	notBefore time.Time
	// finalized prevents further calls to the finalize hook while the children are being deleted.
	finalized bool
	// statusOnly counts the calls in a row that changed nothing but the status, and resourceVersion is the parent's after
	// the last call.
	statusOnly      int
	resourceVersion string
}

// statusDelay returns the wait before the next call, after a call that changed only the status. The first few are short,
// for a hook that steps through phases. They then double, for a hook whose status never stops changing.
func (s *parentState) statusDelay() time.Duration {
	const quickCalls, maxDoublings, maxDelay = 5, 20, 10 * time.Minute
	s.statusOnly++
	return min(minResync<<min(max(s.statusOnly-quickCalls, 0), maxDoublings), maxDelay)
}

// New builds the handler.
func New(setup engine.Setup) (engine.Handler, error) {
	h := &handler{client: setup.Client, related: related.NewIndex(), relatedWatches: ondemand.New(setup.Client, "related")}
	confinement := setup.Confine()
	err := setup.DecodeConfig(&h.config)
	if err != nil {
		return nil, err
	}
	h.config.Mode = cmp.Or(h.config.Mode, composite)
	if h.manager, err = children.New(setup, children.Options{OnForget: h.forget, Predecessor: h.config.predecessor(), Prune: h.config.prunePolicy}); err != nil {
		return nil, err
	}
	if err := errors.Join(h.config.complete(h.manager.ParentKinds()), h.config.confine(confinement, setup)); err != nil {
		return nil, err
	}
	h.clusterWide = slices.ContainsFunc(setup.Watches(), func(w watchconfig.Watch) bool { return len(w.Namespaces) == 0 })
	h.controller, h.caller = newController(cmp.Or(h.config.TakeOver, setup.Name), h.config.Mode), newCaller(&h.config)
	return h, nil
}

func (h *handler) forget(parent engine.Key) {
	h.states.Delete(parent)
	h.outage.forget(parent)
	h.related.Forget(parent)
	h.relatedWatches.Release(parent)
}

// Run implements [engine.Runner].
func (h *handler) Run(ctx context.Context) error {
	stop := h.caller.transport.KeepAlive()
	defer stop()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { h.outage.run(ctx, h.client.Enqueue) })
	return h.manager.Run(ctx)
}

// Release implements [engine.Releaser]. It does not call the finalize hook, because the parents stay.
func (h *handler) Release(ctx context.Context, prune bool) error {
	return h.manager.Release(ctx, prune)
}

// Handle implements [engine.Handler]. It receives the keys of parents and of related objects, and one object can be both.
func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	if err := h.enqueueRelatedParents(ctx, key); err != nil {
		return engine.Result{}, err
	}
	if h.config.seesSecrets {
		ctx = redact.Sensitive(ctx)
	}
	return h.manager.Handle(ctx, key, func(ctx context.Context, p *children.Parent) (engine.Result, error) {
		state, found := h.states.Get(key, p.Object.GetUID())
		if !found {
			state = &parentState{}
			h.states.Set(key, p.Object.GetUID(), state)
		}
		result, err := h.reconcile(ctx, p, state)
		h.outage.observe(key, err, time.Now())
		if err == nil {
			return result, nil
		}
		if throttled, ok := errors.AsType[throttledError](err); ok {
			state.notBefore = time.Now().Add(throttled.wait)
			return engine.Result{RequeueAfter: throttled.wait}, err
		}
		reason := reasonSyncFailed
		if withReason, ok := errors.AsType[eventError](err); ok {
			reason = withReason.reason
		}
		if !errors.Is(err, children.ErrParentChanged) && ctx.Err() == nil {
			p.Warn(ctx, reason, err)
		}
		return engine.Result{}, err
	})
}

// eventError is an error with the reason for its Event.
type eventError struct {
	reason string
	error
}

func (e eventError) Unwrap() error { return e.error }

func refused(name string, err error) error {
	// The cause may quote a name or a label of any length, and is logged at every retry.
	return eventError{reasonReplyRefused, fmt.Errorf("the %s hook's reply changed nothing: %.2000s", name, err.Error())}
}

func (h *handler) reconcile(ctx context.Context, p *children.Parent, state *parentState) (engine.Result, error) {
	finalizing := p.Deleting() || !p.Selected
	state.finalized = state.finalized && finalizing
	if finalizing && (h.config.FinalizeURL == "" || state.finalized) {
		return releaseParent(ctx, p)
	}
	if p.UnselectedByEdit() && p.AwaitConfirm("the call of the finalize hook") {
		return engine.Result{}, nil
	}
	if wait := time.Until(state.notBefore); wait > 0 {
		return engine.Result{RequeueAfter: wait}, nil
	}
	p.WantFinalizer(h.config.FinalizeURL != "")
	if h.config.FinalizeURL != "" {
		// The sync hook may create things outside the cluster, so add the finalizer before calling it.
		if err := p.Save(ctx); err != nil {
			return engine.Result{}, err
		}
	}

	if p.Object.GetResourceVersion() != state.resourceVersion {
		state.statusOnly = 0
	}
	statusSent := p.Object.Object["status"]
	r, plan, err := h.callHook(ctx, p, finalizing)
	if err != nil {
		return engine.Result{}, err
	}
	var outcome children.Outcome
	if plan != nil && !beingGarbageCollected(p) && (!r.Finalized || !p.Deleting()) {
		outcome, err = p.Sync(ctx, plan)
	}
	if errors.Is(err, children.ErrParentChanged) {
		return engine.Result{}, err
	}
	updateErr := h.updateParent(ctx, p, r)
	if h.config.AllowSecrets {
		updateErr = redact.Rejection("the parent", updateErr)
	}
	if r.Finalized && apierrors.IsInvalid(updateErr) {
		// The server would refuse this status on every retry, and the finalizer would never be removed.
		p.Warn(ctx, reasonSyncFailed, updateErr)
		updateErr = nil
	}
	if err := errors.Join(err, updateErr); err != nil {
		return engine.Result{}, err
	}
	if r.Finalized {
		state.finalized = true
		return releaseParent(ctx, p)
	}
	state.resourceVersion = p.Object.GetResourceVersion()
	return state.nextCall(r, outcome, !reflect.DeepEqual(statusSent, p.Object.Object["status"])), nil
}

// nextCall says when to call the hook again if no event comes first.
func (s *parentState) nextCall(r *reply, outcome children.Outcome, statusChanged bool) engine.Result {
	delays := []time.Duration{outcome.Result().RequeueAfter, r.resync()}
	switch {
	case outcome.Changed:
		// Call the hook again with the changed children, from which it computes its status and its next step.
		s.statusOnly, delays = 0, append(delays, minResync)
	case statusChanged:
		delays = append(delays, s.statusDelay())
	default:
		s.statusOnly = 0
	}
	if delays = slices.DeleteFunc(delays, func(d time.Duration) bool { return d == 0 }); len(delays) == 0 {
		return engine.Result{}
	}
	return engine.Result{RequeueAfter: slices.Min(delays)}
}

// beingGarbageCollected reports whether the garbage collector is deleting or orphaning the children, and would undo a
// sync.
func beingGarbageCollected(p *children.Parent) bool {
	return p.Deleting() && slices.ContainsFunc(p.Object.GetFinalizers(), func(f string) bool {
		return f == metav1.FinalizerDeleteDependents || f == metav1.FinalizerOrphanDependents
	})
}

// releaseParent finishes with a parent. A deleted parent loses its children, and one that only left the selectors keeps
// them.
func releaseParent(ctx context.Context, p *children.Parent) (engine.Result, error) {
	if !p.Deleting() {
		p.WantFinalizer(false)
		return engine.Result{}, p.Save(ctx)
	}
	outcome, err := p.Remove(ctx)
	return outcome.Result(), err
}

// callHook calls the sync or finalize hook and validates the whole reply. The plan is nil if a reply with finalized set
// leaves out its list of children.
func (h *handler) callHook(ctx context.Context, p *children.Parent, finalizing bool) (*reply, *children.Plan, error) {
	name, address, version := "sync", h.config.URL, h.config.Version
	if finalizing {
		name, address, version = "finalize", h.config.FinalizeURL, h.config.FinalizeVersion
	}
	relatedObjects, observed := newCollection(version, p.Ref.Namespace), newCollection(version, p.Ref.Namespace)
	if err := h.gatherRelated(ctx, p, relatedObjects); err != nil {
		return nil, nil, err
	}
	live, err := h.gatherChildren(ctx, p)
	if err != nil {
		return nil, nil, err
	}
	for _, kind := range h.config.childKinds {
		observed.declare(kind)
	}
	for ref, obj := range live {
		observed.add(ref, obj.Object)
	}
	req := request{Controller: h.controller, Parent: wellknown.WithoutInventory(p.Object), Children: observed.kinds, Related: relatedObjects.kinds, Finalizing: finalizing}
	r := &reply{}
	if h.config.Mode == composite {
		err = h.caller.call(ctx, name, address, req, r)
	} else {
		err = h.caller.call(ctx, name, address, decoratorRequest(req), (*decoratorReply)(r))
	}
	if err != nil {
		return nil, nil, eventError{reasonHookFailed, err}
	}
	r.Finalized = r.Finalized && finalizing
	if err := r.check(&h.config); err != nil {
		return nil, nil, refused(name, err)
	}
	if r.Children == nil && r.Finalized {
		return r, nil, nil
	}
	desired, err := r.desired(&h.config, p.Object, live)
	if err != nil {
		return nil, nil, refused(name, err)
	}
	plan, progress, err := rollout.Plan(ctx, p, desired, children.PlanOptions{})
	if errors.Is(err, children.ErrInvalid) {
		err = refused(name, err)
	}
	if h.config.rolling && h.config.Mode == composite && !r.Finalized {
		r.setUpdated(progress)
	}
	return r, plan, err
}

func (h *handler) gatherChildren(ctx context.Context, p *children.Parent) (liveChildren, error) {
	objects, err := p.Children(ctx, h.config.childKinds...)
	if err != nil {
		return nil, err
	}
	for _, kind := range h.config.childKinds {
		adoptable, err := p.Adoptable(ctx, kind)
		if err != nil {
			return nil, err
		}
		objects = append(objects, slices.DeleteFunc(adoptable, func(obj *unstructured.Unstructured) bool {
			return h.config.Mode == decorator && obj.GetAnnotations()[decoratorAnnotation] != h.controller.Metadata.Name
		})...)
	}
	live := liveChildren{}
	for _, obj := range objects {
		live[engine.Ref{Kind: obj.GroupVersionKind(), Namespace: obj.GetNamespace(), Name: obj.GetName()}] = obj
	}
	return live, nil
}

func (h *handler) updateParent(ctx context.Context, p *children.Parent, r *reply) error {
	if h.config.Mode == composite {
		if r.Finalized && r.Status == nil {
			return nil
		}
		return p.SetStatus(ctx, r.Status)
	}
	if err := p.PatchMetadata(ctx, r.Labels, r.Annotations); err != nil || r.Status == nil {
		return err
	}
	return p.SetSharedStatus(ctx, r.Status)
}
