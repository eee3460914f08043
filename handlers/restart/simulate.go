package restart

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/simulation"
)

// Simulate implements [simulation.Handler]. Neither the delay nor the rate limit applies, but a pause period does.
func (h *handler) Simulate(ctx context.Context, c *simulation.Cluster, object *unstructured.Unstructured, selected bool) error {
	if !selected {
		return nil
	}
	w := &workload{}
	if err := decode(object, w); err != nil {
		return err
	}
	w.ref = engine.Ref{Kind: object.GroupVersionKind(), Namespace: w.Namespace, Name: w.Name}
	_, err := h.newPass(simulated{c}, w, c.Now, 0).reconcile(ctx)
	return err
}

type simulated struct{ *simulation.Cluster }

// decode goes through JSON, as a reply from a server does.
func decode(obj *unstructured.Unstructured, into any) error {
	data, err := obj.MarshalJSON()
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func eachAs[T any](ctx context.Context, c simulated, q engine.Query, visit func(*T)) error {
	return c.Each(ctx, q, func(obj *unstructured.Unstructured) error {
		item := new(T)
		err := decode(obj, item)
		if err == nil {
			visit(item)
		}
		return err
	})
}

func (c simulated) metadata(ctx context.Context, ref engine.Ref) (*metav1.ObjectMeta, error) {
	var obj metav1.PartialObjectMetadata
	if found, err := c.get(ctx, ref, &obj); !found || err != nil {
		return nil, err
	}
	return &obj.ObjectMeta, nil
}

func (c simulated) eachMetadata(ctx context.Context, q engine.Query, named func(string) bool, visit func(*metav1.ObjectMeta)) error {
	return eachAs(ctx, c, q, func(obj *metav1.PartialObjectMetadata) {
		if named(obj.Name) {
			visit(&obj.ObjectMeta)
		}
	})
}

func (c simulated) get(_ context.Context, ref engine.Ref, into any) (bool, error) {
	obj := c.Get(ref.Key())
	if obj == nil {
		return false, nil
	}
	return true, decode(obj, into)
}

func (c simulated) eachPod(ctx context.Context, q engine.Query, visit func(*corev1.Pod)) error {
	return eachAs(ctx, c, q, visit)
}

func (simulated) writtenAt(context.Context, engine.Ref) (time.Time, error) { return time.Time{}, nil }

func (simulated) deleting(context.Context, *workload) (bool, error) { return false, nil }

func (c simulated) put(_ context.Context, _ engine.Ref, record *corev1.Secret) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(record)
	if err != nil {
		return err
	}
	stored, err := c.Update(&unstructured.Unstructured{Object: fields})
	if err != nil {
		return err
	}
	return decode(stored, record)
}

func (c simulated) remove(_ context.Context, ref engine.Ref, _ types.UID) error {
	c.Delete(ref.Key())
	return nil
}

func (c simulated) patch(_ context.Context, ref engine.Ref, patch workloadPatch, into *workload) error {
	patch.Metadata.UID, patch.Metadata.ResourceVersion = "", ""
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&patch)
	if err != nil {
		return err
	}
	patched, err := c.Patch(ref.Key(), fields)
	if err != nil {
		return err
	}
	return decode(patched, into)
}

func (simulated) event(context.Context, engine.Event)          {}
func (simulated) awaitTurn(*workload, time.Time) time.Duration { return 0 }
func (simulated) endTurn(*workload)                            {}
