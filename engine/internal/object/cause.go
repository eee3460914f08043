package object

// EventType says what happened to an object.
type EventType string

// The first three are the label values of the events metric.
const (
	Add    EventType = "add"
	Update EventType = "update"
	Delete EventType = "delete"
	Resync EventType = "resync"
)

// Cause says why a key is queued.
type Cause struct {
	Event  EventType
	Watch  string
	Object Key
	Route  string
	// Version is the object's resourceVersion if the event stands for that one write, and so may be the
	// echo of a handler's own. It is empty for a delete, and for an update that a relist found.
	Version string
	// Backlog marks a key from a list, which waits behind live changes, the newest Created first.
	Backlog bool
	Created int64
	// Unjudged says that the watch's when rule failed on the event, and so let it pass.
	Unjudged bool
	// Only names the one handler that the key is for. Default: all that the watch feeds.
	Only string
}
