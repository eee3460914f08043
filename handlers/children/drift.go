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
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil)[:base64.RawURLEncoding.DecodedLen(digestLength)])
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
	compare(nil, want.Object, live.Object, func(path []byte, value any) {
		if secret {
			value = value != nil
		}
		found = append(found, string(path), value)
	})
	if len(found) == 0 {
		return ""
	}
	return digest(found)
}

// matches reports whether live has every field of want, with the same value.
func matches(want, live any) bool {
	equal := true
	compare(nil, want, live, func([]byte, any) { equal = false })
	return equal
}

// maxPathBytes is far above any real path. A longer one is replaced by its hash, so that a very long key is not copied for
// every value below it.
const maxPathBytes = 1024

// extend appends to a path in place, so the result is valid only until the next call with the same path.
func extend(path []byte, key string) []byte {
	path = append(append(path, '/'), key...)
	if len(path) > maxPathBytes {
		sum := sha256.Sum256(path)
		return base64.RawURLEncoding.AppendEncode(nil, sum[:])
	}
	return path
}

func compare(path []byte, want, live any, differs func(path []byte, live any)) {
	switch want := want.(type) {
	case map[string]any:
		if live, ok := live.(map[string]any); ok {
			for _, key := range slices.Sorted(maps.Keys(want)) {
				compare(extend(path, key), want[key], live[key], differs)
			}
			return
		}
	case []any:
		if live, ok := live.([]any); ok && len(live) == len(want) {
			for i := range want {
				compare(extend(path, strconv.Itoa(i)), want[i], live[i], differs)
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
	return matches(a.Object, b.Object) && matches(b.Object, a.Object)
}

func (o *owner) sameContent(a, b *unstructured.Unstructured) bool {
	a, b = o.appliedFields(a), o.appliedFields(b)
	// A new name in the handler's config is no reason to replace a child.
	unstructured.RemoveNestedField(a.Object, "metadata", "annotations", RoleAnnotation)
	unstructured.RemoveNestedField(b.Object, "metadata", "annotations", RoleAnnotation)
	return same(a, b)
}

// recallDeviation gives a desired child the deviation that the inventory has for live.
func (o *owner) recallDeviation(c *child, live *unstructured.Unstructured) {
	switch old := o.inventory[c.id]; {
	case old.uid != pending && old.deviation != unknownDeviation:
		if old.uid == live.GetUID() {
			c.deviation = old.deviation
		}
	case c.strategy == Recreate:
		// The record of its creation was lost. What a webhook rewrote then must not count as drift, or the child would be replaced.
		c.deviation = deviation(c.body, live)
	}
}

// outdated reports whether the child may need an update.
func (o *owner) outdated(c *child, live *unstructured.Unstructured) bool {
	if c.strategy == OnDelete || c.strategy == CreateOnce || c.strategy == Recreate && kept(live) {
		return false
	}
	if annotation(live, desiredAnnotation) != c.desired {
		return !same(c.body, o.appliedFields(live))
	}
	now := deviation(c.body, live)
	return now != "" && now != c.deviation
}
