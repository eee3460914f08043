package display

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/report"
)

// Status writes a running process's sources, watches and handlers.
func Status(w io.Writer, status engine.Status) error {
	var p page
	role := "Standby"
	if status.Leading {
		role = "Leading"
	}
	if status.Shard != "" {
		role += ", shard " + status.Shard
	}
	p.lines(role)
	if status.ShardConflict != "" {
		p.lines(fmt.Sprintf("It cannot lead while Lease %s is live, because that has another shard count.", status.ShardConflict))
	}
	p.sources(status)
	var watches, handlers [][]string
	var warnings []string
	for _, s := range status.Watches {
		bytes := size(s.Bytes)
		if s.MaxBytes > 0 {
			bytes += " of " + size(s.MaxBytes)
		}
		reason := s.Reason
		if s.BackfillError != "" {
			reason = strings.TrimPrefix(reason+"; backfill: "+s.BackfillError, "; ")
		}
		watches = append(watches, []string{
			s.Name, s.Kind, string(s.State), strconv.Itoa(s.Objects), bytes, strings.Join(s.Handlers, ","), s.Backfill, reason,
		})
	}
	for _, h := range status.Handlers {
		handlers = append(handlers, []string{h.Name, h.Type, strconv.Itoa(h.QueueDepth), strconv.Itoa(h.Running), strings.Join(h.HeldBy, ",")})
		if len(h.HeldNamespaces) > 0 {
			warnings = append(warnings, fmt.Sprintf("Warning: handler %s is held back in the namespaces %s.", h.Name, strings.Join(h.HeldNamespaces, ", ")))
		}
		if h.Stalled > 0 {
			warnings = append(warnings, fmt.Sprintf("Warning: %d reconciles of handler %s ignore their timeout. The log has their keys and stacks.", h.Stalled, h.Name))
		}
		if f := h.LatestFailure; f != nil {
			retry := "no retry is waiting"
			if !f.NextRetry.IsZero() {
				retry = "next retry at " + f.NextRetry.UTC().Format(time.TimeOnly) + " UTC"
			}
			warnings = append(warnings, fmt.Sprintf("Warning: handler %s has %d failing keys. The latest is %s (%s): %s", h.Name, h.Failing, f.Key, retry, f.Error))
		}
		for _, key := range h.Looping {
			warnings = append(warnings, loopWarning(key, h.Name))
		}
	}
	p.table([]string{"WATCH", "KIND", "STATE", "OBJECTS", "BYTES", "HANDLERS", "BACKFILL", "REASON"}, watches)
	p.table([]string{"HANDLER", "TYPE", "QUEUED", "RUNNING", "HELD BY"}, handlers)
	p.lines(warnings...)
	return p.writeTo(w)
}

// sources adds a line for each source, and then why each refused spec is not in effect.
func (p *page) sources(status engine.Status) {
	var rows [][]string
	for _, s := range status.Sources {
		rows = append(rows, []string{s.Name, string(s.State), strings.Join(s.Watches, ","), strings.Join(s.Handlers, ",")})
	}
	p.table([]string{"SOURCE", "STATE", "WATCHES", "HANDLERS"}, rows)
	explain := func(headline, problems string) { p.lines(strings.Split(headline+":\n"+problems, "\n")...) }
	for _, s := range status.Sources {
		if s.State == engine.SourceOutdated {
			explain(Plain(s.Name)+" is refused, so its last good version is still running", s.Error)
		} else if s.Error != "" {
			explain(Plain(s.Name)+" is refused, and no version of it is running", s.Error)
		}
	}
	// An older process reports no sources.
	if len(status.Sources) == 0 && status.ReloadError != "" {
		explain("The spec is invalid, so the last valid one is still running", status.ReloadError)
	}
}

func loopWarning(key, handler string) string {
	return fmt.Sprintf("Warning: %s keeps triggering itself in handler %s.", key, handler)
}

// Explanation writes which watches cache an object, and its recent events and reconciles.
func Explanation(w io.Writer, e report.Explanation) error {
	var p page
	var watches, steps [][]string
	for _, s := range e.Watches {
		cached := "no"
		if s.Cached {
			cached = "yes"
		}
		watches = append(watches, []string{s.Watch, cached, s.Note})
	}
	for _, s := range e.Steps {
		what := fmt.Sprintf("reconcile (%s)", s.Duration.Round(10*time.Microsecond))
		if s.Event != "" {
			what = s.Event + " " + s.Object
		}
		steps = append(steps, []string{
			s.Time.UTC().Format("15:04:05.000"), what, s.Watch, s.Route, s.Key, s.Handler, string(s.Outcome), s.Detail,
		})
	}
	if len(watches) == 0 && len(steps) == 0 {
		p.lines("No watch has this kind. Spell it as status does, because short names are not supported.")
	} else if len(watches) == 0 {
		p.lines("No watch caches this kind, but its key has been queued.")
	}
	p.table([]string{"WATCH", "CACHED", "NOTE"}, watches)
	if len(steps) == 0 {
		p.lines("The history holds no event or reconcile of this object.")
	}
	p.table([]string{"TIME (UTC)", "STEP", "WATCH", "ROUTE", "KEY", "HANDLER", "OUTCOME", "DETAIL"}, steps)
	for _, handler := range e.Looping {
		p.lines(loopWarning("the object", handler))
	}
	return p.writeTo(w)
}
