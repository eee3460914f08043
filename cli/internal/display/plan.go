package display

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/watchwright/watchwright/cli/internal/rbac"
	"github.com/watchwright/watchwright/engine"
)

// Preview is the result of the plan command.
type Preview struct {
	Watches            []engine.WatchPlan `json:"watches"`
	MissingPermissions []rbac.Grant       `json:"missingPermissions"`
	LostFeatures       []rbac.LostFeature `json:"lostFeatures,omitempty"`
	Fields             engine.FieldReport `json:"fields,omitzero"`
}

// Plan writes a row for each watch, then what backfill would label, then the problems.
func Plan(w io.Writer, preview Preview) error {
	var p page
	var rows [][]string
	var uncounted, backfills, problems []string
	total := engine.WatchPlan{Name: "TOTAL"}
	for _, plan := range preview.Watches {
		if plan.Uncounted != "" {
			uncounted = append(uncounted, plan.Name+": not counted: "+plan.Uncounted)
			continue
		}
		rows = append(rows, planRow(plan))
		total.Objects += plan.Objects
		total.Bytes += plan.Bytes
		total.Backfill += plan.Backfill
		total.UnscopedObjects += plan.UnscopedObjects
		total.UnscopedBytes += max(plan.UnscopedBytes, 0)
		if plan.Backfill > 0 {
			backfills = append(backfills, fmt.Sprintf("%s: backfill would label %d, such as %s", plan.Name, plan.Backfill, strings.Join(plan.BackfillSample, ", ")))
		}
		for _, problem := range plan.Problems {
			problems = append(problems, plan.Name+": "+problem)
		}
	}
	p.table([]string{"WATCH", "OBJECTS", "BYTES", "UNSCOPED OBJECTS", "UNSCOPED BYTES", "BACKFILL"}, append(rows, planRow(total)))
	p.lines(uncounted...)
	p.lines(backfills...)
	p.lines(problems...)
	p.lines(preview.Fields.Problems...)
	p.lines(preview.Fields.Unchecked...)
	p.grants(`Missing permissions, which "watchwright rbac" would grant:`, preview.MissingPermissions)
	for _, lost := range preview.LostFeatures {
		p.grants(fmt.Sprintf("The spec would run without %s. That needs:", lost.Feature), lost.MissingPermissions)
	}
	return p.writeTo(w)
}

func (p *page) grants(heading string, grants []rbac.Grant) {
	if len(grants) == 0 {
		return
	}
	lines := []string{heading}
	for _, grant := range grants {
		lines = append(lines, "  "+grant.String())
	}
	p.lines(lines...)
}

func planRow(plan engine.WatchPlan) []string {
	unscoped := strconv.Itoa(plan.UnscopedObjects)
	if plan.UnscopedBytes < 0 {
		unscoped = "?"
	}
	return []string{plan.Name, strconv.Itoa(plan.Objects), size(plan.Bytes), unscoped, size(plan.UnscopedBytes), strconv.Itoa(plan.Backfill)}
}

// Progress keeps one line of a terminal up to date until erase is called. If w is not a terminal it writes nothing.
func Progress(w io.Writer) (update func(watch string, objects int), erase func()) {
	if f, ok := w.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		return func(string, int) {}, func() {}
	}
	const eraseLine = "\r\x1b[K"
	redraw := rate.Sometimes{Interval: 100 * time.Millisecond}
	update = func(watch string, objects int) {
		redraw.Do(func() { _, _ = fmt.Fprintf(w, "%sReading %s: %d objects", eraseLine, watch, objects) })
	}
	return update, func() { _, _ = io.WriteString(w, eraseLine) }
}
