package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestASlowSpellChangesNoMedian(t *testing.T) {
	cost := map[string]float64{"a": 1, "b": 2, "c": 3}
	var order strings.Builder
	runs, err := takeTurns([]string{"a", "b", "c"}, func(name string) (float64, error) {
		order.WriteString(name)
		if order.Len() <= 3 {
			return 10 * cost[name], nil
		}
		return cost[name], nil
	})
	cluster.Must(t, err)
	if want := "abcbcacab"; order.String() != want {
		t.Errorf("the contenders ran in the order %s, want %s", &order, want)
	}
	if got := medians(runs, func(r float64) float64 { return r }); !slices.Equal(got, []float64{1, 2, 3}) {
		t.Errorf("the medians are %v, want 1, 2 and 3", got)
	}
}
