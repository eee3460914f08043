package reconcile

import (
	"testing"
	"time"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// serve ends some other job's wait.
func serve(p *waitTracker, now time.Time) {
	other := waitStart(epoch.UnixNano())
	p.arrived(&other, now)
}

func TestWhenASingleJobReadsLive(t *testing.T) {
	for name, tc := range map[string]struct {
		waited     time.Duration
		busy, want bool
	}{
		"not at once":                     {0, false, false},
		"soon, with an idle handler":      {idleTimeout, false, true},
		"not yet, with a busy handler":    {busyTimeout - time.Second, true, false},
		"in the end, with a busy handler": {busyTimeout, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			p, now := newWaitTracker(), epoch.Add(tc.waited)
			var w waitStart
			if _, _, again := p.missed(&w, epoch); again != idleTimeout {
				t.Errorf("the first requeue is after %s, want %s", again, idleTimeout)
			}
			if tc.busy {
				serve(p, now)
			}
			if _, ask, _ := p.missed(&w, now); ask != tc.want {
				t.Errorf("ask is %t, want %t", ask, tc.want)
			}
		})
	}
}

// The other handler serves 50 jobs a second, and each job that still waits is requeued as scheduled.
func TestALongBacklogCostsLittleForEachJob(t *testing.T) {
	const jobs, perSecond = 30_000, 50
	p := newWaitTracker()
	waits, due := make([]waitStart, jobs), make([]time.Time, jobs)
	var looks, asks int
	for served, now := 0, epoch; served < jobs; served, now = served+perSecond, now.Add(time.Second) {
		serve(p, now)
		for i := served; i < jobs; i++ {
			if due[i].After(now) {
				continue
			}
			_, ask, again := p.missed(&waits[i], now)
			if due[i], looks = now.Add(again), looks+1; ask {
				asks++
			}
		}
	}
	if looks > 3*jobs || asks > jobs/20 {
		t.Errorf("%d jobs looked %d times and asked the server %d times", jobs, looks, asks)
	}
}

func TestTheRequeueDelayIsBounded(t *testing.T) {
	p := newWaitTracker()
	var again time.Duration
	for range 200_000 {
		_, _, again = p.missed(new(waitStart), epoch)
	}
	if again != idleTimeout+maxSpread {
		t.Errorf("the last of many jobs is requeued after %s, want %s", again, idleTimeout+maxSpread)
	}
	if _, _, again = p.missed(new(waitStart), epoch.Add(maxSpread+time.Second)); again != idleTimeout {
		t.Errorf("after the backlog, a job is requeued after %s, want %s", again, idleTimeout)
	}
}
