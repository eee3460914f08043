// Package scans lets parents share the lists that read every object of a kind, because the server cannot select what they look for.
package scans

import (
	"sync"
	"time"

	"github.com/watchwright/watchwright/engine"
)

// Shared holds the result of the latest scan for each query. The zero value is empty, and it is safe for concurrent use.
type Shared[T any] struct{ byQuery sync.Map }

type scan[T any] struct {
	mu           sync.Mutex
	began, ended time.Time
	result       T
	expiry       *time.Timer
}

// Since returns the result of a scan that began after a given time, and has ended within lifetime. It waits for one in progress,
// and calls run if that will not do.
func (s *Shared[T]) Since(query engine.Query, since time.Time, lifetime time.Duration, run func() (T, error)) (T, error) {
	stored, _ := s.byQuery.LoadOrStore(query, &scan[T]{})
	latest, _ := stored.(*scan[T])
	latest.mu.Lock()
	defer latest.mu.Unlock()
	if latest.began.After(since) && time.Since(latest.ended) < lifetime {
		return latest.result, nil
	}
	if latest.expiry != nil {
		latest.expiry.Stop()
	}
	began := time.Now()
	result, err := run()
	if latest.expiry = time.AfterFunc(lifetime, func() { s.byQuery.CompareAndDelete(query, latest) }); err == nil {
		latest.began, latest.ended, latest.result = began, time.Now(), result
	}
	return result, err
}
