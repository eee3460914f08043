package webhook

import (
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// drainQuiet is how long a stopping server must have had no request before it closes its connections.
	drainQuiet = 2 * time.Second
	// drainLimit bounds that wait, well within a Pod's default grace period of 30 seconds.
	drainLimit = 10 * time.Second
)

// drainer moves the API server off a stopping replica before the replica stops listening.
//
// The API server keeps its connections after a Pod has left the Service's endpoints, and does not retry a call.
// So http.Server.Shutdown alone fails any call that is sent just as it closes the connection.
type drainer struct {
	next        http.Handler
	draining    atomic.Bool
	lastRequest atomic.Pointer[time.Time]
}

func (d *drainer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if d.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	d.noteRequest()
	defer d.noteRequest()
	d.next.ServeHTTP(w, r)
}

func (d *drainer) noteRequest() { d.lastRequest.Store(new(time.Now())) }

// drain makes each reply end its connection, and returns once requests have stopped coming or drainLimit has passed.
func (d *drainer) drain() {
	d.draining.Store(true)
	deadline := time.Now().Add(drainLimit)
	for last := d.lastRequest.Load(); last != nil; last = d.lastRequest.Load() {
		wait := min(drainQuiet-time.Since(*last), time.Until(deadline))
		if wait <= 0 {
			return
		}
		time.Sleep(wait)
	}
}
