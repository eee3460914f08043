// Package report holds what a running process tells the explain command.
package report

import "time"

// Explanation says why an object was or was not handled.
type Explanation struct {
	// Watches has a line for each watch of the object's kind.
	Watches []Sighting `json:"watches"`
	// Steps is what the bounded history still holds of the object and the keys it queued, oldest first.
	Steps []Step `json:"steps"`
	// Looping names the handlers in which the object keeps triggering itself.
	Looping []string `json:"looping,omitempty"`
}

// Sighting is what one watch makes of an object now.
type Sighting struct {
	Watch  string `json:"watch"`
	Cached bool   `json:"cached"`
	// Note says why the object is not cached, or which handlers are held back.
	Note string `json:"note,omitempty"`
}

// Outcome is how a step ended.
type Outcome string

// An event ends as Queued or Dropped; a reconcile as one of the others.
const (
	Queued    Outcome = "queued"
	Dropped   Outcome = "dropped"
	Succeeded Outcome = "success"
	Errored   Outcome = "error"
	Panicked  Outcome = "panic"
	TimedOut  Outcome = "timeout"
)

// Step is one event on its way to a queue, or one reconcile.
type Step struct {
	Time    time.Time `json:"time"`
	Outcome Outcome   `json:"outcome"`
	// Event (add, update, delete or resync), Watch, Object and Route are empty for a reconcile.
	Event  string `json:"event,omitempty"`
	Watch  string `json:"watch,omitempty"`
	Object string `json:"object,omitempty"`
	Route  string `json:"route,omitempty"`
	// Key and Handler are empty for an event that was dropped before it found them.
	Key     string `json:"key,omitempty"`
	Handler string `json:"handler,omitempty"`
	// Detail is what dropped the event, the reconcile's error, or when the key is reconciled again.
	Detail   string        `json:"detail,omitempty"`
	Duration time.Duration `json:"duration,omitempty"`
}
