package engine

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/watchwright/watchwright/engine/internal/specs"
)

// SourceState says which version of a source is in effect.
type SourceState string

// The states of a source.
const (
	// SourceLoading: its first load has not ended.
	SourceLoading SourceState = "Loading"
	// SourceLoaded: the latest version that has been checked is in effect.
	SourceLoaded SourceState = "Loaded"
	// SourceOutdated: the latest version was refused, and the last good one is in effect.
	SourceOutdated SourceState = "Outdated"
	// SourceRefused: the latest version was refused, and none is in effect.
	SourceRefused SourceState = "Refused"
)

// SourceStatus describes a place that a spec comes from.
type SourceStatus struct {
	// Name is a file's path, "configmap:NAME/KEY", or "program" for the spec of [Engine.Load] if there is no SpecFile.
	Name  string      `json:"name"`
	State SourceState `json:"state"`
	// Error says why the latest version was refused.
	Error string `json:"error,omitempty"`
	// Watches and Handlers name those of the version in effect.
	Watches  []string `json:"watches,omitempty"`
	Handlers []string `json:"handlers,omitempty"`
	// Successes and Failures count the source's loads.
	Successes int64 `json:"successes"`
	Failures  int64 `json:"failures"`
}

func sourceStatus(source specs.Status) SourceStatus {
	s := SourceStatus{Name: source.Name, State: SourceLoading, Successes: source.Successes, Failures: source.Failures}
	if !utf8.ValidString(s.Name) {
		s.Name = strconv.Quote(s.Name) // It becomes a metric's label.
	}
	if source.Err != nil {
		s.State, s.Error = SourceRefused, source.Err.Error()
	}
	if source.Running == nil {
		return s
	}
	if s.State = SourceLoaded; source.Err != nil {
		s.State = SourceOutdated
	}
	for _, w := range source.Running.Watches {
		s.Watches = append(s.Watches, w.Name)
	}
	for _, h := range source.Running.Instances() {
		s.Handlers = append(s.Handlers, h.Name)
	}
	return s
}

// reloadError joins the errors of the sources. Among several, each error names its source.
func reloadError(sources []SourceStatus) string {
	var errs []string
	for _, s := range sources {
		switch {
		case s.Error == "":
		case len(sources) == 1 || strings.HasPrefix(s.Error, s.Name):
			errs = append(errs, s.Error)
		default:
			errs = append(errs, s.Name+": "+s.Error)
		}
	}
	return strings.Join(errs, "\n")
}
