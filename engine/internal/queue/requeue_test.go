package queue

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchwright/watchwright/internal/object"
)

// asking returns a running queue whose runs ask for these delays in turn, and then for none.
func asking(t *testing.T, delays ...time.Duration) *subject {
	s := newSubject(t, 1, func(context.Context, object.Key) (delay time.Duration, _ error) {
		if len(delays) > 0 {
			delay, delays = delays[0], delays[1:]
		}
		return delay, nil
	})
	s.Resume(t.Context())
	return s
}

func TestTheEarliestRequeueAfterStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := asking(t, time.Hour, time.Minute, 2*time.Hour, 0)
		for range 4 {
			s.Add(key("a"))
			synctest.Wait()
		}
		time.Sleep(time.Minute - time.Second)
		s.expect(t, "a a a a")
		time.Sleep(time.Second)
		s.expect(t, "a a a a a")
		time.Sleep(3 * time.Hour)
		s.expect(t, "a a a a a")
	})
}

func TestARequeueAfterGoesWithItsObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := asking(t, time.Hour, time.Hour)
		s.Add(key("gone"))
		s.Add(key("owner"))
		s.expect(t, "gone owner")
		s.Deliver(key("gone"), object.Cause{Event: object.Delete, Object: key("gone")})
		s.Deliver(key("owner"), object.Cause{Event: object.Delete, Object: key("child")})
		s.expect(t, "gone owner gone owner")
		time.Sleep(time.Hour)
		s.expect(t, "gone owner gone owner owner")
		if s.items != nil {
			t.Errorf("still held: %v", s.items)
		}
	})
}
