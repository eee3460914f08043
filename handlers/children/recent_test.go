package children

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWriteThatKeepsBeingUndoneIsSentAFewTimesAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes recentWrites
		// attempt tries a write ten times a second, and counts how often it is let through.
		attempt := func(period time.Duration, changes func(i int) []uint64) (sent int) {
			for i := range int(period / (100 * time.Millisecond)) {
				if _, wait, _ := writes.check(1, changes(i), time.Now()); wait == 0 {
					writes.add(1, changes(i), time.Now())
					sent++
				}
				time.Sleep(100 * time.Millisecond)
			}
			return sent
		}
		partlyTheSame := func(i int) []uint64 { return []uint64{uint64(100 + i), 7} }
		if first, later := attempt(10*time.Second, partlyTheSame), attempt(10*time.Minute, partlyTheSame); first != 1+freeRepeats || later != 20 {
			t.Errorf("%d writes were sent at first, and %d in the next ten minutes", first, later)
		}
		if sent := attempt(10*time.Second, func(i int) []uint64 { return []uint64{uint64(i % 2)} }); sent != 100 {
			t.Errorf("only %d of 100 writes were sent, although each differs from the last", sent)
		}
		time.Sleep(2 * writeMemory)
		synctest.Wait()
		if writes.writes != nil {
			t.Errorf("at rest it holds %v", writes.writes)
		}
	})
}

func TestChangesOfAPatch(t *testing.T) {
	patch := object(t, "{same: 1, other: 2, gone: null, absent: null, map: {a: b}, list: [{a: 1}]}")
	have := object(t, "{same: 1, other: {a: 1}, gone: [1], list: [{a: 2, b: 1}, x]}")
	if got, want := fmt.Sprint(changesBy(nil, "", patch.Object, have.Object)), "[{.gone <nil>} {.list 1} {.list[0].a 1} {.map.a b} {.other 2}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
