package template

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/watchwright/watchwright/handlers/children"
)

// hiddenValue stands for a value that comes from a Secret.
const hiddenValue = "(hidden)"

// FieldChange is one field of a [Change].
type FieldChange struct {
	Path string `json:"path"`
	// From is nil for a new field. It is also nil in an object some of whose values come or came from a Secret, where one
	// of those could be in any field. To is nil for a field that is removed.
	From any `json:"from,omitempty"`
	To   any `json:"to,omitempty"`
}

// hidden returns fields, which were built from the template v and are written to obj, without the values of Secrets.
func hidden(v *value, obj *unstructured.Unstructured, fields map[string]any) map[string]any {
	shown, isMap := hide(v, fields).(map[string]any)
	if !isMap {
		shown = hideValues(fields)
	}
	if isSecret(obj.GroupVersionKind()) {
		shown = maps.Clone(shown)
		for _, key := range []string{"data", "stringData"} {
			if data, isMap := fields[key].(map[string]any); isMap && keysAreSafe(v) {
				shown[key] = hideValues(data)
			} else if fields[key] != nil {
				shown[key] = hiddenValue
			}
		}
	}
	return shown
}

// keysAreSafe reports whether the keys of a Secret that is built from v are written in the template, or are those of another's data.
func keysAreSafe(v *value) bool {
	safe := func(data *value) bool {
		if data.computed() && len(data.paths()) == 1 {
			if fields := data.paths()[0].Fields; len(fields) > 0 && fields[len(fields)-1] == "data" {
				return true
			}
		}
		return !holdsSecret(data) || data.hasPlainKeys()
	}
	return !holdsSecret(v) || v.hasPlainKeys() && safe(v.get("data")) && safe(v.get("stringData"))
}

func hideValues(fields map[string]any) map[string]any {
	shown := make(map[string]any, len(fields))
	for key := range fields {
		shown[key] = hiddenValue
	}
	return shown
}

// hide follows the template and its result side by side. Where they no longer correspond, it hides all that is below.
func hide(v *value, built any) any {
	if !holdsSecret(v) {
		return built
	}
	switch built := built.(type) {
	case map[string]any:
		if v.hasPlainKeys() {
			shown := make(map[string]any, len(built))
			for key, inner := range built {
				shown[key] = hide(v.get(key), inner)
			}
			return shown
		}
	case []any:
		// The conditions in a status are in the object's order, and not in the template's.
		if v.isList && len(v.items) == len(built) && v.at[0] != "status" {
			shown := make([]any, len(built))
			for i, item := range built {
				shown[i] = hide(v.items[i], item)
			}
			return shown
		}
	}
	return hiddenValue
}

// differ collects the fields in which a desired object differs from the present one.
type differ struct {
	// exact says that a field that is not desired is removed. Otherwise it is someone else's, or a default.
	exact, showOld bool
	found          []FieldChange
}

// differences compares want, which was built from the template v, with have. heldSecret says that an earlier
// template has written values from a Secret to have.
func differences(v *value, want map[string]any, have *unstructured.Unstructured, heldSecret bool) []FieldChange {
	d := differ{showOld: !heldSecret && !holdsSecret(v) && !isSecret(have.GroupVersionKind())}
	d.compare("", want, have.Object, hidden(v, have, want))
	return d.found
}

func statusDifferences(v *value, obj *unstructured.Unstructured, status map[string]any, heldSecret bool) []FieldChange {
	if status == nil {
		return nil
	}
	have, _ := obj.Object["status"].(map[string]any)
	d := differ{exact: true, showOld: !heldSecret && !holdsSecret(v)}
	d.compare("status", status, have, hide(v, status))
	return d.found
}

func (d *differ) compare(path string, want, have, shown any) {
	switch want := want.(type) {
	case map[string]any:
		old, wasMap := have.(map[string]any)
		if visible, isVisible := shown.(map[string]any); isVisible && (wasMap || have == nil && len(want) > 0) {
			keys := slices.Collect(maps.Keys(want))
			if d.exact {
				keys = slices.AppendSeq(keys, maps.Keys(old))
			}
			slices.Sort(keys)
			for _, key := range slices.Compact(keys) {
				name := key
				if _, stays := want[key]; !stays && !d.showOld {
					name = hiddenValue // A key can come from a Secret too.
				}
				d.compare(pathTo(path, name), want[key], old[key], visible[key])
			}
			return
		}
	case []any:
		old, _ := have.([]any)
		if visible, isVisible := shown.([]any); isVisible && len(old) == len(want) {
			for i := range want {
				d.compare(path+"["+strconv.Itoa(i)+"]", want[i], old[i], visible[i])
			}
			return
		}
	}
	if reflect.DeepEqual(want, have) {
		return
	}
	change := FieldChange{Path: path}
	if want != nil {
		change.To = shown
	}
	if d.showOld {
		change.From = have
	}
	d.found = append(d.found, change)
}

func pathTo(path, key string) string {
	if !nodeName.MatchString(key) {
		return path + "[" + strconv.Quote(key) + "]"
	}
	return strings.TrimPrefix(path+"."+key, ".")
}

// removals lists the fields of a child that the handler has set and no longer wants. It does not look into lists.
func removals(handler string, want, live *unstructured.Unstructured, heldSecret bool) (removed []FieldChange) {
	_, replicasStay := children.LeftReplicas(want, live)
	var walk func(path string, owned, want map[string]any)
	walk = func(path string, owned, want map[string]any) {
		for _, name := range slices.Sorted(maps.Keys(owned)) {
			key, isField := strings.CutPrefix(name, "f:")
			if !isField || strings.HasPrefix(key, "watchwright.dev/") || path == "metadata" && key == "ownerReferences" ||
				replicasStay && path == "spec" && key == "replicas" {
				continue
			}
			inner, _ := owned[name].(map[string]any)
			if wanted, isMap := want[key].(map[string]any); isMap || want[key] == nil && path == "metadata" {
				walk(pathTo(path, key), inner, wanted)
			} else if _, given := want[key]; !given {
				if heldSecret {
					key = hiddenValue
				}
				removed = append(removed, FieldChange{Path: pathTo(path, key)})
			}
		}
	}
	for _, entry := range live.GetManagedFields() {
		var owned map[string]any
		if entry.Manager == "watchwright/"+handler && entry.Subresource == "" && entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil {
			walk("", owned, want.Object)
		}
	}
	return removed
}
