package hook

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
)

func TestOutageProbesWithOneParentAndThenRetriesAll(t *testing.T) {
	var o outage
	now, down := time.Now(), eventError{reasonHookFailed, unavailableError{errors.New("503")}}
	for i := range 1000 {
		o.observe(engine.Key{Name: fmt.Sprint(i)}, down, now)
	}
	probed := map[engine.Key]bool{}
	for range 60 {
		now = now.Add(time.Second)
		o.observe(engine.Key{Name: "served"}, nil, now) // It never waited, so it says nothing about the others.
		for _, parent := range o.due(now) {
			probed[parent] = true
			o.observe(parent, down, now)
		}
	}
	if len(probed) != 20 {
		t.Errorf("%d parents were retried in a minute, want 20", len(probed))
	}

	o.forget(engine.Key{Name: "0"})
	o.observe(engine.Key{Name: "1"}, throttledError{time.Hour}, now)
	if due := o.due(now); len(due) != 0 {
		t.Errorf("%d parents were retried with no recovery", len(due))
	}
	o.observe(engine.Key{Name: "2"}, nil, now)
	if due := o.due(now); len(due) != 997 {
		t.Errorf("%d parents were retried after the recovery, want 997", len(due))
	}
	if due := o.due(now.Add(time.Hour)); len(due) != 0 {
		t.Errorf("%d parents were retried twice", len(due))
	}
}

func TestStatusOnlyCallsBackOff(t *testing.T) {
	var state parentState
	var delays []time.Duration
	for range 100 {
		delays = append(delays, state.nextCall(&reply{}, children.Outcome{}, true).RequeueAfter)
	}
	if got := fmt.Sprint(delays[:8], delays[99]); got != "[100ms 100ms 100ms 100ms 100ms 200ms 400ms 800ms] 10m0s" || !slices.IsSorted(delays) {
		t.Errorf("the delays are %v", delays)
	}
	got := fmt.Sprint(
		state.nextCall(&reply{ResyncAfterSeconds: 2}, children.Outcome{}, true).RequeueAfter,
		state.nextCall(&reply{}, children.Outcome{}, false).RequeueAfter,
		state.nextCall(&reply{}, children.Outcome{}, true).RequeueAfter,
	)
	if want := "2s 0s 100ms"; got != want {
		t.Errorf("with a resync, a settled status and a new change: got %s, want %s", got, want)
	}
}
