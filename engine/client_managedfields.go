package engine

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GetManagedFields asks the server for an object's metadata with its managedFields, which every other read drops.
func (c *Client) GetManagedFields(ctx context.Context, ref Ref) (*metav1.ObjectMeta, error) {
	if err := c.checkRunning(); err != nil {
		return nil, err
	}
	clients := c.reader.Clients
	resource, err := clients.Kinds.Resolve(ctx, ref.Kind)
	if err != nil {
		return nil, err
	}
	namespace, err := resource.Address(ref.Namespace, ref.Name)
	if err != nil {
		return nil, err
	}
	obj, err := clients.Metadata.Resource(resource.GVR()).Namespace(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, clients.Kinds.ClassifyNotFound(ref.Kind, err)
	}
	delete(obj.Annotations, "kubectl.kubernetes.io/last-applied-configuration") // It can hold a Secret's values.
	return &obj.ObjectMeta, nil
}
