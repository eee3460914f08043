package trainjob

import (
	"context"
	"encoding/json"
	"iter"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/diagnose"
)

// Explanation is the chain of objects from a TrainJob to its Pods, and the one thing that the job waits for.
type Explanation = diagnose.Explanation

// Explain finds out why a TrainJob is not running. It only lists objects in the job's namespace, and needs no running
// handler. With an error, it returns as much of the chain as it could read.
func Explain(ctx context.Context, client dynamic.Interface, namespace, name string) (Explanation, error) {
	return diagnose.Explain(ctx, func(ctx context.Context, q engine.Query) iter.Seq2[json.RawMessage, error] {
		return func(yield func(json.RawMessage, error) bool) {
			resource, _ := meta.UnsafeGuessKindToResource(q.Kind) // Each kind in the chain has a regular plural.
			list, err := client.Resource(resource).Namespace(q.Namespace).List(ctx, metav1.ListOptions{LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector})
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range list.Items {
				if !yield(item.MarshalJSON()) {
					return
				}
			}
		}
	}, namespace, name)
}
