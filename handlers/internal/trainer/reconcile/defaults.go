package reconcile

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/internal/restjson"
)

func (*jobHandler) MutatingWebhooks() []engine.Webhook {
	return []engine.Webhook{{Configuration: "defaulter." + api.Group, Name: "defaulter.trainjob." + api.Group, Kind: api.TrainJobKind}}
}

// Default stamps each runtime patch with the time of its last change.
func (*jobHandler) Default(_ context.Context, req *admissionv1.AdmissionRequest) ([]byte, error) {
	job, old, err := decodeRequest[api.TrainJob](req)
	if err != nil {
		return nil, err
	}
	var before []api.RuntimePatch
	if old != nil {
		before = old.Spec.RuntimePatches
	}
	ops := stampPatches(before, job.Spec.RuntimePatches, metav1.Now())
	if len(ops) == 0 {
		return nil, nil
	}
	return json.Marshal(ops)
}

func stampPatches(before, after []api.RuntimePatch, now metav1.Time) []restjson.PatchOp {
	var ops []restjson.PatchOp
	for i, patch := range after {
		want := &now
		switch k := slices.IndexFunc(before, func(p api.RuntimePatch) bool { return p.Manager == patch.Manager }); {
		case k < 0 && patch.Time != nil:
			want = patch.Time
		case k >= 0 && samePatch(before[k], patch):
			// An unset time stays unset, because Kueue adds its patch after this webhook has run.
			want = before[k].Time
		}
		switch path := fmt.Sprintf("/spec/runtimePatches/%d/time", i); {
		case want.Equal(patch.Time):
		case want == nil:
			ops = append(ops, restjson.PatchOp{Op: "remove", Path: path})
		default:
			ops = append(ops, restjson.PatchOp{Op: "add", Path: path, Value: want.UTC().Format(time.RFC3339)})
		}
	}
	return ops
}

func samePatch(a, b api.RuntimePatch) bool {
	return a.Manager == b.Manager && equality.Semantic.DeepEqual(a.Spec, b.Spec)
}
