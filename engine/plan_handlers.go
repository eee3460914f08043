package engine

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/watchconfig"
)

// WatchPlanner is a handler that can tell which watches it would start, so that the plan command counts their caches.
type WatchPlanner interface {
	// PlanWatches is called on a handler that is not running. It must use config and not its client, and only read.
	// Feeding holds the spec's watches that feed it.
	PlanWatches(ctx context.Context, config *rest.Config, feeding []watchconfig.Watch) ([]PlannedWatch, error)
}

// PlannedWatch is a watch that a handler would start. Those with one name are shown as one row.
type PlannedWatch struct {
	watchconfig.Watch
	// Objects are measured in place of what the watch selects now, if there are any. The handler may have yet to create them.
	Objects []*unstructured.Unstructured
	// Match, if not nil, picks the objects that the handler would label, from those that the watch selects.
	Match func(*metav1.ObjectMeta) bool
	// Uncounted, if set, takes the place of a watch. It says what is known only once the handler runs.
	Uncounted string
}

// PlanHandlers is [Plan] for the watches that each [WatchPlanner] in a spec would start. They are named HANDLER/NAME.
func (r *Registry) PlanHandlers(ctx context.Context, config *rest.Config, spec *watchconfig.Spec, progress func(watch string, objects int)) ([]WatchPlan, error) {
	b, err := r.check(spec)
	if err != nil {
		return nil, err
	}
	planner, err := newPlanner(config, progress)
	if err != nil {
		return nil, err
	}
	var plans []WatchPlan
	for _, in := range b.instances {
		handler, ok := in.handler.(WatchPlanner)
		if !ok {
			continue
		}
		planned, err := handler.PlanWatches(ctx, config, slices.Clone(*in.inputs.watches.Load()))
		if err != nil {
			return nil, fmt.Errorf("handler %s: %w", in.inputs.entry.Name, err)
		}
		for _, w := range planned {
			if w.Uncounted != "" {
				plans = append(plans, WatchPlan{Name: in.inputs.entry.Name, Uncounted: w.Uncounted})
				continue
			}
			w.Name = in.inputs.entry.Name + "/" + w.Name
			plan, err := planner.planWatch(ctx, w)
			if err != nil {
				return nil, err
			}
			plans = addPlan(plans, plan)
		}
	}
	return plans, nil
}

// addPlan adds a watch to the row of its name. The unscoped figures are the kind's, so they are counted once.
func addPlan(rows []WatchPlan, plan WatchPlan) []WatchPlan {
	i := slices.IndexFunc(rows, func(row WatchPlan) bool { return row.Name == plan.Name })
	if i < 0 {
		return append(rows, plan)
	}
	rows[i].Objects += plan.Objects
	rows[i].Bytes += plan.Bytes
	if len(rows[i].Problems) == 0 {
		rows[i].Problems = plan.Problems
	}
	return rows
}
