package cache

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// quietSpell is how long an attempt must last for the next failure to count as the first.
	quietSpell = 30 * time.Second
	// After a list that led nowhere, a feed rests for a multiple of the time it took, up to a limit.
	restFactor = 10
	maxRest    = 30 * time.Second
	// feedSpacing holds all the failing feeds of an informer together to ten attempts a second. It does not
	// reach a refused connection or a 429, which the Reflector retries by itself.
	feedSpacing = 100 * time.Millisecond
)

// newBackoff has a low cap, so that a granted right or a server that is back shows within seconds.
func newBackoff() wait.Backoff {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 3 * time.Second, Steps: math.MaxInt32}
}

// pacer gives the delays between attempts. The zero value is ready.
type pacer struct {
	backoff wait.Backoff
	resumed time.Time
}

func (p *pacer) next() time.Duration {
	if time.Since(p.resumed) > quietSpell {
		p.backoff = newBackoff()
	}
	delay := p.backoff.Step()
	p.resumed = time.Now().Add(delay)
	return delay
}

// crowdRest is the least that a failing feed must rest, given how many fail. It needs i.mu.
func (i *Informer) crowdRest() time.Duration {
	var rest time.Duration
	for _, f := range i.feeds {
		if f.trouble.State != "" {
			rest += feedSpacing
		}
	}
	return rest
}
