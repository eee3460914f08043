package scans

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchwright/watchwright/engine"
)

func TestAScanServesThoseWhoAskedBeforeItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared Shared[int]
		var runs int
		var failure error
		want := func(why string, namespace string, since time.Time, result int) {
			t.Helper()
			got, err := shared.Since(engine.Query{Namespace: namespace}, since, time.Minute, func() (int, error) {
				time.Sleep(2 * time.Minute)
				runs++
				return runs, failure
			})
			if got != result || !errors.Is(err, failure) {
				t.Errorf("%s: got scan %d (%v), want %d", why, got, err, result)
			}
		}
		before, during := time.Now().Add(-time.Second), time.Now().Add(time.Second)
		want("the first", "a", before, 1)
		want("a scan that took long", "a", before, 1)
		want("one that began too early", "a", during, 2)
		want("another query", "b", before, 3)
		want("one that has expired", "a", before, 4)
		failure = errors.New("refused")
		want("a failure", "c", before, 5)
		failure = nil
		want("after a failure", "c", before, 6)

		time.Sleep(2 * time.Minute)
		for query := range shared.byQuery.Range {
			t.Errorf("%v is still held", query)
		}
	})
}
