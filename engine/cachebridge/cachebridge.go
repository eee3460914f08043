// Package cachebridge lends the engine's informers to the crcache module. It is for that module alone: its one function
// takes and returns internal types, and may change in any release.
package cachebridge

import (
	"context"
	"log/slog"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/cacheapi"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/owners"
	"github.com/watchwright/watchwright/watchconfig"
)

// Connect sends no request.
func Connect(config cacheapi.Config) (cacheapi.Engine, error) {
	clients, err := connection.Connect(config.REST, nil)
	if err != nil {
		return nil, err
	}
	return bridge{clients, config.Log}, nil
}

type bridge struct {
	clients *connection.Clients
	log     *slog.Logger
}

func (c bridge) NewPool() cacheapi.Pool { return pool{cache.NewPool(c.clients, c.log), c} }

type pool struct {
	*cache.Pool
	bridge
}

func (p pool) Start(w watchconfig.Watch, source cacheapi.Source, l cacheapi.Listener) (cacheapi.Informer, error) {
	scope, err := cache.ScopeOf(w)
	if err != nil {
		return nil, err
	}
	scope.Source = source
	i := &informer{pool: p, watch: w}
	i.Informer, i.release = p.Acquire(scope)
	i.unsubscribe = i.Subscribe(&cache.Listener{
		StatusChanged:     l.Changed,
		OnNamespaceSynced: func(string) { l.Changed.Notify() },
		OnEvent: func(e cache.Event) {
			l.OnEvent(cacheapi.Event{Old: entryOf(e.Old), New: entryOf(e.New), Final: entryOf(e.Final)})
		},
	})
	return i, nil
}

// entryOf keeps a nil pointer from becoming an interface that is not nil.
func entryOf(entry *store.Entry) cacheapi.Entry {
	if entry == nil {
		return nil
	}
	return entry
}

type informer struct {
	*cache.Informer
	pool                 pool
	watch                watchconfig.Watch
	release, unsubscribe func()
}

func (i *informer) Stop() {
	i.unsubscribe()
	i.release()
}

func (i *informer) Get(ctx context.Context, namespace, name string, metadataOnly bool) (cacheapi.Body, bool, error) {
	return i.GetBody(ctx, namespace, name, cache.Need{MetadataOnly: metadataOnly})
}

func (i *informer) List(ctx context.Context, q cacheapi.Query) ([]cacheapi.Body, bool, error) {
	return i.ListBodies(ctx, q)
}

func (i *informer) Snapshot(use func([]cacheapi.Entry)) {
	i.Informer.Snapshot(func(stored []*store.Entry) {
		entries := make([]cacheapi.Entry, len(stored))
		for at, entry := range stored {
			entries[at] = entry
		}
		use(entries)
	})
}

func (i *informer) Status() cacheapi.Status {
	status := i.Informer.Status()
	objects, bytes := i.Size()
	return cacheapi.Status{
		Listed: i.Listed(), OverBudget: i.OverBudget(),
		State: string(status.State), Reason: status.Reason, Objects: objects, Bytes: bytes,
	}
}

func (i *informer) Backfill(ctx context.Context, b cacheapi.Backfill) {
	clients, log := i.pool.clients, i.pool.log
	labeller := &owners.Labeller{
		Backfill: b, Watch: i.watch, Informer: i.Informer, Log: log.With("watch", i.watch.Name),
		Reader: cache.Reader{Clients: clients, Caches: cache.NewPool(clients, log)},
		Writer: connection.Writer{Clients: clients, Leader: term{ctx}, Caches: i.pool},
	}
	labeller.Run(ctx)
}

// term is a leadership that lasts as long as its context.
type term struct{ ctx context.Context }

func (t term) Check() (context.Context, error) { return t.ctx, t.ctx.Err() }
