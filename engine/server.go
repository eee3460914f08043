package engine

import (
	"context"
	"slices"

	"github.com/watchwright/watchwright/internal/connection"
)

// Server is a handler that answers requests, which a Service may send to any replica.
type Server interface {
	// Serve is called in every replica, whether or not it leads or its watches have synced, for as long as the handler
	// is in the spec. After an error it is called again with backoff. Once ctx ends, it has five seconds to return.
	//
	// A write whose context derives from ctx is sent even if the process does not lead. So several replicas may write
	// at once, and a reconcile must not depend on being the only writer of those fields.
	Serve(ctx context.Context) error
}

// servers runs an executor's [Server] instances. The executor's mu guards stops.
type servers struct {
	runs  backgroundRuns
	stops map[*instance]context.CancelFunc
}

// set starts the servers of these instances, and stops all others.
func (s *servers) set(instances []*instance) {
	for in, stop := range s.stops {
		if !slices.Contains(instances, in) {
			stop()
			delete(s.stops, in)
		}
	}
	for _, in := range instances {
		if server, ok := in.handler.(Server); ok && s.stops[in] == nil {
			var ctx context.Context
			ctx, s.stops[in] = context.WithCancel(connection.WithoutLeadership(context.Background()))
			s.runs.start(ctx, in.client.handler, server.Serve, in.client.log)
		}
	}
}

// wait gives the servers that were stopped the time to finish their requests.
func (s *servers) wait() {
	deadline, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	s.runs.wait(deadline)
}
