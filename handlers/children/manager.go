package children

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
	"github.com/watchwright/watchwright/handlers/internal/scans"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/access"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/validjson"
	"github.com/watchwright/watchwright/watchconfig"
)

// Options configures a [Manager]. The zero value works.
type Options struct {
	// Prune, if set, returns the policy for a child, given its role if it has one.
	Prune func(child engine.Key, role string) PrunePolicy
	// Dependents maps a role to all the roles that depend on it, directly or not. A child outlives those that depend on it.
	Dependents map[string][]string
	// Childless says that the handler makes no children. Only then may a watch of its parents have the kind "*".
	Childless bool
	// PruneUnselected makes [Manager.Handle] prune the children of a parent that the watches no longer select, and treat the
	// handler's own children and their descendants as not selected. Otherwise such a parent keeps its children.
	PruneUnselected bool
	// OnForget, if set, is called for a parent that is gone or no longer managed. Drop any state kept for it there.
	OnForget func(parent engine.Key)
	// Predecessor, if set, is a controller that this handler replaces.
	Predecessor *Predecessor
	// ParentFields, if set, are the only paths beside metadata that the handler needs in [Parent.Object]. Nothing else is decoded,
	// and a watch that keeps just those can answer. The path "metadata" alone suits a metadata-only watch.
	ParentFields []string
}

// Manager manages the children of one handler's parents.
type Manager struct {
	options    Options
	rules      pruneRules
	name       handlerName
	finalizers finalizers
	setup      engine.Setup
	client     *engine.Client
	parents    []watchconfig.Watch
	started    time.Time
	// parentPaths is what is decoded of a parent, if the options have ParentFields.
	parentPaths [][]string

	childWatches, parentWatches *ondemand.Watches
	states                      keystate.Map[*parentState]
	controlled                  scans.Shared[controlledObjects]
}

// New returns a manager for a handler. The parents are the objects of the handler's watches that have no owner. The
// handler's name is stored on parents and children, so it must be a valid label value.
func New(setup engine.Setup, options Options) (*Manager, error) {
	if errs := validation.IsValidLabelValue(setup.Name); len(errs) > 0 {
		return nil, fmt.Errorf("the name %q becomes a label value: %s", setup.Name, strings.Join(errs, "; "))
	}
	m := &Manager{options: options, name: handlerName(setup.StoredName()), setup: setup, client: setup.Client, started: time.Now()}
	var err error
	if m.parentPaths, err = fieldpath.ParseAll(append([]string{"apiVersion", "kind", "metadata"}, options.ParentFields...)); err != nil {
		return nil, err
	}
	m.rules.Options = &m.options
	m.rules.digest, m.rules.confirmed = setup.Confirmation()
	m.rules.line, m.rules.nextLine = setup.ConfirmLines()
	if m.finalizers.own = m.name.finalizer(); options.Predecessor != nil {
		m.finalizers.inherited = options.Predecessor.Finalizer
	}
	m.childWatches, m.parentWatches = ondemand.New(m.client, "children"), ondemand.New(m.client, "parent")
	for _, w := range setup.Watches() {
		if w.Owner == nil && w.AllKinds() && !options.Childless {
			return nil, fmt.Errorf(`watch %q has the kind "*", but a handler with children needs each kind of parent named`, w.Name)
		} else if w.Owner == nil {
			m.parents = append(m.parents, w)
		}
	}
	for _, w := range setup.Watches() {
		if !m.isParentKind(w.Subject().GroupKind()) {
			return nil, fmt.Errorf("watch %q enqueues %s, so a watch of that kind must feed this handler too", w.Name, w.Subject().Kind)
		}
	}
	return m, nil
}

// ParentKinds returns the kinds of the handler's parents.
func (m *Manager) ParentKinds() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for _, w := range m.parents {
		if !slices.Contains(kinds, w.GroupVersionKind()) {
			kinds = append(kinds, w.GroupVersionKind())
		}
	}
	return kinds
}

// Permissions returns the RBAC permissions needed for the parents, and for children of the given kinds. Return them from
// the handler's [engine.Requirer] method.
func (m *Manager) Permissions(childKinds ...schema.GroupVersionKind) []engine.Permission {
	permissions := []engine.Permission{{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Event"}, Verbs: []string{"create", "patch"}}}
	for _, kind := range m.ParentKinds() {
		permissions = append(permissions,
			engine.Permission{Kind: kind, Verbs: []string{"get", "list", "watch", "patch"}},
			engine.Permission{Kind: kind, Subresource: "status", Verbs: []string{"patch"}},
			// The OwnerReferencesPermissionEnforcement admission plugin requires this for blockOwnerDeletion.
			engine.Permission{Kind: kind, Subresource: "finalizers", Verbs: []string{"update"}},
		)
	}
	for _, kind := range childKinds {
		permissions = append(permissions, engine.Permission{Kind: kind, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}})
	}
	if slices.ContainsFunc(childKinds, func(kind schema.GroupVersionKind) bool { return !kinds.IsBuiltInGroup(kind.Group) }) {
		permissions = append(permissions, m.CRDPermission()...)
	}
	return permissions
}

// CRDPermission is needed for children of custom kinds: only its CRD tells whether a child of a kind that is no longer served is
// gone. A confined handler does without it, and keeps such a child in the inventory.
func (m *Manager) CRDPermission() []engine.Permission {
	if m.client.Confinement() != nil {
		return nil
	}
	return []engine.Permission{{Kind: wellknown.CRD, Verbs: []string{"get"}, ClusterWide: true}}
}

// Handle reads the parent that key names and calls reconcile with it. It does not call reconcile for a key of another kind, for
// a parent that is gone, or for one that is paused. For a parent that is being deleted or is not selected, it does so only
// while the parent has the handler's finalizer.
func (m *Manager) Handle(ctx context.Context, key engine.Key, reconcile func(context.Context, *Parent) (engine.Result, error)) (engine.Result, error) {
	if !m.isParentKind(schema.GroupKind{Group: key.Group, Kind: key.Kind}) || !m.watchesNamespace(key.Namespace) {
		return engine.Result{}, nil // The key may come from a child's annotation, which anyone can write.
	}
	p := m.newParent(m.setup.Ref(key))
	err := m.readParent(ctx, p.Ref, p.Object)
	if apierrors.IsNotFound(err) {
		m.forget(key)
		return engine.Result{}, nil
	}
	if err != nil {
		if m.options.Childless && errors.Is(err, engine.ErrKindNotServed) {
			m.forget(key) // If its CRD has gone for good, this is the last reconcile.
		}
		return engine.Result{}, err
	}
	if p.Selected, err = m.client.Selected(ctx, p.Ref); err != nil {
		return engine.Result{}, err
	}
	if m.options.PruneUnselected && descendsFrom(m.name, p.Object) {
		p.Selected = false
	}
	if !m.manages(p.Object, p.Selected) {
		m.forget(key)
		return engine.Result{}, nil
	}
	state := m.stateOf(key, p.Object.GetUID(), p.mayHavePredecessor())
	state.mu.Lock()
	defer state.mu.Unlock()
	if err := p.load(state); err != nil {
		p.Warn(ctx, "InventoryUnreadable", err)
		return engine.Result{}, err
	}
	switch {
	case p.paused():
		reconcile = func(context.Context, *Parent) (engine.Result, error) { return engine.Result{}, nil }
	case m.options.PruneUnselected && !p.Selected && !p.Deleting():
		reconcile = m.pruneAll
	}
	result, err := reconcile(ctx, p)
	if p.reserved.stored && p.reserved.entries != nil {
		// The reconcile has ended early. A child that stayed pending would be created again, even with the strategy CreateOnce.
		p.reserved = reservations{}
		err = errors.Join(err, p.Save(ctx))
	}
	p.report(ctx, err)
	result = p.retryUnwatched(result)
	if !m.manages(p.Object, p.Selected) {
		m.forget(key)
	} else if watchErr := p.updateWatches(); err == nil {
		err = watchErr
	}
	return result, err
}

func (m *Manager) stateOf(key engine.Key, uid types.UID, mayHavePredecessor bool) *parentState {
	state, found := m.states.Get(key, uid)
	if !found {
		state = &parentState{inheriting: mayHavePredecessor, reclaiming: mayHavePredecessor}
		m.states.Set(key, uid, state)
	}
	return state
}

func (m *Manager) newParent(ref engine.Ref) *Parent {
	return &Parent{Ref: ref, Object: &unstructured.Unstructured{}, m: m, observed: map[id]*unstructured.Unstructured{}, awaited: map[engine.Ref]bool{}}
}

// manages reports whether the handler has anything to do for a parent.
func (m *Manager) manages(parent metav1.Object, selected bool) bool {
	if slices.ContainsFunc(parent.GetFinalizers(), m.finalizers.has) {
		return true
	}
	return parent.GetDeletionTimestamp() == nil &&
		(selected || m.options.PruneUnselected && annotation(parent, m.name.inventoryKey()) != "")
}

// pruneAll reconciles a parent that is no longer selected.
func (m *Manager) pruneAll(ctx context.Context, p *Parent) (engine.Result, error) {
	if m.options.OnForget != nil {
		m.options.OnForget(p.Ref.Key())
	}
	p.WantFinalizer(false)
	outcome, err := p.Sync(ctx, &Plan{})
	if err != nil && !errors.Is(err, ErrParentChanged) && ctx.Err() == nil {
		p.Warn(ctx, "SyncFailed", err)
	}
	return outcome.Result(), err
}

func (m *Manager) readParent(ctx context.Context, ref engine.Ref, into *unstructured.Unstructured) error {
	if len(m.options.ParentFields) == 0 {
		return m.client.Get(ctx, ref, into)
	}
	if !slices.Equal(m.options.ParentFields, []string{"metadata"}) {
		var text json.RawMessage
		err := m.client.Get(ctx, ref, &text, engine.Fields(m.options.ParentFields...))
		into.Object, _ = validjson.Select(text, m.parentPaths).(map[string]any)
		return err
	}
	meta, err := m.client.GetMetadata(ctx, ref)
	if err != nil {
		return err
	}
	into.SetGroupVersionKind(ref.Kind)
	into.Object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(meta)
	return err
}

func (m *Manager) forget(key engine.Key) {
	m.states.Delete(key)
	m.client.SetBlocked(key, engine.Blocked{})
	m.childWatches.Release(key)
	m.parentWatches.Release(key)
	if m.options.OnForget != nil {
		m.options.OnForget(key)
	}
}

// listParents yields every object of the watch's kind in the watch's namespaces, whether or not its selectors match.
func (m *Manager) listParents(ctx context.Context, w watchconfig.Watch) iter.Seq2[*metav1.ObjectMeta, error] {
	return func(yield func(*metav1.ObjectMeta, error) bool) {
		for _, namespace := range access.OrAll(w.Namespaces) {
			for meta, err := range m.client.ListMetadata(ctx, engine.Query{Kind: w.GroupVersionKind(), Namespace: namespace}) {
				if !yield(meta, err) {
					return
				}
			}
		}
	}
}

func (m *Manager) isParentKind(kind schema.GroupKind) bool {
	return slices.ContainsFunc(m.parents, func(w watchconfig.Watch) bool { return w.Covers(kind) })
}

func (m *Manager) isParentKindName(kind string) bool {
	return slices.ContainsFunc(m.parents, func(w watchconfig.Watch) bool { return w.Kind == kind })
}

func (m *Manager) watchesNamespace(namespace string) bool {
	return namespace == "" || !m.limitedToNamespaces() ||
		slices.ContainsFunc(m.parents, func(w watchconfig.Watch) bool { return slices.Contains(w.Namespaces, namespace) })
}

// limitedToNamespaces reports whether every parent watch lists its namespaces. The handler may then have only Roles, and
// cannot watch the whole cluster.
func (m *Manager) limitedToNamespaces() bool {
	return !slices.ContainsFunc(m.parents, func(w watchconfig.Watch) bool { return len(w.Namespaces) == 0 })
}
