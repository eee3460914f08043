package cache

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// Observation is a state of an object that this process has written or seen. A cache must catch up with it before
// it answers a read of that object.
type Observation struct {
	Namespace, Name string
	UID             types.UID
	// Version is the resourceVersion. It is empty after a delete, whose reply has none.
	Version string
	// Labels is nil if they are not known.
	Labels labels.Labels
	// Object is the whole object as a write returned it, or nil.
	Object runtime.Object
	// Deleted says that the object's deletion has been requested. A write that sets it and has a Version may have removed
	// the last finalizer, so the cache has caught up only once the object is gone or has a later version.
	Deleted bool
}
