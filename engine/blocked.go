package engine

import (
	"fmt"
	"sync"
)

// Blocked says what a handler does not do for one object until a person acts. It shows in the status, in metrics and in explain.
type Blocked struct {
	// Deletions counts the deletions that wait for the handler's confirm line. See [Setup.Confirmation].
	Deletions int
	// Note is any other reason, for explain alone.
	Note string
}

// SetBlocked replaces what was last reported for a key. Pass the zero value once nothing is blocked, or the object is gone.
func (c *Client) SetBlocked(key Key, b Blocked) {
	c.blocked.mu.Lock()
	defer c.blocked.mu.Unlock()
	if b == (Blocked{}) {
		delete(c.blocked.byKey, key)
	} else {
		c.blocked.byKey[key] = b
	}
}

// ConfirmLines returns the value of confirm in the instance's entry, and the value to ask for if it holds deletions. Call it from
// the factory.
func (s Setup) ConfirmLines() (present, next string) {
	s.inputs.readDigest.Store(true)
	return s.inputs.entry.Confirm, s.inputs.nextConfirm()
}

func (in *inputs) nextConfirm() string { return in.entry.NextConfirm(in.digest()) }

// blockedKeys holds what one handler instance has reported.
type blockedKeys struct {
	mu    sync.Mutex
	byKey map[Key]Blocked
}

// addBlocked fills in what is blocked for all of the instance's objects.
func (in *instance) addBlocked(s *HandlerStatus) {
	k := &in.client.blocked
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, b := range k.byKey {
		s.HeldDeletions += b.Deletions
	}
	if q := in.client.queue.Load(); q != nil {
		s.UndoneWrites = q.Undone.Causes()
	}
	if s.HeldDeletions > 0 {
		s.Confirm = in.inputs.nextConfirm()
	}
}

// explain returns the notes on one object: the handler's own, and what is blocked.
func (in *instance) explain(key Key) (notes []string) {
	if explainer, ok := in.handler.(Explainer); ok {
		if note := explainer.Explain(key); note != "" {
			notes = append(notes, note)
		}
	}
	k := &in.client.blocked
	k.mu.Lock()
	defer k.mu.Unlock()
	if note := k.byKey[key].Note; note != "" {
		notes = append(notes, note)
	}
	if n := k.byKey[key].Deletions; n > 0 {
		notes = append(notes, fmt.Sprintf("deletions held: %d, until the handler's entry has confirm: %s", n, in.inputs.nextConfirm()))
	}
	return notes
}
