package engine

import "context"

// Server is a handler that answers requests, which a Service may send to any replica.
type Server interface {
	// Serve is called in every replica, whether or not it leads or its watches have synced, for as long as the handler
	// is in the spec. After an error it is called again with backoff. Once ctx ends, it has five seconds to return.
	//
	// A write whose context derives from ctx is sent even if the process does not lead. So several replicas may write
	// at once, and a reconcile must not depend on being the only writer of those fields.
	Serve(ctx context.Context) error
}
