package testcmd

import (
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/internal/yamltext"
)

// absent stands for a field that is not there.
type absent struct{}

type difference struct {
	// path holds keys and indexes.
	path      []any
	want, got any
}

// compare adds a failure for each field in which got differs from want, which is at path in what was written.
func (r *caseRun) compare(subject string, written object, want, got any, whole bool, path ...any) {
	for _, d := range differences(path, want, got, whole) {
		var field strings.Builder
		for _, step := range d.path {
			if index, isIndex := step.(int); isIndex {
				fmt.Fprintf(&field, "[%d]", index)
			} else {
				fmt.Fprintf(&field, ".%s", step)
			}
		}
		r.failf(lineOf(written.node, d.path...), "%s: %s\n%s\n%s",
			subject, strings.TrimPrefix(field.String(), "."), marked("-", asYAML(d.want)), marked("+", asYAML(d.got)))
	}
}

// differences ignores the keys that only got has, unless whole is set or want is an empty mapping. Lists must be equally long. A
// null matches a field that is not there.
func differences(path []any, want, got any, whole bool) (found []difference) {
	switch want := want.(type) {
	case map[string]any:
		if got, isMap := got.(map[string]any); isMap {
			keys := slices.Collect(maps.Keys(want))
			if whole || len(want) == 0 {
				keys = slices.AppendSeq(keys, maps.Keys(got))
			}
			slices.Sort(keys)
			for _, key := range slices.Compact(keys) {
				found = append(found, differences(append(slices.Clip(path), key), field(want, key), field(got, key), whole)...)
			}
			return found
		}
	case []any:
		if got, isList := got.([]any); isList && len(got) == len(want) {
			for i := range want {
				found = append(found, differences(append(slices.Clip(path), i), want[i], got[i], whole)...)
			}
			return found
		}
	case int64:
		if got == float64(want) {
			return nil
		}
	case nil:
		if got == (absent{}) {
			return nil
		}
	}
	if reflect.DeepEqual(want, got) {
		return nil
	}
	return []difference{{path, want, got}}
}

func field(fields map[string]any, key string) any {
	if value, found := fields[key]; found {
		return value
	}
	return absent{}
}

// readable returns an object's fields, with those of a Secret's values that are text under stringData.
func readable(obj *unstructured.Unstructured) map[string]any {
	data, isMap := obj.Object["data"].(map[string]any)
	if obj.GetKind() != "Secret" || obj.GetAPIVersion() != "v1" || !isMap {
		return obj.Object
	}
	obj, data = obj.DeepCopy(), maps.Clone(data)
	for key, value := range data {
		encoded, isText := value.(string)
		plain, err := base64.StdEncoding.DecodeString(encoded)
		if isText {
			value = string(plain)
		}
		if err == nil && utf8.Valid(plain) && unstructured.SetNestedField(obj.Object, value, "stringData", key) == nil {
			delete(data, key)
		}
	}
	if obj.Object["data"] = data; len(data) == 0 {
		delete(obj.Object, "data")
	}
	return obj.Object
}

func asYAML(value any) string {
	if value == (absent{}) {
		return "(absent)"
	}
	text, err := yamltext.Marshal(value)
	if err != nil {
		return fmt.Sprint(value) // A gauge can be NaN.
	}
	return strings.TrimSpace(string(text))
}

// marked puts the sign of a diff before each line: "-" for what is expected, and "+" for what was found.
func marked(sign, text string) string {
	return "  " + sign + " " + strings.ReplaceAll(text, "\n", "\n  "+sign+" ")
}
