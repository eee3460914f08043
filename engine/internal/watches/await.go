package watches

import (
	"context"
	"fmt"
)

// Await returns nil once a watch answers reads and routes its events. It returns an error at once if the watch is failing.
func (s *Set) Await(ctx context.Context, name string) error {
	for {
		advanced, err := s.pending(name)
		if advanced == nil {
			return err
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return fmt.Errorf("watch %s has not synced: %w", name, ctx.Err())
		}
	}
}

// pending returns a channel to wait on while a watch is syncing.
func (s *Set) pending(name string) (advanced <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[name]
	if e == nil {
		return nil, fmt.Errorf("watch %s is not running", name)
	}
	switch status := e.current.status(); {
	case (status.Current() || status.Partial) && e.current.routing.Load():
		return nil, nil
	case status.Failing() && !status.Partial, status.Absent:
		return nil, fmt.Errorf("watch %s is %s: %s", name, status.State, status.Reason)
	}
	if s.advanced == nil {
		s.advanced = make(chan struct{})
	}
	return s.advanced, nil
}
