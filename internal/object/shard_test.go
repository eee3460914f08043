package object

import (
	"fmt"
	"slices"
	"testing"
)

// The exact counts also pin the hash, which releases must agree on.
func TestSimilarNamesSpreadEvenly(t *testing.T) {
	counts := make([]int, 4)
	for team := range 100 {
		for index := range counts {
			if (Shard{Index: index, Count: len(counts)}).Has(fmt.Sprintf("team-%02d", team)) {
				counts[index]++
			}
		}
	}
	if want := []int{26, 29, 24, 21}; !slices.Equal(counts, want) {
		t.Errorf("shards have %v namespaces, want %v", counts, want)
	}
}

func TestValidate(t *testing.T) {
	for s, valid := range map[Shard]bool{{}: true, {0, 1}: true, {3, 4}: true, {4, 4}: false, {-1, 4}: false, {1, 0}: false} {
		if err := s.Validate(); (err == nil) != valid {
			t.Errorf("%+v: %v", s, err)
		}
	}
}
