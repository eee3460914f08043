// Package edits_test makes random slips in each recipe while it runs. A slip can widen a watch to the whole cluster, so this has a
// control plane to itself.
package edits_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/metrics"
	"github.com/watchwright/watchwright/handlers/restart"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/internal/specfile"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the edits")
	edits = flag.Int("edits", 20, "how many random edits of each recipe to run, not counting those that are refused")
)

func TestMain(m *testing.M) { Main(m) }

// recipes gives each recipe the objects that it makes or could delete, and slips that are known to drop them.
var recipes = map[string]struct {
	objects []string
	slips   [][2]string
}{
	"copy-secret":       {[]string{"Secret search/registry"}, [][2]string{{"?team", "?taem"}}},
	"team-namespace":    {[]string{"ResourceQuota search/team", "RoleBinding search/team", "NetworkPolicy search/team"}, [][2]string{{"labelSelector: team", "labelSelector: taem"}}},
	"webapp":            {[]string{"Deployment shop", "Service shop", "Ingress shop"}, [][2]string{{"has(object.spec.host)", "has(object.spec.hots)"}}},
	"delete-finished":   {[]string{"Job recent"}, [][2]string{{"24h", "24m"}}},
	"restart-on-change": {objects: []string{"Deployment app"}},
	"export-conditions": {},
	"delete-after-ttl":  {[]string{"ConfigMap young"}, [][2]string{{"+ duration", "- duration"}}},
	"mirror":            {[]string{"ConfigMap search/mirrored"}, [][2]string{{"-auto-enabled in", "-auto-enabeld in"}}},
	"memcached":         {objects: []string{"Deployment sessions", "Service sessions"}},
}

// slip changes a character, drops a line or cuts the text short.
func slip(random *rand.Rand, text string) string {
	switch at := random.IntN(len(text)); random.IntN(3) {
	case 0:
		const characters = "abcdefghijklmnopqrstuvwxyz0123456789 !"
		return text[:at] + string(characters[random.IntN(len(characters))]) + text[at+1:]
	case 1:
		lines := slices.Collect(strings.Lines(text))
		at %= len(lines)
		return strings.Join(slices.Delete(lines, at, at+1), "")
	default:
		return text[:at]
	}
}

func TestNoSlipInARecipeDeletesAnything(t *testing.T) {
	r := NewScenario(t)
	populate(r)
	files, err := specfile.List(cluster.Path("examples/recipes"))
	cluster.Must(t, err)
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		recipe, listed := recipes[name]
		if !listed {
			t.Fatalf("this test has no objects for the recipe %s", name)
		}
		t.Run(name, func(t *testing.T) {
			run := &run{Scenario: &Scenario{T: t, Cluster: r.Cluster, NS: r.NS, Spec: ReadFile(t, file), Proxy: r.Cluster.Proxy(t, r.Cluster.Config)}}
			// The recipe itself is confirmed, so each slip must void that line.
			original := WithConfirm(run.Spec, run.Digest())
			run.restart(original)
			if name == "memcached" { // Its kind exists only now.
				cluster.Must(t, r.Cluster.ApplyFiles(t.Context(), r.NS, cluster.Path("examples/recipes/objects/memcached.yaml")))
			}
			var objects []*unstructured.Unstructured
			for _, what := range recipe.objects {
				if what == "Service shop" {
					r.SetStatus("Deployment shop", "{replicas: 2, readyReplicas: 2, availableReplicas: 2}")
				}
				objects = append(objects, run.Await(what))
			}
			for _, known := range recipe.slips {
				run.load(strings.Replace(original, known[0], known[1], 1))
				cluster.Eventually(t, func() error { return Equal("it holds a deletion", run.Status().Handlers[0].HeldDeletions > 0, true) })
			}
			run.makeSlips(original)
			for i, what := range recipe.objects {
				run.Alive(what)
				run.Await(what, Has(string(objects[i].GetUID()), "metadata", "uid"))
			}
		})
	}
}

type run struct{ *Scenario }

func registry() *engine.Registry {
	return testengine.Registry(map[string]engine.Factory{"restart": restart.New, "template": template.New, "metrics": metrics.New})
}

func (r *run) makeSlips(original string) {
	random := rand.New(rand.NewPCG(*seed, 0))
	ran, refused, holding := 0, 0, 0
	r.load(original)
	confirmed := r.Digest()
	for ran < *edits {
		edited := slip(random, original)
		spec, err := watchconfig.Parse([]byte(edited))
		if err != nil || len(spec.Instances()) == 0 || registry().Check(spec) != nil || spec.Instances()[0].Digest(spec.Watches) == confirmed {
			refused++
			continue
		}
		if ran++; random.IntN(4) > 0 {
			r.load(edited)
		}
		if r.Spec != edited || random.IntN(4) == 0 {
			r.restart(edited)
		}
		holding += min(r.Status().Handlers[0].HeldDeletions, 1)
		if deletes := r.Proxy.Requests(cluster.On("delete", "")); len(deletes) > 0 {
			r.T.Fatalf("with seed %d, edit %d sent %v. The spec was:\n%s", *seed, ran, deletes, edited)
		}
		// The confirmed recipe rightly prunes what the slips have made.
		if random.IntN(2) == 0 {
			r.load(original)
			r.Proxy.Reset()
		}
	}
	r.T.Logf("%d edits ran, of which %d held a deletion; %d more were refused or changed nothing", ran, holding, refused)
}

func (r *run) load(spec string) {
	r.Spec = spec
	parsed, err := watchconfig.Parse([]byte(spec))
	cluster.Must(r.T, err)
	cluster.Must(r.T, r.Load(parsed))
	r.awaitWork()
}

func (r *run) restart(spec string) {
	if r.Spec = spec; r.Engine != nil {
		r.Stop()
	}
	r.Engine = testengine.Start(r.T, spec, engine.Options{Config: r.Proxy.Config, Registry: registry()})
	r.awaitWork()
}

// awaitWork returns once the handler has been through its objects, or waits for a watch that the slip has broken.
func (r *run) awaitWork() {
	passes := -1
	cluster.Eventually(r.T, func() error {
		status := r.Status()
		for _, w := range status.Watches {
			if w.State == engine.Syncing && w.Reason == "" {
				return fmt.Errorf("watch %s is syncing", w.Name)
			}
		}
		if len(status.Handlers) == 0 || status.Handlers[0].QueueDepth+status.Handlers[0].Running > 0 && len(status.Handlers[0].HeldBy) == 0 {
			return fmt.Errorf("it is busy: %+v", status.Handlers)
		}
		before := passes
		passes = r.Passes()
		return Equal("reconciles", passes, before)
	})
}

func populate(r *Scenario) {
	for _, file := range []string{"team", "webapp"} {
		cluster.Must(r.T, r.Cluster.ApplyFiles(r.T.Context(), r.NS, cluster.Path("examples/recipes/objects", file+".yaml")))
	}
	r.Apply(strings.Replace(Deployment, "name: app,", "name: app, labels: {restart-on-change: 'true'},", 1))
	r.Apply(ConfigMap("young, annotations: {janitor/ttl: 7d}", "1"))
	r.Apply(ConfigMap(strings.ReplaceAll(`mirrored, annotations: {@allowed: "true", @auto-enabled: "true", @auto-namespaces: search}`,
		"@", "reflector.v1.k8s.emberstack.com/reflection-"), "1"))
	r.Apply("{apiVersion: batch/v1, kind: Job, metadata: {name: recent}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}")
	r.SetStatus("Job recent", strings.ReplaceAll(`{startTime: AT, completionTime: AT, conditions: [
  {type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True", lastTransitionTime: AT}]}`,
		"AT", `"`+time.Now().Add(-23*time.Hour).UTC().Format(time.RFC3339)+`"`))
}
