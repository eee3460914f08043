package observe

import (
	"strconv"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/internal/object"
)

func TestHistoryKeepsTheLatestStepsInOrder(t *testing.T) {
	var h History
	for n := range HistorySize + 10 {
		h.Add(Step{Key: object.Key{Name: "a"}, Handler: strconv.Itoa(n), Detail: strings.Repeat("x", 2*maxDetail)})
	}
	steps := h.About(func(k object.Key) bool { return k.Name == "a" })
	if len(steps) != HistorySize {
		t.Fatalf("%d steps, want %d", len(steps), HistorySize)
	}
	for n, step := range steps {
		if step.Handler != strconv.Itoa(n+10) || len(step.Detail) > maxDetail+len("…") {
			t.Fatalf("step %d is %s, with %d bytes of detail", n, step.Handler, len(step.Detail))
		}
	}
}
