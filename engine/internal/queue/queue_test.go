package queue

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
)

// The tests run in synctest bubbles, where sleeping moves a fake clock.

type handleFunc = func(context.Context, object.Key) (time.Duration, error)

// subject is a paused queue that records what it runs.
type subject struct {
	*Queue
	mu       sync.Mutex
	started  []string
	outcomes []report.Outcome
}

func newSubject(t *testing.T, workers int, handle handleFunc) *subject {
	s := &subject{}
	s.Queue = New(Config{Log: slog.New(slog.DiscardHandler), History: &observe.History{}, Reconciled: s.Reconciled})
	t.Cleanup(s.Close)
	s.SetWork(Work{Workers: workers, Timeout: time.Minute, Handle: func(ctx context.Context, k object.Key) (time.Duration, error) {
		s.mu.Lock()
		s.started = append(s.started, k.Name)
		s.mu.Unlock()
		if handle == nil {
			return 0, nil
		}
		return handle(ctx, k)
	}})
	return s
}

func (s *subject) Reconciled(o report.Outcome, _ time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes = append(s.outcomes, o)
}

func (s *subject) expect(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Join(s.started, " "); got != want {
		t.Fatalf("ran %q, want %q", got, want)
	}
}

func key(name string) object.Key { return object.Key{Kind: "K", Name: name} }

func TestLiveChangesGoAheadOfTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(t, 1, nil)
		for created, name := range []string{"oldest", "touched", "newer", "newest"} {
			s.Deliver(key(name), object.Cause{Backlog: true, Created: int64(created)})
		}
		s.Deliver(key("live"), object.Cause{})
		s.Deliver(key("touched"), object.Cause{})
		s.Deliver(key("live"), object.Cause{Backlog: true})
		s.expect(t, "")
		s.Resume(t.Context())
		s.expect(t, "live touched newest newer oldest")
	})
}

func TestEveryKeyInTheBacklogHasATurnBeforeAnyHasASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := map[object.Key]bool{}
		s := newSubject(t, 1, func(_ context.Context, k object.Key) (time.Duration, error) {
			time.Sleep(time.Second)
			if seen[k] {
				return 0, nil
			}
			seen[k] = true
			return time.Millisecond, nil
		})
		for created, name := range []string{"c", "b", "a"} {
			s.Deliver(key(name), object.Cause{Backlog: true, Created: int64(created)})
		}
		s.Deliver(key("live"), object.Cause{})
		s.Resume(t.Context())
		time.Sleep(time.Minute)
		s.expect(t, "live a live b c a b c")
	})
}

func TestATimerDoesNotWaitForTheBacklogUnlessItsKeyHasJustBeenListed(t *testing.T) {
	for name, c := range map[string]struct {
		first, again object.EventType
		delay        time.Duration
		want         string
	}{
		"a deadline":    {object.Add, "", 1500 * time.Millisecond, "a b c a d"},
		"a resync":      {object.Resync, "", time.Millisecond, "a b a c d"},
		"a second list": {object.Add, object.Resync, time.Millisecond, "a b a c d"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSubject(t, 1, func(context.Context, object.Key) (delay time.Duration, _ error) {
					time.Sleep(time.Second)
					delay, c.delay = c.delay, 0
					return delay, nil
				})
				for created, name := range []string{"d", "c", "b", "a"} {
					s.Deliver(key(name), object.Cause{Event: c.first, Backlog: true, Created: int64(created)})
				}
				s.Resume(t.Context())
				if time.Sleep(1500 * time.Millisecond); c.again != "" {
					s.Deliver(key("a"), object.Cause{Event: c.again, Backlog: true})
				}
				time.Sleep(time.Minute)
				s.expect(t, c.want)
			})
		})
	}
}

func TestTheBacklogIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(t, 1, nil)
		s.Deliver(key("old"), object.Cause{Backlog: true})
		for _, name := range strings.Split("abcdefghi", "") {
			s.Add(key(name))
		}
		s.Resume(t.Context())
		s.expect(t, "a b c d e f g old h i")
	})
}

func TestAKeyAddedDuringItsReconcileWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finish := make(chan struct{})
		s := newSubject(t, 4, func(context.Context, object.Key) (time.Duration, error) { <-finish; return 0, nil })
		s.Resume(t.Context())
		s.Add(key("a"))
		s.expect(t, "a")
		s.Add(key("a"))
		s.Add(key("a"))
		s.expect(t, "a")
		close(finish)
		s.expect(t, "a a")
	})
}

func TestEveryKindOfFailureIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := []handleFunc{
			func(context.Context, object.Key) (time.Duration, error) { return 0, errors.New("no") },
			func(context.Context, object.Key) (time.Duration, error) { panic("no") },
			func(ctx context.Context, _ object.Key) (time.Duration, error) { <-ctx.Done(); return 0, nil },
			func(context.Context, object.Key) (time.Duration, error) { return time.Hour, nil },
			func(context.Context, object.Key) (time.Duration, error) { return 0, nil },
		}
		s := newSubject(t, 1, func(ctx context.Context, k object.Key) (time.Duration, error) {
			step := steps[0]
			steps = steps[1:]
			return step(ctx, k)
		})
		s.Resume(t.Context())
		s.Add(key("a"))
		time.Sleep(time.Hour)
		s.expect(t, "a a a a")
		time.Sleep(time.Hour)
		s.expect(t, "a a a a a")
		if want := []report.Outcome{report.Errored, report.Panicked, report.TimedOut, report.Succeeded, report.Succeeded}; !slices.Equal(s.outcomes, want) {
			t.Errorf("outcomes are %v, want %v", s.outcomes, want)
		}
	})
}

func TestAStalledReconcileKeepsItsKeyButNotItsWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finish := make(chan struct{})
		s := newSubject(t, 1, func(_ context.Context, k object.Key) (time.Duration, error) {
			if k.Name == "stuck" {
				<-finish
			}
			return 0, nil
		})
		s.Resume(t.Context())
		s.Add(key("stuck"))
		s.Add(key("other"))
		s.expect(t, "stuck")
		time.Sleep(2 * time.Minute)
		s.expect(t, "stuck other")
		if stats := s.Stats(); stats != (Stats{Stalled: 1}) {
			t.Errorf("stats are %+v", stats)
		}
		close(finish)
		time.Sleep(time.Second)
		s.expect(t, "stuck other stuck")
		if stats := s.Stats(); stats != (Stats{}) {
			t.Errorf("stats are %+v", stats)
		}
	})
}

func TestAReconcileCancelledByTheEndOfATermIsNotAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(t, 1, func(ctx context.Context, _ object.Key) (time.Duration, error) { <-ctx.Done(); return 0, ctx.Err() })
		term, end := context.WithCancel(t.Context())
		s.Resume(term)
		s.Add(key("a"))
		s.expect(t, "a")
		end()
		s.Drain(t.Context())
		s.expect(t, "a")
		s.Resume(t.Context())
		s.expect(t, "a a")
	})
}

func TestCloseCancelsReconciles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(t, 1, func(ctx context.Context, _ object.Key) (time.Duration, error) { <-ctx.Done(); return 0, nil })
		s.Resume(t.Context())
		s.Add(key("a"))
		s.expect(t, "a")
		s.Close()
		synctest.Wait()
		if running := s.Stats().Running; running != 0 {
			t.Errorf("%d runs go on", running)
		}
	})
}

func TestAnEventThatOvertakesItsReplyIsStillRecognised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(t, 1, nil)
		s.Resume(t.Context())
		done := s.Writing(t.Context(), key("child"), func() bool { return true })
		s.Deliver(key("theirs"), object.Cause{Object: key("child"), Version: "6"})
		s.Deliver(key("ours"), object.Cause{Object: key("child"), Version: "7"})
		s.expect(t, "")
		done("child", "7")
		s.expect(t, "theirs")

		time.Sleep(2 * eventWait)
		s.Deliver(key("late"), object.Cause{Object: key("child"), Version: "7"})
		s.expect(t, "theirs late")
	})
}
