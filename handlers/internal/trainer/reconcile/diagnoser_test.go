package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
)

func TestLateJobsTakeTurnsWithinTheirLanes(t *testing.T) {
	now := time.Now()
	jobs := map[engine.Key]jobState{{Name: "on time"}: {}}
	add := func(lane string, count int, late lateState) {
		for i := range count {
			late.due = now.Add(-time.Hour + time.Duration(i)*time.Second).UnixNano()
			jobs[engine.Key{Namespace: lane, Name: fmt.Sprint(i)}] = jobState{late: late}
		}
	}
	add("untouched", 3000, lateState{untouched: true})
	add("repeat", 3000, lateState{repeated: true})
	add("first", 2, lateState{})
	d := newDiagnoser()
	scan := func(after time.Duration) map[string][]string {
		keys, _ := d.scan(maps.All(jobs), now.Add(after), time.Minute)
		turns := map[string][]string{}
		for _, key := range keys {
			if !d.hasTurn(key) {
				t.Errorf("%v was chosen and has no turn", key)
			}
			turns[key.Namespace] = append(turns[key.Namespace], key.Name)
		}
		return turns
	}

	if got := scan(0); len(got) != 3 || len(got["untouched"]) != 20 || len(got["repeat"]) != 50 || len(got["first"]) != 2 {
		t.Errorf("the first turns are %v, want 20 untouched, 50 repeat and 2 first", got)
	}
	// Those that have waited longest go next, and no job gets a second turn while it has one.
	want := map[string][]string{"untouched": {"20"}, "repeat": {"50", "51", "52", "53", "54"}}
	if got := scan(time.Second); !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("a second later the turns are %v, want %v", got, want)
	}
}

func TestTheNextScanIsWhenAJobIsDue(t *testing.T) {
	now := time.Now()
	for due, want := range map[time.Duration]time.Duration{3 * time.Second: 3 * time.Second, time.Hour: time.Minute} {
		jobs := map[engine.Key]jobState{{Name: "on time"}: {}, {Name: "starting"}: {late: lateState{due: now.Add(due).UnixNano()}}}
		if keys, wait := newDiagnoser().scan(maps.All(jobs), now, time.Minute); len(keys) > 0 || wait != want {
			t.Errorf("due in %s: got the turns %v and a wait of %s, want none and %s", due, keys, wait, want)
		}
	}
}
