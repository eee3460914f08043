package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

// Restored is an object whose marks name an existing parent, but with another UID. Restoring a backup leaves every child
// so. Anyone who can write an object can give it such marks, so only a person should decide to adopt it.
type Restored struct {
	Handler       string
	Parent, Child engine.Key
	// FormerUID is the parent's UID according to the child.
	FormerUID types.UID

	parent *offlineParent
	entry  entry
}

// FindRestored lists the restored children of the spec's handlers, sorted by parent. It writes nothing. It searches every
// kind, and calls warn for each kind or parent that it cannot read.
func FindRestored(ctx context.Context, config *rest.Config, spec *watchconfig.Spec, warn func(error)) ([]Restored, error) {
	cluster, err := connect(config, namespacesOf(spec), warn)
	if err != nil {
		return nil, err
	}
	parents := &namedParents{offline: cluster, spec: spec, known: map[parentOfHandler]*offlineParent{}, inSpec: specNames(spec)}
	var found []Restored
	err = cluster.search(ctx, handlerLabel, func(resource kinds.Resource, live metav1.Object) {
		e := entry{
			id:      id{resource.Kind.GroupKind(), live.GetNamespace(), live.GetName()},
			version: resource.Kind.Version, resource: resource.Plural, uid: live.GetUID(),
		}
		if p := parents.of(ctx, live); p != nil && p.restored(e, live) {
			found = append(found, Restored{
				Handler: string(p.handler), Parent: p.ref.Key(), Child: e.ref().Key(),
				FormerUID: types.UID(annotation(live, parentUIDAnnotation)), parent: p, entry: e,
			})
		}
	})
	slices.SortFunc(found, func(a, b Restored) int {
		return cmp.Or(cmp.Compare(a.Handler, b.Handler), cmp.Compare(a.Parent.String(), b.Parent.String()), cmp.Compare(a.Child.String(), b.Child.String()))
	})
	return found, err
}

func namespacesOf(spec *watchconfig.Spec) []string {
	namespaces := sets.New[string]()
	for _, w := range spec.Watches {
		namespaces.Insert(w.Namespaces...)
	}
	return sets.List(namespaces)
}

type parentOfHandler struct {
	handler string
	engine.Ref
}

// namedParents reads the parents that objects name in their marks.
type namedParents struct {
	*offline
	spec *watchconfig.Spec
	// known holds nil for a parent that cannot adopt.
	known  map[parentOfHandler]*offlineParent
	inSpec map[string]string
}

// of returns the parent that an object's marks name, or nil if the spec has none or it is gone.
func (n *namedParents) of(ctx context.Context, live metav1.Object) *offlineParent {
	handler := label(live, handlerLabel)
	name, err := cache.ParseObjectName(annotation(live, parentAnnotation))
	i := slices.IndexFunc(n.spec.Watches, func(w watchconfig.Watch) bool {
		return w.Owner == nil && w.Kind == label(live, parentKindLabel) && slices.Contains(w.Handlers, n.inSpec[handler]) &&
			(len(w.Namespaces) == 0 || name.Namespace == "" || slices.Contains(w.Namespaces, name.Namespace))
	})
	if err != nil || name.Name == "" || i < 0 {
		return nil
	}
	key := parentOfHandler{handler, engine.Ref{Kind: n.spec.Watches[i].GroupVersionKind(), Namespace: name.Namespace, Name: name.Name}}
	if p, known := n.known[key]; known {
		return p
	}
	p, err := n.read(ctx, key)
	if err != nil && !apierrors.IsNotFound(err) {
		n.warn(fmt.Errorf("%s: %w", key.Ref, err))
	}
	if err != nil || p.meta.GetDeletionTimestamp() != nil {
		p = nil
	}
	n.known[key] = p
	return p
}

func (n *namedParents) read(ctx context.Context, key parentOfHandler) (*offlineParent, error) {
	resource, err := n.Kinds.Resolve(ctx, key.Kind)
	if err != nil {
		return nil, err
	}
	meta, err := n.Clients.Metadata.Resource(resource.GVR()).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return n.parent(handlerName(key.handler), resource, meta)
}

// restored reports whether an object that names this parent waits to be adopted by it.
func (o *owner) restored(e entry, live metav1.Object) bool {
	annotations := live.GetAnnotations()
	former := types.UID(annotations[parentUIDAnnotation])
	if controller := metav1.GetControllerOfNoCopy(live); controller != nil && controller.UID != former && controller.UID != o.uid {
		return false
	}
	if former == "" || live.GetDeletionTimestamp() != nil || live.GetUID() == o.uid {
		return false
	}
	interrupted := annotations[desiredAnnotation] == unclaimed && !o.owns(e.id, live)
	return former != o.uid || interrupted
}

// AdoptRestored gives children from [FindRestored] to their parents, and changes only metadata. The handlers may be
// running. One failure does not stop the rest, and whatever is left undone is found again by the next search.
func AdoptRestored(ctx context.Context, restored []Restored) (adopted int, err error) {
	var errs []error
	marked := map[*offlineParent][]entry{}
	// The children come first, because a running handler drops an entry whose child does not carry the parent's UID.
	for _, r := range restored {
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return r.mark(ctx) }); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.Child, err))
			continue
		}
		marked[r.parent] = append(marked[r.parent], r.entry)
	}
	for p, entries := range marked {
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return p.addEntries(ctx, entries) }); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", p.ref, err))
			continue
		}
		adopted += len(entries)
	}
	return adopted, errors.Join(errs...)
}

func (r Restored) mark(ctx context.Context) error {
	p, e := r.parent, r.entry
	live, err := p.child(e).Get(ctx, e.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	alreadyMarked := live.Annotations[parentUIDAnnotation] == string(p.uid)
	if live.UID != e.uid || live.Annotations[parentAnnotation] != p.name() || !alreadyMarked && !p.restored(e, live) {
		return errors.New("it has changed since it was listed")
	}
	if alreadyMarked {
		return nil
	}
	live.OwnerReferences = slices.DeleteFunc(live.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == r.FormerUID })
	p.mark(live, e.id, kept(live))
	return patchOffline(ctx, p.child(e), live, map[string]any{
		"annotations":     map[string]string{parentUIDAnnotation: string(p.uid), desiredAnnotation: unclaimed},
		"ownerReferences": live.OwnerReferences,
	})
}

func (p *offlineParent) addEntries(ctx context.Context, entries []entry) error {
	now, err := p.reread(ctx, p.handler)
	if err != nil {
		return err
	}
	for _, e := range entries {
		now.inventory[e.id] = e
	}
	own := p.handler.finalizer()
	return now.store(ctx, finalizers{own: own}, slices.Contains(now.meta.GetFinalizers(), own))
}
