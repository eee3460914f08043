package reconcile

import (
	"testing"
	"time"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// serve ends some other job's wait.
func serve(p *Pace, now time.Time) {
	other := Wait(epoch.UnixNano())
	p.Arrived(&other, now)
}

func TestWhenALoneJobAsks(t *testing.T) {
	for name, tc := range map[string]struct {
		waited     time.Duration
		busy, want bool
	}{
		"not at once":                       {0, false, false},
		"soon, beside an idle handler":      {patience, false, true},
		"not yet, beside a busy handler":    {Backlog - time.Second, true, false},
		"in the end, beside a busy handler": {Backlog, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			p, now := NewPace(), epoch.Add(tc.waited)
			var w Wait
			if _, _, again := p.Missed(&w, epoch); again != patience {
				t.Errorf("the first look is after %s, want %s", again, patience)
			}
			if tc.busy {
				serve(p, now)
			}
			if _, ask, _ := p.Missed(&w, now); ask != tc.want {
				t.Errorf("ask is %t, want %t", ask, tc.want)
			}
		})
	}
}

// The other handler serves 50 jobs a second, and each job that still waits looks again when it is told to.
func TestALongBacklogCostsLittleForEachJob(t *testing.T) {
	const jobs, perSecond = 30_000, 50
	p := NewPace()
	waits, due := make([]Wait, jobs), make([]time.Time, jobs)
	var looks, asks int
	for served, now := 0, epoch; served < jobs; served, now = served+perSecond, now.Add(time.Second) {
		serve(p, now)
		for i := served; i < jobs; i++ {
			if due[i].After(now) {
				continue
			}
			_, ask, again := p.Missed(&waits[i], now)
			if due[i], looks = now.Add(again), looks+1; ask {
				asks++
			}
		}
	}
	if looks > 3*jobs || asks > jobs/20 {
		t.Errorf("%d jobs looked %d times and asked the server %d times", jobs, looks, asks)
	}
}

func TestACrowdPutsALookOffOnlySoFar(t *testing.T) {
	p := NewPace()
	var again time.Duration
	for range 200_000 {
		_, _, again = p.Missed(new(Wait), epoch)
	}
	if again != patience+maxSpread {
		t.Errorf("the last of a crowd looks again after %s, want %s", again, patience+maxSpread)
	}
	if _, _, again = p.Missed(new(Wait), epoch.Add(maxSpread+time.Second)); again != patience {
		t.Errorf("once the crowd has passed, a job looks again after %s, want %s", again, patience)
	}
}
