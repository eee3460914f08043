package undone

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
)

// Field is a path of map keys and list indexes. An index has its brackets.
type Field []string

func (f Field) String() string { return strings.ReplaceAll(strings.Join(f, "."), ".[", "[") }

// RepeatedBy reports whether a write restores something that the object had after w and lacks now, and the first such field.
// now is nil if the object is gone. A nil body stands for a deletion, with which a handler replaces an object that has drifted.
func (w Write) RepeatedBy(patchType types.PatchType, body, now []byte) (field Field, repeats bool) {
	if patchType == types.JSONPatchType {
		body = asMergePatch(body, now)
	}
	want, last, present := decode(body), decode(w.Reply), decode(now)
	if body == nil {
		want.Object = maps.Clone(last.Object)
		delete(want.Object, "status")
	}
	if now == nil {
		// The content may be generated anew each time, so only other labels or owners make it another object.
		want.SetAnnotations(nil)
		return nil, (patchType == "" || patchType == types.ApplyYAMLPatchType) && body != nil &&
			len(changes(nil, nil, want.Object["metadata"], last.Object["metadata"])) == 0
	}
	if present.GetUID() != last.GetUID() {
		return nil, false
	}
	unlikeReply, unlikeBody := changes(nil, nil, want.Object, last.Object), changes(nil, nil, want.Object, decode(w.Body).Object)
	moved := changes(changes(nil, nil, last.Object, present.Object), nil, present.Object, last.Object)
	for _, field := range changes(nil, nil, want.Object, present.Object) {
		// A value that the server rewrites, drops or moves within a list differs from every reply. It counts only if it is
		// sent as before, and someone has changed it since.
		if !field.overlapsAny(unlikeReply) || !field.overlapsAny(unlikeBody) && field.upToList().overlapsAny(moved) {
			return field, true
		}
	}
	return nil, false
}

func (f Field) overlapsAny(others []Field) bool {
	return slices.ContainsFunc(others, func(other Field) bool {
		n := min(len(f), len(other))
		return slices.Equal(f[:n], other[:n])
	})
}

// upToList returns the path of the outermost list that the field is in, or else the field.
func (f Field) upToList() Field {
	if i := slices.IndexFunc(f, func(key string) bool { return strings.HasPrefix(key, "[") }); i >= 0 {
		return f[:i]
	}
	return f
}

// decode leaves out what the server changes by itself. What cannot be decoded counts as empty, and so repeats nothing.
func decode(data []byte) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	_ = json.Unmarshal(data, &obj.Object)
	obj.SetResourceVersion("")
	obj.SetGeneration(0)
	obj.SetManagedFields(nil)
	return obj
}

// asMergePatch returns what a JSON patch would change, or an empty patch if it does not apply.
func asMergePatch(patch, target []byte) []byte {
	operations, err := jsonpatch.DecodePatch(patch)
	if err == nil {
		patch, err = operations.Apply(target)
	}
	if err == nil {
		patch, err = jsonpatch.CreateMergePatch(target, patch)
	}
	if err != nil {
		return []byte("{}")
	}
	return patch
}

// changes appends the fields that a merge patch sets to other values than have's, and the lists that it shortens.
func changes(found []Field, at Field, patch, have any) []Field {
	switch patch := patch.(type) {
	case map[string]any:
		old, _ := have.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(patch)) {
			found = changes(found, append(at, key), patch[key], old[key])
		}
	case []any:
		old, _ := have.([]any)
		if len(old) > len(patch) {
			found = append(found, append(slices.Clone(at), "["+strconv.Itoa(len(patch))+"]"))
		}
		for i, item := range patch {
			var was any
			if i < len(old) {
				was = old[i]
			}
			found = changes(found, append(at, "["+strconv.Itoa(i)+"]"), item, was)
		}
	default:
		if patch != have {
			found = append(found, slices.Clone(at))
		}
	}
	return found
}

// Rival returns the latest other manager to own a field, or a part of the list that it is in. A field that was removed has no
// owner, so then it returns the other manager that wrote last, and is not certain.
func Rival(entries []metav1.ManagedFieldsEntry, own string, field Field) (manager string, certain bool) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == own || e.FieldsV1 == nil })
	slices.SortStableFunc(entries, func(a, b metav1.ManagedFieldsEntry) int {
		return cmp.Or(b.Time, &metav1.Time{}).Compare(cmp.Or(a.Time, &metav1.Time{}).Time)
	})
	var path []string
	for _, key := range field.upToList() {
		path = append(path, "f:"+key)
	}
	for _, e := range entries {
		if _, owns, _ := unstructured.NestedFieldNoCopy(decode(e.FieldsV1.GetRawBytes()).Object, path...); owns {
			return e.Manager, true
		}
	}
	if len(entries) == 0 {
		return "", false
	}
	return entries[0].Manager, false
}
