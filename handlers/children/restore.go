package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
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

	parent *restoredParent
	entry  entry
}

// restoredParent is a parent that is read and written without an engine.
type restoredParent struct {
	*Parent
	client   metadata.Interface
	resource schema.GroupVersionResource
}

// FindRestored lists the restored children of the spec's handlers, sorted by parent. It writes nothing. It searches every
// kind, and calls warn for each kind or parent that it cannot read.
func FindRestored(ctx context.Context, config *rest.Config, spec *watchconfig.Spec, warn func(error)) ([]Restored, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{} // Listing every kind includes the deprecated ones.
	served, err := kinds.Connect(config)
	if err != nil {
		return nil, err
	}
	f := &finder{spec: spec, kinds: served, parents: map[parentOfHandler]*restoredParent{}, warn: warn}
	if f.client, err = metadata.NewForConfig(config); err != nil {
		return nil, err
	}
	resources, err := served.All(ctx, []string{"list", "patch"}, warn)
	if err != nil {
		return nil, err
	}
	for _, resource := range resources {
		f.searchKind(ctx, resource)
	}
	slices.SortFunc(f.found, func(a, b Restored) int {
		return cmp.Or(cmp.Compare(a.Handler, b.Handler), cmp.Compare(a.Parent.String(), b.Parent.String()), cmp.Compare(a.Child.String(), b.Child.String()))
	})
	return f.found, ctx.Err()
}

type parentOfHandler struct {
	handler string
	engine.Ref
}

type finder struct {
	spec   *watchconfig.Spec
	client metadata.Interface
	kinds  *kinds.Resolver
	warn   func(error)
	// parents holds nil for a parent that cannot adopt.
	parents map[parentOfHandler]*restoredParent
	found   []Restored
}

// searchKind falls back on the spec's namespaces, for a user who has only Roles.
func (f *finder) searchKind(ctx context.Context, resource kinds.Resource) {
	err := f.search(ctx, resource, metav1.NamespaceAll)
	namespaces := sets.New[string]()
	for _, w := range f.spec.Watches {
		namespaces.Insert(w.Namespaces...)
	}
	if apierrors.IsForbidden(err) && resource.Namespaced {
		for _, namespace := range sets.List(namespaces) {
			if inNamespace := f.search(ctx, resource, namespace); !apierrors.IsForbidden(inNamespace) {
				err = errors.Join(err, inNamespace)
			}
		}
	}
	if err != nil && ctx.Err() == nil {
		f.warn(fmt.Errorf("%s were not searched everywhere: %w", resource, err))
	}
}

func (f *finder) search(ctx context.Context, resource kinds.Resource, namespace string) error {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return f.client.Resource(resource.GVR()).Namespace(namespace).List(ctx, opts)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: handlerLabel}, func(obj runtime.Object) error {
		live, ok := obj.(metav1.Object)
		if !ok {
			return fmt.Errorf("a list holds a %T", obj)
		}
		e := entry{
			id:      id{resource.Kind.GroupKind(), live.GetNamespace(), live.GetName()},
			version: resource.Kind.Version, resource: resource.Plural, uid: live.GetUID(),
		}
		if p := f.parentOf(ctx, live); p != nil && p.restored(e, live) {
			f.found = append(f.found, Restored{
				Handler: p.m.setup.Name, Parent: p.Ref.Key(), Child: e.ref().Key(),
				FormerUID: types.UID(live.GetAnnotations()[parentUIDAnnotation]), parent: p, entry: e,
			})
		}
		return nil
	})
}

// parentOf returns the parent that an object's marks name, or nil if the spec has none or it is gone.
func (f *finder) parentOf(ctx context.Context, live metav1.Object) *restoredParent {
	handler := live.GetLabels()[handlerLabel]
	name, err := cache.ParseObjectName(live.GetAnnotations()[parentAnnotation])
	i := slices.IndexFunc(f.spec.Watches, func(w watchconfig.Watch) bool {
		return w.Owner == nil && w.Kind == live.GetLabels()[parentKindLabel] && slices.Contains(w.Handlers, handler) &&
			(len(w.Namespaces) == 0 || name.Namespace == "" || slices.Contains(w.Namespaces, name.Namespace))
	})
	if err != nil || name.Name == "" || i < 0 {
		return nil
	}
	key := parentOfHandler{handler, engine.Ref{Kind: f.spec.Watches[i].GroupVersionKind(), Namespace: name.Namespace, Name: name.Name}}
	if p, known := f.parents[key]; known {
		return p
	}
	resource, err := f.kinds.Resolve(ctx, key.Kind)
	p := &restoredParent{&Parent{Ref: key.Ref, m: &Manager{setup: engine.Setup{Name: handler}}}, f.client, resource.GVR()}
	if err == nil {
		err = p.load(ctx)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		f.warn(fmt.Errorf("%s: %w", key.Ref, err))
	}
	if err != nil || p.Deleting() {
		p = nil
	}
	f.parents[key] = p
	return p
}

// load reads the parent's metadata and its inventory.
func (p *restoredParent) load(ctx context.Context) error {
	meta, err := p.client.Resource(p.resource).Namespace(p.Ref.Namespace).Get(ctx, p.Ref.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if p.Object != nil && (meta.UID != p.Object.GetUID() || meta.DeletionTimestamp != nil) {
		return errors.New("it was deleted after its children were listed")
	}
	meta.ManagedFields = nil
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(meta)
	if err != nil {
		return err
	}
	p.Object = &unstructured.Unstructured{Object: object}
	return p.loadInventory(&parentState{})
}

// restored reports whether an object that names this parent waits to be adopted by it.
func (p *restoredParent) restored(e entry, live metav1.Object) bool {
	annotations := live.GetAnnotations()
	former := types.UID(annotations[parentUIDAnnotation])
	if owner := metav1.GetControllerOfNoCopy(live); owner != nil && owner.UID != former && owner.UID != p.Object.GetUID() {
		return false
	}
	if former == "" || live.GetDeletionTimestamp() != nil || live.GetUID() == p.Object.GetUID() {
		return false
	}
	interrupted := annotations[desiredAnnotation] == unclaimed && !p.owns(e.id, live)
	return former != p.Object.GetUID() || interrupted
}

// AdoptRestored gives children from [FindRestored] to their parents, and changes only metadata. The handlers may be
// running. One failure does not stop the rest, and whatever is left undone is found again by the next search.
func AdoptRestored(ctx context.Context, restored []Restored) (adopted int, err error) {
	var errs []error
	marked := map[*restoredParent][]entry{}
	// The children come first, because a running handler drops an entry whose child does not carry the parent's UID.
	for _, r := range restored {
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return r.mark(ctx) }); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.Child, err))
			continue
		}
		marked[r.parent] = append(marked[r.parent], r.entry)
	}
	for p, entries := range marked {
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return p.record(ctx, entries) }); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", p.Ref, err))
			continue
		}
		adopted += len(entries)
	}
	return adopted, errors.Join(errs...)
}

func (r Restored) mark(ctx context.Context) error {
	p, e := r.parent, r.entry
	client := p.client.Resource(e.ref().Kind.GroupVersion().WithResource(e.resource)).Namespace(e.namespace)
	live, err := client.Get(ctx, e.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	alreadyMarked := live.Annotations[parentUIDAnnotation] == string(p.Object.GetUID())
	if live.UID != e.uid || live.Annotations[parentAnnotation] != p.name() || !alreadyMarked && !p.restored(e, live) {
		return errors.New("it has changed since it was listed")
	}
	if alreadyMarked {
		return nil
	}
	live.OwnerReferences = slices.DeleteFunc(live.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == r.FormerUID })
	p.mark(live, e.id, kept(live))
	return patchMetadata(ctx, client, live, map[string]any{
		"annotations":     map[string]string{parentUIDAnnotation: string(p.Object.GetUID()), desiredAnnotation: unclaimed},
		"ownerReferences": live.OwnerReferences,
	})
}

// record adds children to the parent's inventory.
func (p *restoredParent) record(ctx context.Context, entries []entry) error {
	if err := p.load(ctx); err != nil {
		return err
	}
	for _, e := range entries {
		p.inventory[e.id] = e
	}
	value, err := p.inventory.encode(p.Object.GetUID())
	if err != nil {
		return err
	}
	return patchMetadata(ctx, p.client.Resource(p.resource).Namespace(p.Ref.Namespace), p.Object, map[string]any{
		"annotations": map[string]string{p.m.inventoryKey(): value}, "finalizers": p.wantedFinalizers(),
	})
}

// patchMetadata fails with Conflict if the object has changed since it was read.
func patchMetadata(ctx context.Context, client metadata.ResourceInterface, obj metav1.Object, changes map[string]any) error {
	changes["resourceVersion"] = obj.GetResourceVersion()
	patch, err := json.Marshal(map[string]any{"metadata": changes})
	if err == nil {
		_, err = client.Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "watchwright-adopt"})
	}
	return err
}
