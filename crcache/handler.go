package crcache

import (
	"sync"
	"time"

	"github.com/go-logr/logr"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
)

// notification is an event that waits for a handler. It holds its objects packed.
type notification struct {
	what     change
	old, new *store.Entry
}

type change uint8

const (
	listed change = iota // an add that is part of the initial list
	added
	updated
	deleted
	// foundMissing is a delete whose final state is unknown.
	foundMissing
	// endOfList follows the initial list of one partition.
	endOfList
)

// handler is the backlog of one event handler, and its registration. It has a goroutine only while it has work.
type handler struct {
	syncState
	informer *informer
	to       toolscache.ResourceEventHandler
	log      logr.Logger
	// resyncPeriod is nil for each partition's own.
	resyncPeriod *time.Duration

	stopped chan struct{}
	running sync.WaitGroup
	// unlisted counts the partitions whose initial list has not been handled. Only drain uses it.
	unlisted int

	mu       sync.Mutex
	backlog  []notification
	draining bool
}

func newHandler(i *informer, to toolscache.ResourceEventHandler, options toolscache.HandlerOptions) *handler {
	h := &handler{
		informer: i, to: to, log: i.log, resyncPeriod: options.ResyncPeriod,
		syncState: newSyncState(), stopped: make(chan struct{}), unlisted: len(i.partitions),
	}
	if options.Logger != nil {
		h.log = *options.Logger
	}
	return h
}

// push never blocks.
func (h *handler) push(notifications ...notification) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if closed(h.stopped) {
		return
	}
	h.backlog = append(h.backlog, notifications...)
	if !h.draining {
		h.draining = true
		h.running.Go(h.drain)
	}
}

func (h *handler) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !closed(h.stopped) {
		close(h.stopped)
	}
	h.backlog = nil
}

func (h *handler) drain() {
	for n, ok := h.pop(); ok; n, ok = h.pop() {
		if err := h.deliver(n); err != nil {
			h.log.Error(err, "Dropping an event")
		}
	}
}

func (h *handler) pop() (n notification, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.backlog) == 0 {
		h.backlog, h.draining = nil, false
		return n, false
	}
	n, h.backlog[0] = h.backlog[0], n
	h.backlog = h.backlog[1:]
	return n, true
}

func (h *handler) deliver(n notification) (err error) {
	var old, current client.Object
	if n.old != nil {
		if old, err = h.informer.decode(n.old); err != nil && n.what != updated {
			return err
		}
	}
	if n.new != nil {
		if current, err = h.informer.decode(n.new); err != nil {
			return err
		}
	}
	switch n.what {
	case listed, added:
		h.to.OnAdd(current, n.what == listed)
	case updated:
		if old == nil { // The handler never saw the version that could not be decoded.
			h.to.OnAdd(current, false)
		} else {
			h.to.OnUpdate(old, current)
		}
	case deleted:
		h.to.OnDelete(old)
	case foundMissing:
		h.to.OnDelete(toolscache.DeletedFinalStateUnknown{Key: toolscache.MetaObjectToName(old).String(), Obj: old})
	case endOfList:
		if h.unlisted--; h.unlisted == 0 {
			h.markSynced()
		}
	}
	return nil
}
