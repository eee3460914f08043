package cache

import (
	"fmt"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/store"
)

// checkBudget ends the round if the cache, as it will be once the running lists have replaced what they
// cover, is too large; or if a degraded cache has shrunk well below where it overflowed. It needs i.mu.
func (i *Informer) checkBudget(r *round) {
	if i.scope.MaxBytes == 0 {
		return
	}
	objects, bytes := i.store.Len(), i.store.Bytes()
	for _, f := range i.feeds {
		if f.listing != nil {
			objects += f.listing.Len() - f.replacedObjects
			bytes += f.listing.Bytes() - f.replacedBytes
		}
	}
	switch {
	case bytes > i.scope.MaxBytes:
		if !r.overflowed {
			r.overflowed, i.fitted = true, objects-1
		}
		r.end(errOverBudget)
	case i.degraded && i.status.Current() && objects <= i.fitted/2:
		r.end(errFitsAgain)
	}
}

// shed empties a cache that is over budget, and reports whether there is a smaller form to try.
func (i *Informer) shed() bool {
	i.delivery.Lock()
	defer i.delivery.Unlock()

	var dropped []*store.Entry
	var smaller bool
	i.update(func() {
		dropped, i.store = i.store.List(""), store.New()
		if smaller = !i.degraded && !i.scope.MetadataOnly; smaller {
			i.degraded = true
			return
		}
		i.trouble = Status{State: Failed, Reason: fmt.Sprintf(
			"metadata alone exceeds maxBytes (%d): narrow the watch, or raise maxBytes", i.scope.MaxBytes)}
	})
	// The next list cannot tell which of these were deleted meanwhile, so all are looked at again.
	for _, entry := range dropped {
		i.deliver(Event{Type: object.Resync, Old: entry, Listed: true})
	}
	return smaller
}
