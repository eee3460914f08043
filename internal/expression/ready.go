package expression

import (
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Ready reports whether an object is Current by the rules of kstatus, which Flux follows too. If it is not, why says what
// it lacks, and may quote the object's conditions.
func Ready(object map[string]any) (ready bool, why string) {
	result, err := status.Compute(&unstructured.Unstructured{Object: object})
	if err != nil {
		return false, "its status is malformed"
	}
	return result.Status == status.CurrentStatus, result.Message
}

func ready(v ref.Val) ref.Val {
	object, isObject := v.Value().(map[string]any)
	if !isObject || object["kind"] == nil {
		return failure("ready: the value is not a whole object; for a list, write LIST.all(c, ready(c))")
	}
	isReady, _ := Ready(object)
	return types.Bool(isReady)
}
