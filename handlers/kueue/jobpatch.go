package kueue

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
)

// jobPatch is a merge patch for a job, built one field at a time. It holds the job's resourceVersion, so it fails with
// a conflict if the job has changed since it was read.
type jobPatch struct {
	job     *job
	body    map[string]any
	opts    engine.WriteOptions
	changed bool
	err     error
}

func (j *job) newPatch() *jobPatch {
	return &jobPatch{job: j, body: map[string]any{"metadata": map[string]any{"resourceVersion": j.GetResourceVersion()}}}
}

// set takes a value that encodes as JSON, or nil to remove the field.
func (p *jobPatch) set(path []string, value any) {
	var plain any
	p.err = errors.Join(p.err, convert(value, &plain))
	p.err = errors.Join(p.err, unstructured.SetNestedField(p.body, plain, path...))
	p.changed = true
}

// annotate stores value as JSON.
func (p *jobPatch) annotate(key string, value any) { p.annotateAt(nil, key, value) }

// annotateAt annotates the pod template at a path.
func (p *jobPatch) annotateAt(path []string, key string, value any) {
	text, err := json.Marshal(value)
	p.err = errors.Join(p.err, err)
	p.set(slices.Concat(path, []string{"metadata", "annotations", key}), string(text))
}

// setPlacement changes a pod set's template. A field that becomes empty is removed, not left as {}.
func (p *jobPatch) setPlacement(ps podSet, to placement) {
	at := func(path ...string) []string { return slices.Concat(ps.template, path) }
	from := placementOf(ps.pod)
	p.setMap(at("spec", "nodeSelector"), from.NodeSelector, to.NodeSelector)
	if !equality.Semantic.DeepEqual(from.Tolerations, to.Tolerations) {
		p.set(at("spec", "tolerations"), append([]corev1.Toleration(nil), to.Tolerations...))
	}
	if len(from.Labels)+len(from.Annotations) > 0 && len(to.Labels)+len(to.Annotations) == 0 && p.onlyLabelsAndAnnotations(at("metadata")) {
		p.set(at("metadata"), nil)
		return
	}
	p.setMap(at("metadata", "labels"), from.Labels, to.Labels)
	p.setMap(at("metadata", "annotations"), from.Annotations, to.Annotations)
}

// onlyLabelsAndAnnotations reports whether a template's metadata has no other field.
func (p *jobPatch) onlyLabelsAndAnnotations(path []string) bool {
	metadata, _ := p.job.field(path).(map[string]any)
	return sets.New("labels", "annotations").IsSuperset(sets.KeySet(metadata))
}

func (p *jobPatch) setMap(path []string, from, to map[string]string) {
	switch {
	case maps.Equal(from, to):
	case len(to) == 0:
		p.set(path, nil)
	default:
		patch := map[string]*string{}
		for key := range from {
			patch[key] = nil
		}
		for key, value := range to {
			patch[key] = &value
		}
		p.set(path, patch)
	}
}
