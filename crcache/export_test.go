package crcache

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
)

// SetCatchUpLimit must be called before the cache has an informer.
func SetCatchUpLimit(c cache.Cache, limit time.Duration) { c.(*packedCache).catchUpLimit = limit }
