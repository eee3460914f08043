package cache

import (
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/object"
)

func (i *Informer) hasBudget() bool {
	return i.scope.MaxBytes > 0 && !i.pool.StayWhole || i.pool.Limits.Bytes > 0
}

// checkBudget ends the session if the cache will be over maxBytes once the lists in progress are applied. It also ends
// the session of a degraded cache that has shrunk to half the objects that once fitted. The caller must hold i.mu.
func (i *Informer) checkBudget(s *session) {
	if !i.hasBudget() {
		return
	}
	objects, bytes, spilled := i.store.Len(), i.store.Bytes(), i.store.SpilledBytes()
	for _, r := range i.reflectors {
		if r.listing != nil {
			objects += r.listing.Len() - r.replacedObjects
			bytes += r.listing.Bytes() - r.replacedBytes
			spilled += r.listing.SpilledBytes() - r.replacedSpilled
		}
	}
	switch limit := i.charge(bytes, spilled); {
	case bytes > limit && len(i.labelIndexes) > 0:
		// Nobody asked for these indexes, so they must not be what degrades the cache.
		for _, key := range i.labelIndexes {
			i.store.DropIndex(store.LabelIndex(key).Name)
		}
		i.labelIndexes, i.noRoomForIndexes = nil, true
		i.checkBudget(s)
	case bytes > limit:
		if !s.overflowed {
			s.overflowed, i.fitted, i.overPoolLimit = true, objects-1, limit != i.scope.MaxBytes
		}
		s.end(errOverBudget)
	case i.degraded && i.status.Current() && objects <= i.fitted/2:
		s.end(errFitsAgain)
	}
}

// OverBudget reports whether the informer has ended because not even metadata fits in maxBytes.
func (i *Informer) OverBudget() bool {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.overBudget
}

// dropOverBudget empties a cache that is over budget, and reports whether there is a smaller form to try.
func (i *Informer) dropOverBudget() bool {
	i.delivery.Lock()
	defer i.delivery.Unlock()

	var dropped []*store.Entry
	var smaller bool
	i.update(func() {
		dropped, i.store = i.store.List(""), store.New()
		i.charge(0, 0)
		if smaller = !i.degraded && !i.scope.MetadataOnly; smaller {
			i.degraded = true
			return
		}
		i.overBudget = true
		i.failure = Status{State: Failed, OverLimit: i.overPoolLimit, Reason: "metadata alone exceeds " + i.limitName() + ": narrow the watch, or raise the limit"}
	})
	// The next list cannot tell which of these objects were deleted in the meantime, so all are reconciled again.
	for _, entry := range dropped {
		i.deliver(Event{Type: object.Resync, Old: entry, Listed: true})
	}
	return smaller
}
