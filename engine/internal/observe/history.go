// Package observe holds what lets an operator see the engine at work: its metrics, the history behind explain, and the
// status page.
package observe

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
)

// These bound the history at about 3 MiB, and at under 1 MiB unless errors are long.
const (
	// HistorySize is how many steps are kept.
	HistorySize = 3000
	maxDetail   = 600
)

// Step is an event on its way to a queue, or a reconcile.
type Step struct {
	Outcome report.Outcome
	// Cause is empty for a reconcile.
	Cause    object.Cause
	Key      object.Key
	Handler  string
	Detail   string
	Duration time.Duration

	time time.Time
}

// History is a ring of steps. The zero value is empty, and safe for concurrent use.
type History struct {
	mu    sync.Mutex
	steps []*Step
	next  int
}

// Shorten cuts the text of an error to the length that is worth keeping in memory.
func Shorten(text string) string {
	if len(text) <= maxDetail {
		return text
	}
	return strings.ToValidUTF8(text[:maxDetail], "") + "…"
}

// Add records a step that happens now.
func (h *History) Add(s Step) {
	s.time, s.Detail = time.Now(), Shorten(s.Detail)
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.steps) < HistorySize {
		h.steps = append(h.steps, new(s))
		return
	}
	*h.steps[h.next] = s
	h.next = (h.next + 1) % HistorySize
}

// About returns the steps of the objects that match, oldest first: their events, the events that queued them, and the
// reconciles of every key that those events led to.
func (h *History) About(matches func(object.Key) bool) []report.Step {
	type reconcile struct {
		handler string
		key     object.Key
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	steps := []report.Step{}
	awaited := map[reconcile]bool{}
	for _, s := range slices.Concat(h.steps[h.next:], h.steps[:h.next]) {
		r, isReconcile := reconcile{s.Handler, s.Key}, s.Cause.Event == ""
		if !matches(s.Key) && !matches(s.Cause.Object) && (!isReconcile || !awaited[r]) {
			continue
		}
		if s.Outcome != report.Dropped {
			awaited[r] = s.Outcome != report.Succeeded
		}
		steps = append(steps, report.Step{
			Time: s.time, Outcome: s.Outcome,
			Event: string(s.Cause.Event), Watch: s.Cause.Watch, Object: s.Cause.Object.String(), Route: s.Cause.Route,
			Key: s.Key.String(), Handler: s.Handler, Detail: s.Detail, Duration: s.Duration,
		})
	}
	return steps
}
