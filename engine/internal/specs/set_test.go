package specs

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/internal/watchdog"
	"github.com/watchwright/watchwright/watchconfig"
)

// observedSet is a set whose builds are the names of a spec's watches. Some names make the build misbehave.
type observedSet struct {
	*Set[string]
	t          *testing.T
	handedOver atomic.Bool

	mu       sync.Mutex
	statuses []Status
	running  string
}

// inBubble runs a test on a fake clock, so that timeouts pass at once.
func inBubble(t *testing.T, test func(*observedSet)) {
	synctest.Test(t, func(t *testing.T) {
		r := &observedSet{t: t}
		r.Set = NewSet[string](r, slog.New(slog.DiscardHandler))
		test(r)
	})
}

func (r *observedSet) Build(spec *watchconfig.Spec) (string, error) {
	var names []string
	for _, w := range spec.Watches {
		names = append(names, w.Name)
		switch w.Name {
		case "fails":
			return "", errors.New("the factory failed")
		case "clashes":
			if !r.handedOver.Load() {
				return "", Temporary{errors.New("the CRD is another's")}
			}
		case "panics":
			panic("in a factory")
		case "hangs":
			<-r.t.Context().Done()
		case "slow":
			time.Sleep(5 * patience)
		}
	}
	return strings.Join(names, ","), nil
}

func (*observedSet) Claims(build string) []string {
	if strings.Contains(build, "webhook") {
		return []string{"path"}
	}
	return nil
}

func (*observedSet) Conflict(a, b string) error {
	if strings.Contains(a, "webhook") && strings.Contains(b, "webhook") {
		return errors.New("the path is taken")
	}
	return nil
}

func (*observedSet) Loaded(error) {}

func (r *observedSet) Update(statuses []Status, builds []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.statuses = statuses; builds != nil {
		r.running = strings.Join(builds, " ")
	}
}

// sync takes each source as "name=watch,watch".
func (r *observedSet) sync(sources ...string) {
	var documents []Document
	for _, source := range sources {
		name, watches, _ := strings.Cut(source, "=")
		text := "apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\nwatches:\n"
		for watch := range strings.SplitSeq(watches, ",") {
			text += "- {name: " + watch + ", apiVersion: v1, kind: Pod}\n"
		}
		documents = append(documents, Document{File: specfile.File{Name: name, Data: []byte(text)}})
	}
	r.Sync(r.t.Context(), Files, documents)
}

// want checks what runs, and part of each source's error, or "" for none.
func (r *observedSet) want(running string, errs ...string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running != running || len(r.statuses) != len(errs) {
		r.t.Fatalf("running %q with %+v, want %q and %d sources", r.running, r.statuses, running, len(errs))
	}
	for i, s := range r.statuses {
		if (s.Err == nil) != (errs[i] == "") || !strings.Contains(fmt.Sprint(s.Err), errs[i]) {
			r.t.Fatalf("source %s has the error %v, want %q", s.Name, s.Err, errs[i])
		}
	}
}

func TestEachSourceHasItsOwnLastGoodVersion(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=fails", "b=panics", "c=!", "d=d1")
		r.want("d1", "the factory failed", "panic: in a factory", "c:4: ", "")
		r.sync("a=a1", "b=panics", "c=c1", "d=fails")
		r.want("a1 c1 d1", "", "panic", "", "the factory failed")
		if a, b := r.statuses[0], r.statuses[1]; a.Successes != 1 || a.Failures != 1 || b.Successes != 0 || b.Failures != 1 {
			t.Errorf("the loads were counted as %+v", r.statuses)
		}
		r.sync("c=c1")
		r.want("c1", "")
		r.sync()
		r.want("")
	})
}

func TestARefusalEndsWithItsCause(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=clashes", "b=clashes,b1")
		time.Sleep(3 * RetryPeriod)
		r.sync("a=clashes", "b=b2")
		r.want("b2", "the CRD is another's", "")
		r.handedOver.Store(true)
		time.Sleep(RetryPeriod)
		r.want("clashes b2", "", "")
		if failures := r.statuses[0].Failures; failures != 1 {
			t.Errorf("one refusal was counted %d times", failures)
		}
	})
}

func TestAStalledLoadHoldsUpNoOther(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		start := time.Now()
		r.sync("a=hangs", "b=b1")
		r.sync("a=hangs", "b=b2")
		r.want("b2", "", "")
		if took := time.Since(start); took > patience {
			t.Errorf("the other source waited for %s", took)
		}
		time.Sleep(watchdog.LoadTimeout)
		r.want("b2", "did not finish within 30s", "")
	})
}

func TestASlowLoadUndoesNothingThatFollowedIt(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=slow", "b=hangs")
		r.sync("b=b1")
		time.Sleep(watchdog.LoadTimeout)
		r.want("b1", "")
		r.sync("b=slow")
		r.sync("b=b2")
		time.Sleep(watchdog.LoadTimeout)
		r.want("b2", "")
	})
}

func TestANewcomerCannotTakeARunningName(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("m=m1", "z=x")
		r.sync("a=a1,x", "m=x,m2", "z=x")
		const refusal = `the watch name "x" is already used at z:4`
		r.want("m1 x", "a:5: watches[1].name: "+refusal, refusal, "")
		// The holder can be edited and broken without losing the name.
		r.sync("a=a1,x", "m=x,m2", "z=x,z2")
		r.sync("a=a1,x", "m=x,m2", "z=fails")
		r.want("m1 x,z2", refusal, refusal, "the factory failed")
		if failures := r.statuses[0].Failures; failures != 1 {
			t.Errorf("one conflict was counted %d times", failures)
		}
		r.sync("a=a1,x", "m=x,m2", "z=z3")
		r.want("a1,x m1 z3", "", "already used at a:5", "")
		r.sync("m=x,m2", "z=z3")
		r.want("x,m2 z3", "", "")
	})
}

func TestAVersionThatWaitsIsDroppedByALaterEdit(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=x", "b=x")
		r.sync("a=x", "b=fails")
		r.sync("b=fails")
		r.want("", "the factory failed")
	})
}

func TestAtTheStartTheOrderDecidesEvenForASlowOrBrokenSource(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=slow,x", "b=x", "c=fails,y", "d=y")
		time.Sleep(watchdog.LoadTimeout)
		r.want("slow,x", "", "already used at a:5", "the factory failed", "already used at c:5")
		r.sync("a=slow,x", "b=x", "d=y")
		r.want("slow,x y", "", "already used at a:5", "")
	})
}

func TestTwoSourcesCanSwapNames(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=x", "b=y", "c=c1")
		r.sync("a=y", "b=x", "c=c1")
		r.want("y x c1", "", "", "")
	})
}

func TestBuildsThatCannotRunTogether(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=webhook1", "b=webhook2")
		r.want("webhook1", "", "b cannot run beside a: the path is taken")
		r.sync("a=a1", "b=webhook2")
		r.want("a1 webhook2", "", "")
	})
}

func TestLoadLeavesTheOtherSourcesAlone(t *testing.T) {
	inBubble(t, func(r *observedSet) {
		r.sync("a=x")
		err := r.Load("program", &watchconfig.Spec{Watches: []watchconfig.Watch{{Name: "x"}, {Name: "mine"}}})
		if !strings.Contains(fmt.Sprint(err), "already used at a:4") {
			t.Errorf("Load returned %v", err)
		}
		r.sync("a=a1")
		r.want("x,mine a1", "", "")
	})
}
