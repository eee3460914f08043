package kfdef

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// PlanWatches implements [engine.WatchPlanner]. It fetches no repo.
func (h *handler) PlanWatches(ctx context.Context, config *rest.Config, _ []watchconfig.Watch) ([]engine.PlannedWatch, error) {
	planned, err := h.manager.PlanWatches(ctx, config)
	return append(planned, engine.PlannedWatch{Uncounted: "the metadata of objects that it has yet to apply"}), err
}
