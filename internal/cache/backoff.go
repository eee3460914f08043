package cache

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// healthyAfter is how long an attempt must last for the next failure to count as the first.
	healthyAfter = 30 * time.Second
	// shortBackoff caps the delay after a request that cost the server little, so that a new RBAC permission or a
	// server that is back shows within seconds.
	shortBackoff = 3 * time.Second
	// longBackoff caps the delay after a list that succeeded in vain, because its watch failed.
	longBackoff = 30 * time.Second
	// reflectorSpacing limits all the failing reflectors of an informer together to ten attempts a second. It does not
	// apply to a refused connection or a 429, which client-go's Reflector retries by itself.
	reflectorSpacing = 100 * time.Millisecond
)

func newBackoff(limit time.Duration) *wait.Backoff {
	return &wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: limit, Steps: math.MaxInt32}
}

// backoff gives the delays between attempts, and starts over after a healthy one. The zero value is ready.
type backoff struct {
	steps   *wait.Backoff
	resumed time.Time
}

func (b *backoff) next(limit time.Duration) time.Duration {
	if time.Since(b.resumed) > healthyAfter {
		b.steps = newBackoff(limit)
	}
	delay := b.steps.Step()
	b.resumed = time.Now().Add(delay)
	return delay
}

// sharedDelay is the least that a failing reflector must wait, given how many fail. The caller must hold i.mu.
func (i *Informer) sharedDelay() (delay time.Duration) {
	for _, r := range i.reflectors {
		if r.failure.State != "" {
			delay += reflectorSpacing
		}
	}
	return delay
}
