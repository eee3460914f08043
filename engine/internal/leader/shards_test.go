package leader

import "testing"

func TestShardCountReadsOnlyOurOwnLeases(t *testing.T) {
	for lease, want := range map[string]int{
		"ww": 1, "ww-0-of-4": 4, "ww-11-of-12": 12,
		"other": 0, "ww-other": 0, "ww-0-of-4-old": 0, "www-0-of-4": 0, "-0-of-4": 0,
	} {
		if count, ok := shardCount("ww", lease); ok != (want > 0) || ok && count != want {
			t.Errorf("%s: got %d, %v; want %d", lease, count, ok, want)
		}
	}
}
