package engine

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GetManagedFields asks the server for an object's metadata with its managedFields, which every other read drops.
func (c *Client) GetManagedFields(ctx context.Context, ref Ref) (*metav1.ObjectMeta, error) {
	resource, namespace, err := c.address(ctx, ref)
	if err != nil {
		return nil, err
	}
	obj, err := c.conn.Clients.Metadata.Resource(resource.GVR()).Namespace(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, c.conn.Kinds.ClassifyNotFound(ref.Kind, err)
	}
	delete(obj.Annotations, "kubectl.kubernetes.io/last-applied-configuration") // It can hold a Secret's values.
	return &obj.ObjectMeta, nil
}
