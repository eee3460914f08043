//go:build interop

// Package reloader_test gives the restart handler and the real Reloader the same generated workloads, each in a namespace of its
// own, and compares which of them each change restarts. Run it with "make test-reloader".
package reloader_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the workloads")
	count = flag.Int("workloads", 120, "how many workloads to generate")

	c *cluster.Cluster
)

func TestMain(m *testing.M) { cluster.Main(m, &c, cluster.Options{}) }

const delay = 200 * time.Millisecond

// side is a namespace that one of the programs looks after.
type side struct {
	*Scenario
	generations map[string]int64
	marks       int
}

func newSide(t *testing.T, workloads []workload) *side {
	s := &side{Scenario: &Scenario{T: t, Cluster: c, NS: c.Namespace(t)}}
	for _, kind := range sourceKinds {
		for name, annotations := range sourceAnnotations {
			s.Apply(source(kind, name, annotations))
		}
		s.Apply(source(kind, "mark", ""))
		s.Apply(workload{kind: "Deployment", name: markOf(kind), annotations: strings.ToLower(kind) + ".reloader.stakater.com/reload: mark"}.manifest())
	}
	for _, w := range workloads {
		s.Apply(w.manifest())
	}
	return s
}

func source(kind, name, annotations string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s, annotations: {%s}}, data: {used: AAAA, other: AAAA}}", kind, name, annotations)
}

func markOf(kind string) string { return "mark-" + strings.ToLower(kind) }

// awaitMark changes a source until its workload restarts. Reloader handles the changes of one kind in order, so it is then done
// with the earlier ones.
func (s *side) awaitMark(kind string) {
	s.T.Helper()
	before := s.Await("Deployment " + markOf(kind)).GetGeneration()
	var changed time.Time
	cluster.Must(s.T, cluster.Poll(s.T.Context(), 3*time.Minute, func() error {
		// A change that comes before a program's first list goes unnoticed.
		if time.Since(changed) > 20*time.Second {
			s.marks, changed = s.marks+1, time.Now()
			s.Patch(kind+" mark", fmt.Sprintf("data: {used: '%04d'}", s.marks))
		}
		return Equal("the mark has restarted", s.Await("Deployment "+markOf(kind)).GetGeneration() > before, true)
	}))
}

// restarted returns the workloads that have changed since the last call. No other controller runs, so each change is a restart.
func (s *side) restarted(kind string) map[string]bool {
	s.T.Helper()
	if s.awaitMark(kind); s.Engine != nil {
		s.Settle()
	}
	generations, changed := map[string]int64{}, map[string]bool{}
	for _, kind := range workloadKinds {
		list, err := c.Client(s.T, "apps/v1", kind, s.NS).List(s.T.Context(), metav1.ListOptions{})
		cluster.Must(s.T, err)
		for _, item := range list.Items {
			generations[item.GetName()] = item.GetGeneration()
			changed[item.GetName()] = item.GetGeneration() != max(s.generations[item.GetName()], 1)
		}
	}
	s.generations = generations
	return changed
}

type comparison struct {
	*testing.T
	workloads    []workload
	ours, theirs *side
	agreed       map[bool]int
}

// difference is one that docs/restart.md lists. It must occur, and only where it applies.
type difference struct {
	what    string
	ours    bool
	applies func(workload) bool
}

func (r *comparison) step(what, kind string, change func(*side), allowed *difference) {
	r.Helper()
	change(r.theirs)
	change(r.ours)
	theirs, ours := r.theirs.restarted(kind), r.ours.restarted(kind)
	both, differing := 0, 0
	for _, w := range r.workloads {
		switch {
		case ours[w.name] == theirs[w.name]:
			if r.agreed[ours[w.name]]++; ours[w.name] {
				both++
			}
		case allowed != nil && allowed.ours == ours[w.name] && allowed.applies(w):
			differing++
		default:
			r.Errorf("seed %d, %s: restarted by us %t, by Reloader %t:\n%s", *seed, what, ours[w.name], theirs[w.name], w.manifest())
		}
	}
	if allowed == nil {
		r.Logf("%s: both restarted %d", what, both)
	} else if r.Logf("%s: both restarted %d, and %d differ: %s", what, both, differing, allowed.what); differing == 0 {
		r.Errorf("seed %d, %s: no workload shows that %s", *seed, what, allowed.what)
	}
}

func TestDifferential(t *testing.T) {
	workloads := generate(rand.New(rand.NewPCG(*seed, 0)), *count)
	r := &comparison{T: t, workloads: workloads, ours: newSide(t, workloads), theirs: newSide(t, workloads), agreed: map[bool]int{}}
	var reloader *cluster.Process
	start := func(s *side) {
		if s == r.ours {
			spec := strings.NewReplacer("handlers: [", "namespaces: [NS], handlers: [", "type: restart", fmt.Sprintf("type: restart, config: {delay: %s, burst: 10000}", delay)).
				Replace(ReadFile(t, cluster.Path("examples/recipes/restart-on-change.yaml")))
			s.Run(spec, s.LeastRights(spec))
			s.Settle()
			return
		}
		var err error
		reloader, err = c.StartProcess(t.Context(), cluster.Command{Program: "reloader", Env: []string{"KUBECONFIG=" + c.Kubeconfig, "KUBERNETES_NAMESPACE=" + s.NS}})
		cluster.Must(t, err)
		reloader.EndWith(t)
		s.awaitMark("ConfigMap")
		s.awaitMark("Secret")
	}
	patch := func(what, patch string) func(*side) { return func(s *side) { s.Patch(what, patch) } }

	r.step("the start", "Secret", start, nil)
	for _, kind := range sourceKinds {
		for _, name := range sourceNames {
			r.step("a used key of "+kind+" "+name, kind, patch(kind+" "+name, "data: {used: BBBB}"), nil)
		}
		plain := kind + " plain"
		r.step("a label of "+plain, kind, patch(plain, "metadata: {labels: {a: b}}"), nil)
		r.step("another key of "+plain, kind, patch(plain, "data: {other: BBBB}"),
			&difference{"only Reloader restarts for a key that is not used", false, func(w workload) bool { return w.uses[plain].byKey }})
		r.step("a new "+kind, kind, func(s *side) { s.Apply(source(kind, "late", "")) },
			&difference{"only we restart for an optional source that appears", true, func(w workload) bool { return w.uses[kind+" late"] != form{} }})
	}
	r.step("a change while both are down", "ConfigMap", func(s *side) {
		if s == r.ours {
			s.Stop()
		} else {
			reloader.Kill()
		}
		s.Patch("ConfigMap plain", "data: {used: CCCC}")
		start(s)
	}, &difference{"only we notice it", true, func(workload) bool { return true }})
	r.step("the removal of a used key", "Secret", patch("Secret plain", "data: {used: null}"),
		&difference{"only Reloader restarts Pods that cannot start", false, func(w workload) bool { return w.uses["Secret plain"].byKey }})
	t.Logf("they agreed on %d restarts, and %d times on none", r.agreed[true], r.agreed[false])
	if r.agreed[true] < len(workloads)/2 {
		t.Error("too few workloads were restarted for the comparison to show anything")
	}
}
