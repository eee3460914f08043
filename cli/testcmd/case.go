package testcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/cli/internal/manifest"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/simulation"
	"github.com/watchwright/watchwright/watchconfig"
)

// defaultTime is that of a case that gives none.
var defaultTime = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

type failure struct {
	line    int
	message string
}

// caseRun holds the state of one case.
type caseRun struct {
	file      *file
	cluster   *simulation.Cluster
	instances []simulation.Instance
	failures  []failure
}

func (r *caseRun) failf(line int, format string, args ...any) {
	r.failures = append(r.failures, failure{line, fmt.Sprintf(format, args...)})
}

// runCase stops at the first step that fails, because the later ones build on it.
func runCase(ctx context.Context, f *file, c testCase, spec *watchconfig.Spec, instances []simulation.Instance) []failure {
	r := &caseRun{file: f, cluster: simulation.New(spec, defaultTime, builtin.Namespaced), instances: instances}
	selected := false
	for _, s := range append([]step{c.step}, c.Steps...) {
		deleted := r.change(s)
		if len(r.failures) > 0 {
			return r.failures
		}
		outcome, err := r.cluster.Settle(ctx, instances)
		if err != nil {
			return []failure{{s.lineOf(), err.Error()}}
		}
		selected, outcome.Deleted = selected || outcome.Selected, outcome.Deleted[deleted:]
		if r.check(s, outcome); len(r.failures) > 0 {
			break
		}
	}
	if !selected {
		r.failf(c.lineOf(), "no watch selects any of the case's objects for a handler that is run; check their apiVersion, kind, namespace and labels")
	}
	return r.failures
}

// change makes a step's changes, and returns how many objects it has deleted.
func (r *caseRun) change(s step) (deleted int) {
	r.cluster.Now = cmp.Or(s.Time.value, r.cluster.Now)
	var objects []*unstructured.Unstructured
	var lines []int
	for _, entry := range s.Objects {
		found, err := r.objectsIn(entry.value)
		if err != nil {
			r.failf(entry.node.Line, "%v", err)
		}
		objects, lines = append(objects, found...), append(lines, slices.Repeat([]int{entry.node.Line}, len(found))...)
	}
	if i, err := r.cluster.Load(objects); err != nil {
		r.failf(lines[i], "%v", err)
	}
	for _, patch := range s.Patch {
		if key, found := r.find(nameOf(patch.value), patch.node.Line); found {
			if _, err := r.cluster.Merge(key, patch.value); err != nil {
				r.failf(patch.node.Line, "%s: %v", key, err)
			}
		}
	}
	for _, text := range s.Delete {
		if key, found := r.find(parseName(text.value), text.node.Line); found {
			r.cluster.Delete(key)
			deleted++
		}
	}
	return deleted
}

// objectsIn takes an object, or the name of a file of them.
func (r *caseRun) objectsIn(entry any) (objects manifest.Objects, err error) {
	if path, isPath := entry.(string); isPath {
		err = manifest.ReadFile(r.file.resolve(path), objects.Add)
	} else {
		err = objects.AddDecoded(entry)
	}
	return objects, err
}

// find returns the key of the one object that has a name, or adds a failure.
func (r *caseRun) find(n name, line int) (key engine.Key, found bool) {
	var keys []engine.Key
	for _, obj := range r.cluster.All() {
		if n.matches(simulation.KeyOf(obj)) {
			keys = append(keys, simulation.KeyOf(obj))
		}
	}
	switch len(keys) {
	case 0:
		r.failf(line, "%s does not exist", n)
	case 1:
		return keys[0], true
	default:
		r.failf(line, "%s could be %s or %s; give its group", n, keys[0], keys[1])
	}
	return key, false
}

// name is a key whose group may be left out, and its namespace if that is the default one.
type name engine.Key

func nameOf(fields map[string]any) name {
	return name(simulation.KeyOf(&unstructured.Unstructured{Object: fields}))
}

// parseName reads "Kind.group namespace/name".
func parseName(text string) (n name) {
	kind, rest, _ := strings.Cut(text, " ")
	n.Kind, n.Group, _ = strings.Cut(kind, ".")
	n.Name = strings.TrimSpace(rest)
	if namespace, rest, found := strings.Cut(n.Name, "/"); found {
		n.Namespace, n.Name = namespace, rest
	}
	return n
}

func (n name) matches(key engine.Key) bool {
	return n.Kind == key.Kind && n.Name == key.Name && cmp.Or(n.Group, key.Group) == key.Group &&
		(n.Namespace == key.Namespace || n.Namespace == "" && key.Namespace == metav1.NamespaceDefault)
}

func (n name) String() string {
	if n.Kind == "" || n.Name == "" {
		return "an object that lacks its kind or its name"
	}
	return engine.Key(n).String()
}
