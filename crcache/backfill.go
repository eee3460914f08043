package crcache

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/owners"
)

// startBackfill labels owned objects from the time that this replica leads until the view stops.
func (p *partition) startBackfill(ctx context.Context, v *view) {
	if v.watch.Backfill == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	v.stopBackfill = func() {
		cancel()
		running.Wait()
	}
	c := p.source.informer.cache
	running.Go(func() {
		select {
		case <-ctx.Done():
		case <-c.elected():
			labeller := &owners.Labeller{
				Watch: v.watch, Informer: v.Informer, Connection: c.cluster, Log: c.cluster.Log.With("watch", v.watch.Name),
				Within: p.source.within, CachedUID: c.cachedUID, Gone: p.onUnlabelledGone,
				Count: func(result string) { backfills.WithLabelValues(v.watch.Name, result).Inc() },
			}
			labeller.Run(ctx)
		}
	})
}

// onUnlabelledGone reports the deletion of an owned object that no view was holding, so that its owner is reconciled.
func (p *partition) onUnlabelledGone(meta *metav1.ObjectMeta) {
	obj, err := store.JSON(store.Options{}).Plain(&metav1.PartialObjectMetadata{ObjectMeta: *meta})
	if err != nil {
		p.source.informer.log.Error(err, "Dropping an event")
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// The view reports whatever it holds by that name. A delete now would follow the add of a successor.
	if p.current.Load().CachedUID(meta.Namespace, meta.Name) != "" {
		return
	}
	if d := p.departures.waiting[meta.Namespace][meta.Name]; d == nil || d.last.UID() != meta.UID {
		p.notify(notification{what: foundMissing, old: obj})
	}
}
