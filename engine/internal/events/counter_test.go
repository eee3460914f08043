package events

import (
	"strconv"
	"testing"
	"time"
)

var (
	start  = time.Unix(1_000_000, 0)
	broken = Topic{Object: "Pod a/b", UID: "1", Reason: "Broken"}
)

func want(t *testing.T, c *Counter, topic Topic, message string, now time.Time, series Series, write bool) {
	t.Helper()
	if got, wrote := c.Add(topic, message, now); got != series || wrote != write {
		t.Errorf("%+v %q: got %+v, %t; want %+v, %t", topic, message, got, wrote, series, write)
	}
}

func TestANewMessageStartsANewSeries(t *testing.T) {
	var c Counter
	later := start.Add(time.Second)
	want(t, &c, broken, "", start, Series{start, 1}, true)
	want(t, &c, broken, "", later, Series{start, 2}, true)
	want(t, &c, broken, "other", later, Series{later, 1}, true)
}

func TestEachTopicIsLimitedWhateverItsMessages(t *testing.T) {
	var c Counter
	for i := range burst {
		want(t, &c, broken, strconv.Itoa(i), start, Series{start, 1}, true)
	}
	want(t, &c, broken, "again", start, Series{start, 1}, false)
	want(t, &c, Topic{Object: "Pod a/b", UID: "1", Reason: "Late"}, "again", start, Series{start, 1}, true)
	want(t, &c, Topic{Object: "Pod a/b", UID: "2", Reason: "Broken"}, "again", start, Series{start, 1}, true)

	// What was held back is in the next count.
	later := start.Add(refill + time.Second)
	want(t, &c, broken, "again", later, Series{start, 2}, true)
	want(t, &c, broken, "again", later, Series{start, 3}, false)
}

func TestTheOldestTopicIsForgotten(t *testing.T) {
	var c Counter
	for i := range maxTopics + 1 {
		c.Add(Topic{Object: strconv.Itoa(i)}, "m", start)
	}
	want(t, &c, Topic{Object: "1"}, "m", start, Series{start, 2}, true)
	want(t, &c, Topic{Object: "0"}, "m", start, Series{start, 1}, true)
}
