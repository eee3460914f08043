package engine

import (
	"context"
	"sync"
	"time"
)

// When the process becomes the leader, its tenants take turns at their first pass: so many at once, each for at most so long. All
// at once they would be no quicker, and their reconciles would take more memory than their caches do.
const firstPasses, firstPassTurn = 8, 2 * time.Second

// awaitTurn lets the tenant's handlers run in a term, after waiting for its turn.
func (t *tenant) awaitTurn(term context.Context) {
	x := t.executor.Load()
	if x == nil || t.hasHadTurn(term) {
		return
	}
	select {
	case t.turns <- struct{}{}:
	case <-term.Done():
		return
	}
	t.endTurn = sync.OnceFunc(func() { <-t.turns })
	time.AfterFunc(firstPassTurn, t.endTurn)
	t.turnIn.Store(&term)
	x.changed.Notify()
}

func (t *tenant) hasHadTurn(term context.Context) bool {
	had := t.turnIn.Load()
	return had != nil && *had == term
}
