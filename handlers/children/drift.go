package children

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

const digestLength = 12

// digest returns a short hash of a value that was decoded from JSON.
func digest(value any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // Neither a decoded value nor a hash can fail.
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil))[:digestLength]
}

// deviation returns a digest of the fields where live differs from want, or "" if there are none. Fields that only live
// has are ignored, so defaults are not drift.
//
// The API server also rewrites what it is given: 0.5 becomes "500m", false is dropped, a list grows. The inventory
// therefore records the deviation right after each apply, and the same deviation later is not drift.
func deviation(want, live *unstructured.Unstructured) string {
	// The digest is stored on the parent. Its readers must not be able to check guesses of a Secret's values against it.
	secret := want.GroupVersionKind().GroupKind() == wellknown.Secret.GroupKind()
	var found []any
	compare("", want.Object, live.Object, func(path string, value any) {
		if secret {
			value = value != nil
		}
		found = append(found, path, value)
	})
	if len(found) == 0 {
		return ""
	}
	return digest(found)
}

func compare(path string, want, live any, differs func(path string, live any)) {
	switch want := want.(type) {
	case map[string]any:
		if live, ok := live.(map[string]any); ok {
			for _, key := range slices.Sorted(maps.Keys(want)) {
				compare(path+"/"+key, want[key], live[key], differs)
			}
			return
		}
	case []any:
		if live, ok := live.([]any); ok && len(live) == len(want) {
			for i := range want {
				compare(path+"/"+strconv.Itoa(i), want[i], live[i], differs)
			}
			return
		}
	case nil:
		return
	default:
		if want == live {
			return
		}
	}
	differs(path, live)
}

// same reports whether two objects have the same content.
func same(a, b *unstructured.Unstructured) bool {
	return deviation(a, b) == "" && deviation(b, a) == ""
}
