package template

import "reflect"

func (e *evaluation) evaluatePatch() error {
	v := e.program.patch
	if err := e.await(v); err != nil {
		return err
	}
	out, present, err := e.build(v, e.vars, dropEmptied)
	if err != nil || !present || out == nil {
		return err
	}
	patch, isMap := out.(map[string]any)
	if metadata, given := patch["metadata"]; !isMap || given && !isObject(metadata) {
		return problemf(v.at, failed, "it must yield a map, whose metadata is a map too")
	}
	if changes(patch, e.object.Object) {
		e.result.patch = patch
	}
	return nil
}

func isObject(v any) bool {
	_, ok := v.(map[string]any)
	return ok
}

// changes reports whether a JSON merge patch would change a value.
func changes(patch, have any) bool {
	fields, isMap := patch.(map[string]any)
	if !isMap {
		return !reflect.DeepEqual(patch, have)
	}
	old, wasMap := have.(map[string]any)
	for key, value := range fields {
		if changes(value, old[key]) {
			return true
		}
	}
	// Removing keys from a map that is absent would only add an empty one, which the server may drop again.
	return !wasMap && (have != nil || len(fields) == 0)
}
