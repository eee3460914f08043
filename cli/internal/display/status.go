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

// Status writes a running process's problems, and then its sources, watches and handlers.
func Status(w io.Writer, status engine.Status) error {
	var p page
	summary := status.Summary()
	role := "Standby"
	if status.Leading {
		role = "Leading"
	}
	if status.Shard != "" {
		role += ", shard " + status.Shard
	}
	if len(summary.Problems) == 0 {
		role += ". No problems."
	}
	p.lines(role)
	p.problems(summary.Problems)

	var sources, watches, handlers [][]string
	for _, s := range status.Sources {
		sources = append(sources, []string{s.Name, string(s.State), strings.Join(s.Watches, ","), strings.Join(s.Handlers, ",")})
	}
	for _, row := range summary.Rows {
		name, bytes := row.Name, size(row.Bytes)
		if row.Watches > 1 {
			name += fmt.Sprintf(" (%d)", row.Watches)
		}
		if row.MaxBytes > 0 {
			bytes += " of " + size(row.MaxBytes)
		}
		watches = append(watches, []string{name, row.Kind, string(row.State), strconv.Itoa(row.Objects), bytes, strings.Join(row.Handlers, ","), row.Backfill})
	}
	for _, h := range status.Handlers {
		handlers = append(handlers, []string{h.Name, h.Type, strconv.Itoa(h.QueueDepth), strconv.Itoa(h.Running), strings.Join(h.HeldBy, ",")})
	}
	p.table([]string{"SOURCE", "STATE", "WATCHES", "HANDLERS"}, sources)
	p.table([]string{"WATCH", "KIND", "STATE", "OBJECTS", "BYTES", "HANDLERS", "BACKFILL"}, watches)
	p.table([]string{"HANDLER", "TYPE", "QUEUED", "RUNNING", "HELD BY"}, handlers)
	return p.writeTo(w)
}

func (p *page) problems(problems []engine.Problem) {
	var lines []string
	for _, problem := range problems {
		if problem.Detail == "" {
			lines = append(lines, problem.Headline+".")
			continue
		}
		lines = append(lines, problem.Headline+":")
		for line := range strings.SplitSeq(problem.Detail, "\n") {
			lines = append(lines, "  "+line)
		}
	}
	p.lines(lines...)
}

// sightings leaves out a handler's own watches that lack the object, of which there can be one for each other object.
func sightings(all []report.Sighting) (rows [][]string) {
	started, cached := map[string]int{}, map[string]bool{}
	for _, s := range all {
		if handler, _, onDemand := strings.Cut(s.Watch, "/"); onDemand {
			started[handler]++
			cached[handler] = cached[handler] || s.Cached
		}
	}
	for _, s := range all {
		handler, _, onDemand := strings.Cut(s.Watch, "/")
		switch {
		case s.Cached:
			rows = append(rows, []string{s.Watch, "yes", s.Note})
		case !onDemand || started[handler] == 1:
			rows = append(rows, []string{s.Watch, "no", s.Note})
		case !cached[handler] && started[handler] > 1:
			rows = append(rows, []string{fmt.Sprintf("%s/* (%d)", handler, started[handler]), "no", "-o json has the reason for each"})
			delete(started, handler)
		}
	}
	return rows
}

// Explanation writes which watches cache an object, and its recent events and reconciles.
func Explanation(w io.Writer, e report.Explanation) error {
	var p page
	var steps [][]string
	watches := sightings(e.Watches)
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
		p.lines(fmt.Sprintf("Warning: the object keeps triggering itself in handler %s.", handler))
	}
	return p.writeTo(w)
}
