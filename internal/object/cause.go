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
	// Version is the object's resourceVersion if the event stands for exactly one write, which may then be the
	// handler's own. It is empty for a delete, and for an update that a relist found.
	Version string
	// Backlog marks a key that a list found. Such keys wait behind live events, the newest Created first.
	Backlog bool
	Created int64
	// RuleFailed says that the watch's when rule returned an error, so the event was let through.
	RuleFailed bool
	// Mapped says that the key is for the handler's map functions, and is not to be reconciled.
	Mapped bool
	// Only names the one handler that the key is for. Default: every handler of the watch.
	Only string
}
