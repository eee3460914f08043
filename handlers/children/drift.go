package children

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const digestLength = 12

// digest shortens a value that came from JSON.
func digest(value any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // Neither a decoded value nor a hash can fail.
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil))[:digestLength]
}

// deviation digests the places where live departs from want, and is empty if there are none. Fields that only
// live has do not count, so defaults are not drift.
//
// Servers also rewrite what they are given: 0.5 becomes "500m", false vanishes, a list grows. Rather than know
// each such rule, the inventory records the deviation that an apply left. The same deviation later is no drift.
func deviation(want, live *unstructured.Unstructured) string {
	// The digest lands on the parent, whose readers must not be able to test guesses at a Secret against it.
	secret := want.GroupVersionKind().GroupKind() == SecretKind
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
