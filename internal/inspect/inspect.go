// Package inspect shows this module's tests what an engine does not publish, so that they can wait for it to finish its work.
package inspect

import (
	"time"

	"github.com/watchwright/watchwright/internal/cache"
)

// Engine returns the caches of an *engine.Engine, and whether a key is queued, is being reconciled, or has a timer that is due
// by a deadline. Package engine sets it.
var Engine func(engine any, deadline time.Time) (caches []*cache.Informer, busy bool)
