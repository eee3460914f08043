// Package events deduplicates and rate-limits Kubernetes Events. client-go's EventCorrelator does that too, but it
// keeps each Event's text in three caches, which can outweigh thousands of packed objects. This package keeps hashes.
package events

import (
	"hash/maphash"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
)

const (
	maxTopics = 1024
	// The rate is client-go's.
	burst  = 25
	refill = 5 * time.Minute
)

var seed = maphash.MakeSeed()

// Topic is what has a rate limit of its own. It includes the reason, so that one frequent reason does not silence the
// object's other Events.
type Topic struct {
	Object           string
	UID              types.UID
	Reporter, Reason string
	Warning          bool
}

// Series is the consecutive repeats of one message on a topic.
type Series struct {
	First time.Time
	Count int32
}

type entry struct {
	Series
	message uint64
	limiter *rate.Limiter
}

// Counter remembers the latest topics. The zero value works, and is safe for concurrent use.
type Counter struct {
	mu     sync.Mutex
	topics *lru.Cache
}

// Add counts a message, and reports whether its topic may be written now. A new message starts a new series.
func (c *Counter) Add(topic Topic, message string, now time.Time) (series Series, write bool) {
	key, hash := maphash.Comparable(seed, topic), maphash.String(seed, message)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics == nil {
		c.topics = lru.New(maxTopics)
	}
	found, _ := c.topics.Get(key)
	e, known := found.(*entry)
	if !known {
		e = &entry{limiter: rate.NewLimiter(rate.Every(refill), burst)}
		c.topics.Add(key, e)
	}
	if !known || e.message != hash {
		e.Series, e.message = Series{First: now}, hash
	}
	e.Count++
	return e.Series, e.limiter.AllowN(now, 1)
}
