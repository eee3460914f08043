// Package kfdef is a handler that installs the kustomize applications that a KfDef lists, corrects
// any drift, and removes them with the KfDef. See docs/kfdef.md.
package kfdef

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/handlers/kfdef/internal/repo"
)

var kfdefKind = schema.GroupVersionKind{Group: "kfdef.apps.kubeflow.org", Version: "v1", Kind: "KfDef"}

type handler struct {
	config  config
	client  *engine.Client
	opener  *repo.Opener
	manager *children.Manager
	builds  keystate.Map[*rendering]
}

// New builds the handler.
func New(setup engine.Setup) (engine.Handler, error) {
	h := &handler{client: setup.Client}
	err := setup.DecodeConfig(&h.config)
	if err != nil {
		return nil, err
	}
	if h.opener, err = h.config.opener(); err != nil {
		return nil, err
	}
	if h.manager, err = children.New(setup, children.Options{Prune: h.config.prunePolicy, OnForget: h.builds.Delete}); err != nil {
		return nil, err
	}
	for _, kind := range h.manager.ParentKinds() {
		if kind != kfdefKind {
			return nil, fmt.Errorf("it handles %s KfDef, not %s %s", kfdefKind.GroupVersion(), kind.GroupVersion(), kind.Kind)
		}
	}
	return h, nil
}

// Permissions implements [engine.Requirer]. It cannot include the kinds in the repos, which are unknown until a build.
func (h *handler) Permissions() []engine.Permission {
	permissions := append(h.manager.Permissions(), engine.Permission{Kind: wellknown.CRD, Verbs: []string{"get"}, ClusterWide: true})
	if h.config.ServiceAccount == "" {
		return permissions
	}
	namespace, name := h.config.account("")
	namespaces := []string{namespace}
	if namespace == "" {
		namespaces = h.config.AllowedNamespaces
	}
	return append(permissions, engine.Permission{
		Kind:  schema.GroupVersionKind{Version: "v1", Kind: "ServiceAccount"},
		Verbs: []string{"impersonate"}, Names: []string{name}, Namespaces: namespaces,
	})
}

// Run implements [engine.Runner].
func (h *handler) Run(ctx context.Context) error { return h.manager.Run(ctx) }

// Handle implements [engine.Handler].
func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	finalizerErr := h.removeKfctlFinalizer(ctx, engine.Ref{Kind: kfdefKind, Namespace: key.Namespace, Name: key.Name})
	result, err := h.manager.Handle(ctx, key, h.reconcile)
	return result, errors.Join(finalizerErr, err)
}

func (h *handler) reconcile(ctx context.Context, p *children.Parent) (engine.Result, error) {
	if h.config.ServiceAccount != "" {
		namespace, name := h.config.account(p.Ref.Namespace)
		account, err := h.client.As("system:serviceaccount:" + namespace + ":" + name)
		if err != nil {
			return engine.Result{}, err
		}
		p.WriteAs(account)
	}
	switch {
	case p.Deleting():
		// Removal reads no repo and skips the namespace check, because it deletes only what this handler installed.
		outcome, err := p.Remove(ctx)
		if err != nil {
			return engine.Result{}, fail(ctx, p, reasonRemoveFailed, err)
		}
		if len(outcome.Waiting) == 0 {
			return engine.Result{}, nil
		}
		return outcome.Result(), report(ctx, p, progressing, reasonRemoving, waitingFor(outcome))
	case !p.Selected:
		return engine.Result{}, nil
	case !h.config.allows(p.Ref.Namespace):
		return engine.Result{}, report(ctx, p, degraded, reasonNotAllowed,
			fmt.Sprintf("Namespace %q is not in the handler's allowedNamespaces", p.Ref.Namespace))
	}
	return h.install(ctx, p)
}

func (h *handler) install(ctx context.Context, p *children.Parent) (engine.Result, error) {
	var kfdef struct {
		Spec spec `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(p.Object.Object, &kfdef); err != nil {
		return engine.Result{}, fail(ctx, p, reasonBuildFailed, fmt.Errorf("the spec is malformed: %w", err))
	}
	if isNewGeneration(p) {
		if err := report(ctx, p, progressing, reasonApplying, "Building and applying the applications"); err != nil {
			return engine.Result{}, err
		}
	}
	built, found := h.builds.Get(p.Ref.Key(), p.Object.GetUID())
	if !found || !built.isCurrent(ctx, h.opener, kfdef.Spec) {
		var err error
		if built, err = render(ctx, h.opener, kfdef.Spec, p.Ref); err != nil {
			return engine.Result{}, fail(ctx, p, reasonBuildFailed, err)
		}
		h.builds.Set(p.Ref.Key(), p.Object.GetUID(), built)
	}
	desired, err := built.desired(p.Ref)
	if err != nil {
		return engine.Result{}, fail(ctx, p, reasonBuildFailed, err)
	}
	plan, err := p.Plan(ctx, desired, children.PlanOptions{AllowOtherNamespaces: true, AllowDuplicates: true})
	if err != nil {
		return engine.Result{}, fail(ctx, p, reasonApplyFailed, err)
	}
	if moves := p.Moves(plan); len(moves) > 0 && p.AwaitConfirm("the move of its objects to other namespaces") {
		return engine.Result{}, report(ctx, p, degraded, reasonMoveHeld,
			fmt.Sprintf("Nothing is changed until the handler's entry is confirmed, because %d objects would move: %s", len(moves), strings.Join(moves, ", ")))
	}
	// Always add the finalizer, so that the children are deleted in stages and not all at once by the garbage collector.
	p.WantFinalizer(true)
	outcome, err := p.Sync(ctx, plan)
	if err != nil {
		return engine.Result{}, fail(ctx, p, reasonApplyFailed, err)
	}
	if len(outcome.Waiting) > 0 {
		return outcome.Result(), report(ctx, p, progressing, reasonApplying, waitingFor(outcome))
	}
	message := strings.Join(append([]string{fmt.Sprintf("%d objects are applied", plan.Len())}, built.notes...), "; ")
	return engine.Result{}, report(ctx, p, available, reasonApplied, message)
}

func waitingFor(outcome children.Outcome) string {
	message := "Waiting for " + outcome.Waiting[0]
	if more := len(outcome.Waiting) - 1; more > 0 {
		message += fmt.Sprintf(" and %d more", more)
	}
	return message
}

// fail reports err on the KfDef and returns it.
func fail(ctx context.Context, p *children.Parent, reason string, err error) error {
	if errors.Is(err, children.ErrParentChanged) || errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	// A reconcile that timed out must still be able to report that.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
	defer cancel()
	p.Warn(ctx, reason, err)
	return errors.Join(err, report(ctx, p, degraded, reason, err.Error()))
}
