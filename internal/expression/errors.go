package expression

import (
	"errors"
	"fmt"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/interpreter"
)

var (
	// ErrMissing matches, with [errors.Is], the failure to select a field, key or item that is not there.
	ErrMissing = errors.New("a value is missing")
	// ErrLimit matches, with [errors.Is], the failure of an evaluation that went over a limit.
	ErrLimit = errors.New("over a limit")
)

type missingError struct{ error }

func (missingError) Is(target error) bool { return target == ErrMissing }

type limitError string

func (e limitError) Error() string      { return string(e) }
func (limitError) Is(target error) bool { return target == ErrLimit }

// functionError is the failure of one of this package's functions. Its text holds no value.
type functionError string

func (e functionError) Error() string { return string(e) }

func firstIssue(issues *cel.Issues, vars []string) error {
	first := issues.Errors()[0]
	message := strings.TrimSuffix(strings.Join(strings.Fields(first.Message), " "), " (in container '')")
	if strings.HasPrefix(message, "undeclared reference") && len(vars) > 0 {
		message += "; the variables are " + strings.Join(vars, ", ")
	}
	return errorAt(first.Location, message)
}

// phrases has the beginnings of CEL's messages that are passed on, without the values that follow them.
var phrases = []struct {
	prefix, message string
	missing         bool
}{
	{"no such key", "no such key", true},
	{"no such attribute", "no such attribute", true},
	{"index out of", "index out of range", true},
	{"optional.none() dereference", "the optional is empty", true},
	{"no such overload", "no such overload", false},
	{"division by zero", "division by zero", false},
	{"type conversion error", "type conversion error", false},
	{"illegal base64", "the text is not base64", false},
}

// redact rewords an error from fixed phrases and the expression's own text, because CEL's messages quote values.
func (e *Expression) redact(err error) error {
	if cancelled, ok := errors.AsType[interpreter.EvalCancelledError](err); ok {
		if cancelled.Cause == interpreter.CostLimitExceeded {
			return limitError(fmt.Sprintf("the expression went over its cost limit of %d", maxCost))
		}
		return limitError(cancelled.Message)
	}
	message, missing := "a value cannot be used here", false
	for _, known := range phrases {
		if strings.HasPrefix(err.Error(), known.prefix) {
			message, missing = known.message, known.missing
		}
	}
	if key, ok := strings.CutPrefix(err.Error(), "no such key: "); ok && e.keys[key] {
		message += ": " + key
	}
	if own, ok := errors.AsType[functionError](err); ok {
		message = string(own)
	}
	var at common.Location = common.NoLocation
	if located, ok := errors.AsType[*types.Err](err); ok {
		at = e.source.GetStartLocation(located.NodeID())
	}
	if missing {
		return missingError{errorAt(at, message)}
	}
	return errorAt(at, message)
}

func errorAt(at common.Location, message string) error {
	switch column := max(at.Column(), 0) + 1; {
	case at.Line() > 1:
		return fmt.Errorf("at line %d, column %d of the expression: %s", at.Line(), column, message)
	case at.Line() == 1:
		return fmt.Errorf("at column %d of the expression: %s", column, message)
	}
	return errors.New(message)
}
