package hook

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// PlanWatches implements [engine.WatchPlanner]. It calls no hook.
func (h *handler) PlanWatches(ctx context.Context, config *rest.Config, _ []watchconfig.Watch) ([]engine.PlannedWatch, error) {
	planned, err := h.manager.PlanWatches(ctx, config, h.config.childKinds...)
	uncounted := "children that the hook has yet to ask for"
	if h.config.CustomizeURL != "" {
		uncounted += ", and the related objects that the customize hook selects"
	}
	return append(planned, engine.PlannedWatch{Uncounted: uncounted}), err
}
