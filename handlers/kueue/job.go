package kueue

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/quantity"
)

// job is an object of any kind, with the values that its kind's paths and rules yield.
type job struct {
	*unstructured.Unstructured
	kind *kind
	// unselected says that the job has a queue label but no watch selects it.
	unselected bool
	// ancestor is set if the job is part of another that is queued, unless it was started under a Workload of its own.
	ancestor *ancestor
	// addedByStart is the content of the templates' startKey, or nil.
	addedByStart record

	suspended                       bool
	podSets                         []podSet
	active, finished, failed, ready bool
}

type podSet struct {
	podSetPaths
	// pods and pod are the count and the template that the paths lead to.
	pods int32
	pod  corev1.PodTemplateSpec
}

// readSpec reads the suspend field and the pod sets. A pod set without a template is left out.
func (j *job) readSpec() (err error) {
	if j.suspended, _, err = unstructured.NestedBool(j.Object, j.kind.suspend...); err != nil {
		return fmt.Errorf("%s is not true or false", dotted(j.kind.suspend))
	}
	for _, paths := range j.kind.podSets {
		template := j.field(paths.template)
		if template == nil {
			continue
		}
		ps := podSet{podSetPaths: paths}
		if err := convert(template, &ps.pod); err != nil {
			return fmt.Errorf("%s is not a pod template: %w", dotted(paths.template), err)
		}
		count, countErr := j.count(paths.count, 1)
		limit, limitErr := j.count(paths.maxCount, math.MaxInt32)
		if err := errors.Join(countErr, limitErr); err != nil {
			return err
		}
		ps.pods = min(count, limit)
		j.podSets = append(j.podSets, ps)
	}
	if j.podSets == nil {
		return fmt.Errorf("there is no pod template at %s", dotted(j.kind.podSets[0].template))
	}
	j.addedByStart = j.readStart()
	return nil
}

// readStatus evaluates the rules that apply to the job's current state.
func (j *job) readStatus() (err error) {
	if j.finished, err = j.eval("finished", j.kind.finished); err != nil {
		return err
	}
	if j.finished {
		j.failed, err = j.eval("failed", j.kind.failed)
	} else if j.active, err = j.eval("active", j.kind.active); err == nil && !j.suspended {
		j.ready, err = j.eval("ready", j.kind.ready)
	}
	return err
}

func (j *job) eval(name string, rule *expression.Expression) (bool, error) {
	if rule == nil {
		return false, nil
	}
	result, err := rule.Bool(map[string]any{"object": j.Object})
	if err != nil {
		return false, fmt.Errorf("the rule %q: %w", name, err)
	}
	return result, nil
}

// field returns nil if the path is not configured or the job has no value there.
func (j *job) field(path []string) any {
	if path == nil {
		return nil
	}
	value, _, _ := unstructured.NestedFieldNoCopy(j.Object, path...)
	return value
}

func (j *job) count(path []string, absent int32) (int32, error) {
	value := j.field(path)
	if value == nil {
		return absent, nil
	}
	n, ok := value.(int64)
	if !ok || n < 0 || n > math.MaxInt32 {
		return 0, fmt.Errorf("%s is not a count of pods", dotted(path))
	}
	return int32(n), nil
}

// queue returns the name of the job's LocalQueue, or the empty string.
func (j *job) queue() string { return j.GetLabels()[queueLabel] }

// unwatched reports whether the job can change without triggering a reconcile.
func (j *job) unwatched() bool { return j.queue() == "" || j.unselected }

func (j *job) ref() engine.Ref {
	return engine.Ref{Kind: j.kind.gvk, Namespace: j.GetNamespace(), Name: j.GetName()}
}

func dotted(path []string) string { return strings.Join(path, ".") }

// convert copies a value through JSON, so that an error names the field and quantities are checked.
func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return quantity.Unmarshal(data, to)
}
