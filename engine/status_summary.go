package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/kinds"
)

// maxListed is how many namespaces or keys a problem names.
const maxListed = 5

// Summary is a [Status] arranged for people, as the status command and the status page show it. Its size follows
// the specs, and not the number of objects.
type Summary struct {
	Status
	// Problems has the causes before their effects: the process, then sources, watches and handlers.
	Problems []Problem `json:"problems"`
	// Rows has a row for each watch of a spec, with all of its kinds, and one for all the watches of a kind that one handler has started.
	Rows []WatchRow `json:"rows"`
}

// Problem is something that needs an operator's attention.
type Problem struct {
	// Headline names the subject and what is wrong with it.
	Headline string `json:"headline"`
	// Detail may have several lines, or none.
	Detail string `json:"detail,omitempty"`
}

// WatchRow is one watch or several. For several, the figures are sums, and the state is that of one with a problem, if any has one.
type WatchRow struct {
	WatchStatus
	// StartedBy is the handler that started the watches. It is empty for a watch of a spec.
	StartedBy string `json:"startedBy,omitempty"`
	Watches   int    `json:"watches"`
	// Troubled counts the watches that have a problem.
	Troubled int `json:"troubled,omitempty"`
}

// Summary arranges the status for people.
func (s Status) Summary() Summary {
	summary := Summary{Status: s, Problems: []Problem{}, Rows: watchRows(s.Watches)}
	report := func(detail, format string, args ...any) {
		summary.Problems = append(summary.Problems, Problem{Headline: fmt.Sprintf(format, args...), Detail: detail})
	}
	if s.ShardConflict != "" {
		report("", "This process cannot lead while Lease %s is live, because that has another shard count", s.ShardConflict)
	}
	for _, source := range s.Sources {
		if source.State == SourceOutdated {
			report(source.Error, "%s is refused, so its last good version is still running", source.Name)
		} else if source.Error != "" {
			report(source.Error, "%s is refused, and no version of it is running", source.Name)
		}
	}
	for _, spec := range s.WatchSpecs {
		// Its other problems are those of its watches and handlers.
		if spec.Reason == reasonRefused || spec.Reason == reasonMissingPermissions {
			report(spec.Message, "WatchSpec %s/%s is not ready", spec.Namespace, spec.Name)
		}
	}
	for _, row := range summary.Rows {
		row.problems(report)
	}
	for _, handler := range s.Handlers {
		handler.problems(report)
	}
	return summary
}

func watchRows(watches []WatchStatus) []WatchRow {
	type group struct {
		handler string
		kind    schema.GroupKind
	}
	rows, positions, wildcards := []WatchRow{}, map[group]int{}, map[string]int{}
	for _, w := range watches {
		row := WatchRow{WatchStatus: w, Watches: 1}
		if w.troubled() {
			row.Troubled = 1
		}
		// The watch NAME[Kind] is for one of the kinds of NAME, which sorts before it.
		name, _, _ := strings.Cut(w.Name, "[")
		if i, found := wildcards[name]; found {
			if row.Reason != "" {
				row.Reason = w.Kind + ": " + w.Reason
			}
			rows[i].add(row)
			continue
		}
		if w.Kind == kinds.Wildcard {
			wildcards[name], row.Watches = len(rows), 0
		}
		if handler, _, onDemand := strings.Cut(w.Name, "/"); onDemand {
			key := group{handler, schema.FromAPIVersionAndKind(w.APIVersion, w.Kind).GroupKind()}
			row.Name, row.StartedBy = handler+"/*", handler
			if i, found := positions[key]; found {
				rows[i].add(row)
				continue
			}
			positions[key] = len(rows)
		}
		rows = append(rows, row)
	}
	return rows
}

// troubled is false for a first list that is under way, and for an optional kind that is not installed.
func (w WatchStatus) troubled() bool {
	switch w.State {
	case Synced, Syncing:
		return w.Reason != ""
	case WaitingForKind:
		return !w.Optional
	default:
		return true
	}
}

func (r *WatchRow) add(other WatchRow) {
	if r.Troubled == 0 && (other.Troubled > 0 || r.State == Synced) {
		r.State, r.Reason = other.State, other.Reason
	}
	r.BackfillError = cmp.Or(r.BackfillError, other.BackfillError)
	r.MaxBytes = 0 // Each budget is for one cache.
	r.Watches += other.Watches
	r.Troubled += other.Troubled
	r.Objects += other.Objects
	r.Bytes += other.Bytes
	r.Errors += other.Errors
}

type reportFunc func(detail, format string, args ...any)

func (r *WatchRow) problems(report reportFunc) {
	subject, verb := "Watch "+r.Name, "is"
	if r.StartedBy != "" {
		subject = fmt.Sprintf("Handler %s's watch of %s", r.StartedBy, r.Kind)
	}
	if r.Kind == kinds.Wildcard && r.Troubled > 1 {
		subject = fmt.Sprintf("%d of watch %s's %d kinds", r.Troubled, r.Name, r.Watches)
	} else if r.StartedBy != "" && r.Watches > 1 {
		subject = fmt.Sprintf("%d of handler %s's %d watches of %s", max(r.Troubled, 1), r.StartedBy, r.Watches, r.Kind)
	}
	if r.Troubled > 1 {
		verb = "are"
	}
	if r.Troubled > 0 && r.State == Synced {
		report(r.Reason, "%s %s Synced, with an error", subject, verb)
	} else if r.Troubled > 0 {
		report(r.Reason, "%s %s %s", subject, verb, r.State)
	}
	if r.BackfillError != "" {
		report(r.BackfillError, "The backfill of watch %s is retrying", r.Name)
	}
}

func (h HandlerStatus) problems(report reportFunc) {
	if len(h.HeldBy) > 0 {
		report("", "Handler %s is held by %s", h.Name, firstFew(h.HeldBy))
	}
	if n := len(h.HeldNamespaces); n > 0 {
		report(firstFew(h.HeldNamespaces), "Handler %s is held in %s", h.Name, counted(n, "namespace"))
	}
	if h.Stalled > 0 {
		report("The log has their keys and stacks.", "Handler %s has %s past the timeout", h.Name, counted(h.Stalled, "reconcile"))
	}
	if f := h.LatestFailure; f != nil {
		retry := "no retry is waiting"
		if !f.NextRetry.IsZero() {
			retry = "next retry at " + f.NextRetry.UTC().Format(time.TimeOnly) + " UTC"
		}
		report(fmt.Sprintf("The latest is %s (%s): %s", f.Key, retry, f.Error), "Handler %s has %s", h.Name, counted(h.Failing, "failing key"))
	}
	if h.HeldDeletions > 0 {
		report("\"watchwright render\" lists them. To go ahead, add this line to the handler's entry, beside its type:\nconfirm: "+h.Confirm,
			"Handler %s holds %s until its spec is confirmed", h.Name, counted(h.HeldDeletions, "deletion"))
	}
	if n := len(h.UndoneWrites); n > 0 {
		report(strings.Join(h.UndoneWrites[:min(n, maxListed)], "\n"), "Handler %s's writes keep being undone for %s", h.Name, counted(n, "object"))
	}
	if n := len(h.Looping); n > 0 {
		report(firstFew(h.Looping), "Handler %s keeps triggering itself for %s", h.Name, counted(n, "key"))
	}
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func firstFew(names []string) string {
	if more := len(names) - maxListed; more > 0 {
		names = append(slices.Clip(names[:maxListed]), fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
