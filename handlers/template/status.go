package template

import (
	"errors"
	"slices"
	"time"
)

// evaluateStatus sets the template's fields in a copy of the object's status, and leaves the others to whoever writes them.
func (e *evaluation) evaluateStatus() error {
	e.result.status = statusOf(e.object.Object)
	return e.setStatusFields(e.result.status, e.program.status)
}

func (e *evaluation) setStatusFields(target map[string]any, v *value) error {
	for _, f := range v.fields {
		var out any
		var err error
		key := f.key.plain()
		switch {
		case f.value.hasPlainKeys():
			inner, _ := target[key].(map[string]any)
			if inner == nil {
				inner = map[string]any{}
			}
			if err = e.setStatusFields(inner, f.value); len(inner) > 0 {
				out = inner
			}
		case key == "conditions" && len(f.value.items) > 0 && !slices.ContainsFunc(f.value.items, hasNoPlainType):
			have, _ := target[key].([]any)
			out, err = e.setConditions(have, f.value.items)
		default:
			out, err = e.statusValue(f.value)
		}
		switch {
		case err != nil:
			// A field whose expression has failed keeps its value.
			if err := e.noteWait(f.value.at, err); err != nil {
				return err
			}
		case out == nil:
			delete(target, key)
		default:
			target[key] = out
		}
	}
	return nil
}

func hasNoPlainType(condition *value) bool { return condition.get("type").plain() == "" }

// statusValue returns nil for a value whose source is not there yet, and leaves such an item out of a list. It does not wait
// for a child to be ready, because the status is where that is reported.
func (e *evaluation) statusValue(v *value) (any, error) {
	if len(v.items) > 0 {
		var items []any
		for _, item := range v.items {
			if out, err := e.statusValue(item); err != nil {
				return nil, err
			} else if out != nil {
				items = append(items, out)
			}
		}
		return orNil(items), nil
	}
	out, _, err := e.build(v, e.vars, keepEmptied)
	if err == nil {
		return out, nil
	}
	if p, isProblem := errors.AsType[*problem](err); !isProblem || p.severity != missing {
		return nil, err
	}
	if cause := e.blocker(v); cause != nil && cause.severity > missing {
		return nil, cause
	}
	return nil, nil //nolint:nilnil // nil is the value.
}

func orNil(items []any) any {
	if len(items) == 0 {
		return nil
	}
	return items
}

// setConditions replaces only the conditions of the template's own types.
func (e *evaluation) setConditions(conditions []any, templates []*value) (any, error) {
	for _, template := range templates {
		out, err := e.statusValue(template)
		if err == nil {
			condition, _ := out.(map[string]any)
			conditions = setCondition(conditions, template.get("type").plain(), condition, e.now())
		} else if err := e.noteWait(template.at, err); err != nil {
			return nil, err
		}
	}
	return orNil(conditions), nil
}

// setCondition adds or replaces the condition of a type, or removes it if condition is nil. It fills in lastTransitionTime, which
// an expression cannot, having no clock.
func setCondition(conditions []any, conditionType string, condition map[string]any, now time.Time) []any {
	const since = "lastTransitionTime"
	at := indexOfCondition(conditions, conditionType)
	if condition != nil && condition[since] == nil {
		condition[since] = now.UTC().Format(time.RFC3339)
		if status, isText := condition["status"].(string); at >= 0 && isText {
			if old, _ := conditions[at].(map[string]any); old["status"] == status && old[since] != nil {
				condition[since] = old[since]
			}
		}
	}
	switch {
	case condition != nil && at >= 0:
		conditions[at] = condition
	case condition != nil:
		conditions = append(conditions, condition)
	case at >= 0:
		conditions = slices.Delete(conditions, at, at+1)
	}
	return conditions
}

func indexOfCondition(conditions []any, conditionType string) int {
	return slices.IndexFunc(conditions, func(item any) bool {
		condition, _ := item.(map[string]any)
		return condition["type"] == conditionType
	})
}
