package engine

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// When the process becomes the leader, the namespaces take turns at their tenants' first pass: so many at once, each until it is
// through, waits for its budget, or has had so long. All at once they would be no quicker, and their reconciles would take more
// memory than their caches do.
const firstPasses, firstPassTurn = 4, 10 * time.Second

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
	// One turn serves all the specs of a namespace, so that a team cannot keep the others waiting by having many.
	if t.endTurn = sync.OnceFunc(func() { <-t.turns }); !t.takeNamespaceTurn(term, t.name.Namespace) {
		t.endTurn()
	}
	time.AfterFunc(firstPassTurn, t.endTurn)
	t.turnIn.Store(&term)
	x.changed.Notify()
}

// takeNamespaceTurn reports whether the namespace has had no turn in the term until now.
func (ts *tenants) takeNamespaceTurn(term context.Context, namespace string) bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.turnsOf != term {
		ts.turnsOf, ts.hadTurn = term, sets.New[string]()
	}
	defer ts.hadTurn.Insert(namespace)
	return !ts.hadTurn.Has(namespace)
}

func (t *tenant) hasHadTurn(term context.Context) bool {
	had := t.turnIn.Load()
	return had != nil && *had == term
}
