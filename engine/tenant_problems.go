package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/internal/access"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/kinds"
)

// The reasons of a WatchSpec's Ready condition.
const (
	reasonReady              = "Reconciled"
	reasonProgressing        = "Progressing"
	reasonRefused            = "SpecRefused"
	reasonForbidden          = "Forbidden"
	reasonWatchFailed        = "WatchFailed"
	reasonOverBudget         = "OverBudget"
	reasonMissingPermissions = "MissingPermissions"
	reasonDeletionsHeld      = "DeletionsHeld"
	reasonObjectsFailing     = "ObjectsFailing"
)

// problem is one reason why a WatchSpec is not ready. Its message comes only from what the spec's own account was told.
type problem struct{ reason, message string }

// health is what an executor shows at one moment.
type health struct {
	// blocking keep some handler from running. The others are known in full only once it has caught up.
	blocking, others []problem
	// syncing says that a watch is still listing, and watches counts those that work.
	caughtUp, syncing bool
	// working says that a handler or a rule is running, and so may be waiting for a budget.
	working          bool
	watches, objects int
	bytes            int64
}

func (e *executor) health() health {
	e.mu.Lock()
	defer e.mu.Unlock()
	h, seen := health{}, sets.New[*cache.Informer]()
	for _, w := range e.watches.Snapshots() {
		if !seen.Has(w.Informer) {
			seen.Insert(w.Informer)
			h.objects, h.bytes = h.objects+w.Objects, h.bytes+w.Bytes
		}
		p := problem{reasonWatchFailed, fmt.Sprintf("watch %s is %s: %s", strings.TrimPrefix(w.Name, e.prefix), w.State, w.Reason)}
		switch {
		case w.OverLimit:
			p.reason = reasonOverBudget
		case w.Current():
			h.watches++
			continue
		case w.Absent && w.Optional:
			continue
		case !w.Failing():
			h.syncing = true
			continue
		case w.State == cache.Forbidden:
			if p.reason = reasonForbidden; len(w.Namespaces) == 0 {
				p.message += ". A Role is enough only for a watch that lists its namespaces"
			}
		}
		h.blocking = append(h.blocking, p)
	}
	h.caughtUp = !h.syncing
	runners, unfiltered := *e.runners.Load(), e.watches.Unfiltered()
	for _, name := range slices.Sorted(maps.Keys(runners)) {
		r, local := runners[name], strings.TrimPrefix(name, e.prefix)
		h.working = h.working || unfiltered[name]+r.queue.Stats().Running > 0
		var blocked HandlerStatus
		if r.instance.addBlocked(&blocked); blocked.HeldDeletions > 0 {
			h.others = append(h.others, problem{reasonDeletionsHeld, fmt.Sprintf("handler %s holds %s. To go ahead, add this line to its entry: confirm: %s",
				local, counted(blocked.HeldDeletions, "deletion"), blocked.Confirm)})
		}
		stuck, retrying, first := r.queue.Stuck()
		if stuck > 0 {
			h.others = append(h.others, problem{reasonObjectsFailing, fmt.Sprintf("handler %s fails for %s, such as %s: %s", local, counted(stuck, "object"), first.Key, first.Error)})
		}
		h.caughtUp = h.caughtUp && retrying == 0 && e.caughtUp(r)
	}
	return h
}

// permissionReview is the result of asking the server which of a spec's permissions its account lacks.
type permissionReview struct {
	// generation and watches say when asked was worked out. A kind that was not served then has a working watch once it is.
	generation int64
	watches    int
	account    string

	asked, missing []access.Grant
	answered       bool
	// next is when to ask about the missing ones again.
	next  time.Time
	delay time.Duration
}

// reviewPermissions sends no request while the spec needs the same permissions and has them all. One that is revoked later shows
// in the watch or the write that it stops.
func (t *tenant) reviewPermissions(ctx context.Context, x *executor, workingWatches int) error {
	r := &t.review
	if r.generation != t.running.generation || r.watches < workingWatches {
		grants, err := requiredGrants(ctx, x.conn.Kinds, t.running.permissions)
		if err != nil {
			return err
		}
		if !slices.Equal(grants, r.asked) || r.account != x.account {
			*r = permissionReview{account: x.account, asked: grants, missing: grants, answered: len(grants) == 0}
		}
		r.generation, r.watches = t.running.generation, workingWatches
	}
	if len(r.missing) == 0 || time.Now().Before(r.next) {
		return nil
	}
	missing, err := x.conn.Denied(ctx, r.missing)
	if err == nil {
		r.missing, r.answered = missing, true
	}
	r.delay = min(max(2*r.delay, time.Second), 30*time.Second)
	r.next = time.Now().Add(r.delay)
	return err
}

// requiredGrants leaves out the kinds that are not served, whose watches report that.
func requiredGrants(ctx context.Context, served *kinds.Resolver, permissions []Permission) ([]access.Grant, error) {
	grants := sets.New[access.Grant]()
	for _, p := range permissions {
		if p.OptionalFor != "" {
			continue
		}
		resources, err := served.Matching(ctx, p.Kind, !p.ClusterWide)
		if errors.Is(err, kinds.ErrNotServed) {
			continue
		} else if err != nil {
			return nil, err
		}
		if p.ClusterWide {
			p.Namespaces = nil
		}
		for _, resource := range resources {
			grants.Insert(access.Grants(resource, p.Subresource, p.Namespaces, p.Names, p.Verbs)...)
		}
	}
	return slices.SortedFunc(maps.Keys(grants), func(a, b access.Grant) int { return strings.Compare(a.String(), b.String()) }), nil
}

func (r *permissionReview) problems(account string) []problem {
	if len(r.missing) == 0 || !r.answered {
		return nil
	}
	names := make([]string, len(r.missing))
	for i, g := range r.missing {
		names[i] = g.String()
	}
	return []problem{{reasonMissingPermissions, fmt.Sprintf(`%s may not %s. "watchwright rbac" prints the roles that it needs`, account, firstFew(names))}}
}
