package webhook

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestStopAnswersCallersThatHaveNotMovedOn(t *testing.T) {
	s := serve(t, defaulter)
	contains(t, s.post(mutatePath, review("[]")), `"allowed":true`)
	go func() { _ = s.stop() }()
	cluster.Eventually(t, func() error {
		if s.Ready() == nil {
			return errors.New("still ready")
		}
		return nil
	})
	// The first call uses the connection that was kept, and the others need new ones.
	for range 3 {
		contains(t, s.post(mutatePath, review("[]")), `"allowed":true`)
	}
}

func TestDrainLastsWhileRequestsCome(t *testing.T) {
	for name, tc := range map[string]struct {
		idle     time.Duration // between the last request and the stop
		requests int           // after the stop, one a second
		want     time.Duration
	}{
		"at rest":          {time.Minute, 0, 0},
		"a recent request": {time.Second / 2, 0, drainQuiet - time.Second/2},
		"late requests":    {0, 3, 3*time.Second + drainQuiet},
		"endless requests": {0, 30, drainLimit},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := &drainer{next: http.NotFoundHandler()}
				connectionHeader := func() string {
					reply := httptest.NewRecorder()
					d.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", nil))
					return reply.Header().Get("Connection")
				}
				if got := connectionHeader(); got != "" {
					t.Errorf("before the stop, Connection is %q", got)
				}
				time.Sleep(tc.idle)
				took := make(chan time.Duration)
				go func() {
					start := time.Now()
					d.drain()
					took <- time.Since(start)
				}()
				for range tc.requests {
					time.Sleep(time.Second)
					contains(t, connectionHeader(), "close")
				}
				if got := <-took; got != tc.want {
					t.Errorf("the drain took %s, want %s", got, tc.want)
				}
			})
		})
	}
}
