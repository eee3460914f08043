package engine

import (
	"context"
	"errors"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/watchconfig"
)

// WatchPlan is what one watch would cost and do.
type WatchPlan struct {
	Name string `json:"name"`
	// Objects and Bytes are what its cache would hold, before any backfill.
	Objects int   `json:"objects"`
	Bytes   int64 `json:"bytes"`
	// UnscopedObjects and UnscopedBytes are for every object of the kind, whole and as JSON, which is
	// less than any decoded cache of them takes. UnscopedBytes is -1 if they could not be listed.
	UnscopedObjects int   `json:"unscopedObjects"`
	UnscopedBytes   int64 `json:"unscopedBytes"`
	// Backfill counts the objects that would be labelled, and BackfillSample names the first few.
	Backfill       int      `json:"backfill"`
	BackfillSample []string `json:"backfillSample,omitempty"`
	// Problems are a missing kind, a list that was refused, and a budget that would not hold.
	Problems []string `json:"problems,omitempty"`
	// Uncounted says what a handler would cache beside its rows. An entry that has it has no figures.
	Uncounted string `json:"uncounted,omitempty"`
}

// Plan measures a spec against a cluster, as the user of config. It changes nothing, and holds one page
// of objects at a time. Progress, if not nil, is told how many objects have been read for a watch.
func Plan(ctx context.Context, config *rest.Config, spec *watchconfig.Spec, progress func(watch string, objects int)) ([]WatchPlan, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	planner, err := newPlanner(config, progress)
	if err != nil {
		return nil, err
	}
	plans := make([]WatchPlan, 0, len(spec.Watches))
	for _, w := range spec.Watches {
		result, err := planner.planWatch(ctx, PlannedWatch{Watch: w})
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(spec.Kinds, func(k watchconfig.DeclaredKind) bool { return w.Covers(k.GroupVersionKind().GroupKind()) }) {
			if _, err := planner.conn.Kinds.Matching(ctx, w.GroupVersionKind(), false); errors.Is(err, ErrKindNotServed) {
				result.Problems = nil // The spec makes the kind when it starts.
			}
		}
		plans = append(plans, result)
	}
	return plans, nil
}
