package engine

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/events"
	"github.com/watchwright/watchwright/engine/internal/specs"
)

var eventKind = schema.GroupVersionKind{Version: "v1", Kind: "Event"}

// recordLoads records an Event for the latest load of each ConfigMap's specs, and then for each further load, until the
// term or ctx ends. Each load follows an edit, so the Events need no rate limit.
func (e *Engine) recordLoads(ctx, term context.Context) {
	for recorded := int64(0); ; {
		before := recorded
		for _, source := range *e.sources.Load() {
			if source.ConfigMap.Name == "" || source.Result <= before {
				continue
			}
			recorded = max(recorded, source.Result)
			if err := e.recordLoad(ctx, source); err != nil && ctx.Err() == nil {
				e.options.Log.Warn("event not recorded", "file", source.Name, "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-term.Done():
			return
		case <-e.sourcesChanged:
		}
	}
}

func (e *Engine) recordLoad(ctx context.Context, source specs.Status) error {
	namespace := e.options.SpecConfigMaps.Namespace
	event := Event{
		About: Ref{Kind: specs.ConfigMapKind, Namespace: namespace, Name: source.ConfigMap.Name}, UID: source.ConfigMap.UID,
		Action: "Load", Reason: "SpecRefused", Warning: source.Err != nil,
	}
	switch {
	case source.Err == nil:
		event.Reason = "SpecLoaded"
		event.Message = fmt.Sprintf("%s is in effect (watches: %d, handlers: %d)", source.Name, len(source.Running.Watches), len(source.Running.Instances()))
	case source.Running != nil:
		event.Message = fmt.Sprintf("The last good version of %s stays in effect: %v", source.Name, source.Err)
	default:
		event.Message = fmt.Sprintf("No version of %s is in effect: %v", source.Name, source.Err)
	}
	now := time.Now()
	ref := Ref{Kind: eventKind, Namespace: namespace, Name: event.name(now)}
	return writeAs(ctx, e.conn, ref, "", "", event.object(events.Series{First: now, Count: 1}, now))
}
