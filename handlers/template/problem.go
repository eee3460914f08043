package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/watchwright/watchwright/internal/expression"
)

// severity says why something cannot be worked out. A higher one is more in need of a person.
type severity int

const (
	// notReady is a child that does not exist yet, is about to change, or fails its readyWhen. It is no cause for an Event.
	notReady severity = iota
	// missing is an input or a field that is not there.
	missing
	// failed is any other mistake in the template or the objects.
	failed
	// unserved is a kind that the server does not serve. No watch reports its arrival, so the reconcile is retried.
	unserved
)

// problem is why a setting has no value for one object. The rest of the template goes on without it.
type problem struct {
	at       place
	severity severity
	message  string
}

func (p *problem) Error() string { return p.at.String() + ": " + p.message }

func problemf(at place, severity severity, format string, args ...any) *problem {
	return &problem{at, severity, fmt.Sprintf(format, args...)}
}

// limitError ends a whole evaluation, so that nothing is written.
type limitError struct{ error }

func limitf(at place, format string, args ...any) error {
	return limitError{problemf(at, failed, format+"; nothing was changed", args...)}
}

// classify turns an expression's error into a problem or a limitError.
func classify(at place, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, expression.ErrLimit):
		return limitf(at, "%v", err)
	case errors.Is(err, expression.ErrMissing):
		return problemf(at, missing, "%v", err)
	}
	return problemf(at, failed, "%v", err)
}

// wait says that a child, the status, the patch or deleteAt is left as it is.
type wait struct {
	what place
	*problem
}

func (w wait) String() string {
	if len(w.at) >= len(w.what) && slices.Equal(w.at[:len(w.what)], w.what) {
		return w.Error()
	}
	return fmt.Sprintf("%s waits for %v", w.what, w.problem)
}

// describe puts the waits of at least some severity on one line, the worst first.
func describe(waits []wait, atLeast severity) string {
	const shown = 5
	waits = slices.DeleteFunc(slices.Clone(waits), func(w wait) bool { return w.severity < atLeast })
	slices.SortStableFunc(waits, func(a, b wait) int { return int(b.severity - a.severity) })
	var lines []string
	for _, w := range waits[:min(len(waits), shown)] {
		lines = append(lines, w.String())
	}
	if more := len(waits) - shown; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(lines, "; ")
}
