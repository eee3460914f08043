package template

import "github.com/watchwright/watchwright/internal/expression"

// emptied says what becomes of a mapping all of whose fields are left out.
type emptied bool

const (
	keepEmptied emptied = false
	dropEmptied emptied = true
)

// build returns the JSON that v stands for, which shares nothing with the template or the variables. present is false if it is
// left out. Results go into the parsed tree and never into text, so they cannot add structure.
func (e *evaluation) build(v *value, vars expression.Vars, mode emptied) (out any, present bool, err error) {
	switch {
	case v == nil:
		return nil, false, nil
	case v.isMap:
		fields, err := e.buildMap(v, vars, mode)
		return fields, err == nil && (mode == keepEmptied || len(fields) > 0 || len(v.fields) == 0), err
	case v.isList:
		items := make([]any, 0, len(v.items))
		for _, item := range v.items {
			if out, present, err = e.build(item, vars, keepEmptied); err != nil {
				return nil, false, err
			} else if present {
				items = append(items, out)
			}
		}
		return items, true, e.charge(v, nil)
	case v.text != nil:
		if out, present, err = v.text.Eval(vars); !present {
			return nil, false, classify(v.at, err)
		}
		return out, true, e.charge(v, out)
	}
	return v.literal, true, e.charge(v, v.literal)
}

func (e *evaluation) buildMap(v *value, vars expression.Vars, mode emptied) (map[string]any, error) {
	fields := make(map[string]any, len(v.fields))
	for _, f := range v.fields {
		key, present, err := e.build(f.key, vars, mode)
		var out any
		if present && err == nil {
			out, present, err = e.build(f.value, vars, mode)
		}
		if err != nil {
			return nil, err
		}
		if !present {
			continue
		}
		name, isText := key.(string)
		if _, taken := fields[name]; taken || !isText {
			return nil, problemf(v.at, failed, "each key must be a string that no other key equals")
		}
		fields[name] = out
	}
	return fields, e.charge(v, nil)
}

// charge counts a result against the limit on output.
func (e *evaluation) charge(v *value, out any) error {
	if e.outputBytes += jsonSize(out); e.outputBytes > maxOutputBytes {
		return limitf(v.at, "the template's output is over its limit of %d MiB", maxOutputBytes>>20)
	}
	return nil
}

// jsonSize is about the length of a value's JSON.
func jsonSize(v any) int {
	size := len("null")
	switch v := v.(type) {
	case string:
		size += len(v)
	case []any:
		for _, item := range v {
			size += jsonSize(item)
		}
	case map[string]any:
		for key, item := range v {
			size += jsonSize(key) + jsonSize(item)
		}
	}
	return size
}
