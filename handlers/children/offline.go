package children

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
)

// offline reads and writes metadata for a command, with the user's own permissions and no engine.
type offline struct {
	*connection.Connection
	// namespaces are searched one by one for a user who has only Roles.
	namespaces []string
	warn       func(error)
}

func connect(config *rest.Config, namespaces []string, warn func(error)) (*offline, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{} // Listing every kind includes the deprecated ones.
	conn, err := connection.Plain(config)
	return &offline{conn, namespaces, warn}, err
}

// search visits the objects of every kind that match a label selector. It warns of each kind that it cannot search.
func (o *offline) search(ctx context.Context, selector string, visit func(kinds.Resource, metav1.Object)) error {
	resources, err := o.Kinds.All(ctx, []string{"list", "patch"}, o.warn)
	if err != nil {
		return err
	}
	for _, resource := range resources {
		o.searchKind(ctx, resource, selector, visit)
	}
	return ctx.Err()
}

func (o *offline) searchKind(ctx context.Context, resource kinds.Resource, selector string, visit func(kinds.Resource, metav1.Object)) {
	searchIn := func(namespace string) error {
		const pageSize = 500
		selection := cache.Selection{Resource: resource, Namespace: namespace, Labels: selector, MetadataOnly: true, AllowInconsistent: true}
		_, err := o.Scan(ctx, selection, pageSize, func(obj runtime.Object) error {
			live, ok := obj.(metav1.Object)
			if !ok {
				return fmt.Errorf("a list holds a %T", obj)
			}
			visit(resource, live)
			return nil
		})
		return err
	}
	err := searchIn(metav1.NamespaceAll)
	if apierrors.IsForbidden(err) && resource.Namespaced {
		for _, namespace := range o.namespaces {
			if inNamespace := searchIn(namespace); !apierrors.IsForbidden(inNamespace) {
				err = errors.Join(err, inNamespace)
			}
		}
	}
	if err != nil && ctx.Err() == nil {
		o.warn(fmt.Errorf("%s were not searched everywhere: %w", resource, err))
	}
}

func (o *offline) child(e entry) metadata.ResourceInterface {
	return o.Clients.Metadata.Resource(e.ref().Kind.GroupVersion().WithResource(e.resource)).Namespace(e.namespace)
}

// offlineParent is one handler's view of a parent, for a command.
type offlineParent struct {
	*owner
	*offline
	meta     metav1.Object
	resource kinds.Resource
}

func (o *offline) parent(handler handlerName, resource kinds.Resource, meta metav1.Object) (*offlineParent, error) {
	ref := engine.Ref{Kind: resource.Kind, Namespace: meta.GetNamespace(), Name: meta.GetName()}
	found, err := newOwner(handler, ref, meta, nil)
	meta.SetManagedFields(nil)
	return &offlineParent{found, o, meta, resource}, err
}

func (p *offlineParent) self() metadata.ResourceInterface {
	return p.Clients.Metadata.Resource(p.resource.GVR()).Namespace(p.ref.Namespace)
}

// reread returns the parent as it is now, seen by a handler.
func (p *offlineParent) reread(ctx context.Context, handler handlerName) (*offlineParent, error) {
	meta, err := p.self().Get(ctx, p.ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if meta.UID != p.uid {
		return nil, errors.New("it was replaced after it was listed")
	}
	return p.parent(handler, p.resource, meta)
}

// store writes the inventory, and the finalizer if it is needed. It removes the annotations in dropped.
func (p *offlineParent) store(ctx context.Context, finalizers finalizers, wantFinalizer bool, dropped ...string) error {
	if p.meta.GetDeletionTimestamp() != nil {
		return errors.New("it is being deleted")
	}
	value, err := p.encode(p.uid, maxStoredBytes)
	if err != nil {
		return err
	}
	annotations := removals(dropped)
	annotations[p.handler.inventoryKey()] = &value
	return patchOffline(ctx, p.self(), p.meta, map[string]any{
		"annotations": annotations, "finalizers": finalizers.wanted(p.meta, wantFinalizer || p.needsFinalizer()),
	})
}

// patchOffline patches metadata, and fails with Conflict if the object has changed since it was read.
func patchOffline(ctx context.Context, client metadata.ResourceInterface, obj metav1.Object, changes map[string]any) error {
	changes["resourceVersion"] = obj.GetResourceVersion()
	patch, err := json.Marshal(map[string]any{"metadata": changes})
	if err == nil {
		_, err = client.Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "watchwright-adopt"})
	}
	return err
}
