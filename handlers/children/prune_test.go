package children

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
)

func withRole(role string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Name: role, Annotations: map[string]string{RoleAnnotation: role}}
}

func TestFate(t *testing.T) {
	type situation struct {
		kind, role, wantedUnder string
		kept, confirmed         bool
		policy                  PrunePolicy
		// pass changes the progress of a pass in which every desired child is as it should be.
		pass func(*progress)
	}
	undecided := func(role string) func(*progress) {
		return func(p *progress) { *p = *newProgress([]string{role}, nil) }
	}
	// children gives the role "a" desired children that exist or not, and makes another role unfinished.
	children := func(unfinished string, exist ...bool) func(*progress) {
		return func(p *progress) {
			for _, exists := range exist {
				p.add("a", id{}, exists)
			}
			p.unfinished.Insert(unfinished)
		}
	}
	refusedAllAlong := func(p *progress) {
		p.missingBefore = missingChildren{"a": {digest(id{name: "sibling"}.String())}}
		p.add("a", id{name: "sibling"}, false)
	}
	for name, c := range map[string]struct {
		situation
		want Fate
	}{
		"the cluster has changed":              {situation{wantedUnder: "now"}, Deleted},
		"the spec was edited":                  {situation{wantedUnder: "before"}, Held},
		"an earlier release recorded it":       {situation{}, Held},
		"the edit is confirmed":                {situation{confirmed: true}, Deleted},
		"kept":                                 {situation{wantedUnder: "now", kept: true}, Released},
		"kept, and the edit may be undone":     {situation{kept: true}, Held},
		"kept by the handler":                  {situation{wantedUnder: "now", policy: PruneRelease}, Released},
		"a claim":                              {situation{kind: "PersistentVolumeClaim", confirmed: true}, Retained},
		"a volume":                             {situation{kind: "PersistentVolume", wantedUnder: "now"}, Retained},
		"a Namespace asks for no confirmation": {situation{kind: "Namespace"}, Retained},
		"a claim that may be deleted":          {situation{kind: "PersistentVolumeClaim", wantedUnder: "now", policy: PruneDelete}, Deleted},
		"the same after an edit":               {situation{kind: "PersistentVolumeClaim", policy: PruneDelete}, Held},

		"its role cannot be worked out":          {situation{role: "a", pass: undecided("a")}, Postponed},
		"another role cannot":                    {situation{role: "a", wantedUnder: "now", pass: undecided("b")}, Deleted},
		"after an edit that may be its new name": {situation{role: "a", confirmed: true, pass: undecided("b")}, Postponed},
		"with no role any child may succeed it":  {situation{wantedUnder: "now", pass: undecided("b")}, Postponed},
		"its successor is refused":               {situation{role: "a", wantedUnder: "now", pass: children("a", false)}, Postponed},
		"one new item is refused":                {situation{role: "a", wantedUnder: "now", pass: children("a", true, false)}, Postponed},
		"the same with no wait":                  {situation{role: "a", wantedUnder: "now", policy: PruneAtOnce, pass: children("a", false)}, Deleted},
		"no wait, but an edit":                   {situation{policy: PruneAtOnce}, Held},
		"no wait, but a claim":                   {situation{kind: "PersistentVolumeClaim", wantedUnder: "now", policy: PruneAtOnce}, Retained},
		"its sibling was refused all along":      {situation{role: "a", wantedUnder: "now", pass: refusedAllAlong}, Deleted},
		"a dependent has not moved":              {situation{role: "a", wantedUnder: "now", pass: children("dependent", true)}, Postponed},
		"a list changes under a dependent":       {situation{role: "a", wantedUnder: "now", pass: children("dependent", true, true)}, Postponed},
		"nothing succeeds it":                    {situation{role: "a", wantedUnder: "now", pass: children("dependent")}, Deleted},
	} {
		rules := pruneRules{digest: "now", confirmed: c.confirmed, Options: &Options{
			Prune: func(engine.Key, string) PrunePolicy { return c.policy }, Dependents: map[string][]string{"a": {"dependent"}},
		}}
		live, pass := withRole(c.role), newProgress(nil, nil)
		live.Annotations[keepAnnotation] = fmt.Sprint(c.kept)
		if c.pass != nil {
			c.pass(pass)
		}
		e := entry{id: id{GroupKind: schema.GroupKind{Kind: c.kind}}, wantedUnder: c.wantedUnder}
		if got := rules.fate(&record{}, e, live, pass); got != c.want {
			t.Errorf("%s: the fate is %d, want %d", name, got, c.want)
		}
	}
}

func TestWhatWasMissingBeforeIsKeptByRole(t *testing.T) {
	names := func(name string) []string { return []string{digest(id{name: name}.String())} }
	pass := newProgress([]string{"undecided"}, missingChildren{"undecided": names("a"), "waiting": names("b"), "made": names("c")})
	pass.add("waiting", id{name: "b"}, false)
	pass.add("waiting", id{name: "successor"}, false)
	pass.add("made", id{name: "c"}, true)
	pass.add("refused", id{name: "d"}, false)
	pass.postponed.Insert("undecided", "waiting", "made")
	want := missingChildren{"undecided": names("a"), "waiting": names("b"), "refused": names("d")}
	if got := pass.nextMissingBefore(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOrderOfRemoval(t *testing.T) {
	rules := pruneRules{Options: &Options{Dependents: map[string][]string{"network": {"database", "backup"}, "database": {"backup"}}}}
	var children []*leaving
	for role, stage := range map[string]int{
		"namespace": stageNamespacesAndCRDs, "operator": stageOrdinary, "backup": stageOrdinary, "database": stageCustom, "network": stageCustom, "widget": stageCustom,
	} {
		children = append(children, &leaving{live: withRole(role), stage: stage})
	}
	var turns [][]string
	for len(children) > 0 {
		turn := rules.next(children)
		if len(turn) == 0 {
			t.Fatalf("after %v it is nobody's turn", turns)
		}
		var roles []string
		for _, c := range turn {
			roles = append(roles, c.live.Name)
		}
		slices.Sort(roles)
		turns, children = append(turns, roles), slices.DeleteFunc(children, func(c *leaving) bool { return slices.Contains(turn, c) })
	}
	// The operator must outlive every custom object, whose finalizer it may have to remove.
	if got, want := fmt.Sprint(turns), "[[backup widget] [database] [network] [operator] [namespace]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestATerminatingClaimOrVolumeDoesNotHoldUpItsUser(t *testing.T) {
	rules := pruneRules{Options: &Options{Dependents: map[string][]string{"user": {"dependent"}}}}
	for _, c := range []struct {
		kind                      string
		terminating, wantUserToGo bool
	}{
		{"PersistentVolumeClaim", true, true},
		{"PersistentVolume", true, true},
		{"PersistentVolumeClaim", false, false},
		{"ConfigMap", true, false},
	} {
		user, dependent := &leaving{live: withRole("user")}, &leaving{live: withRole("dependent")}
		if dependent.Kind = c.kind; c.terminating {
			dependent.live.DeletionTimestamp = new(metav1.Now())
		}
		if goes := slices.Contains(rules.next([]*leaving{user, dependent}), user); goes != c.wantUserToGo {
			t.Errorf("%+v: it is the user's turn: %v", c, goes)
		}
	}
}
