package kueue

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// edit is a merge patch for a job, built a field at a time. It holds the job's resource version, so it
// applies only to the state that it was worked out from.
type edit struct {
	job     *job
	patch   map[string]any
	changed bool
	err     error
}

func (j *job) edit() *edit {
	return &edit{job: j, patch: map[string]any{"metadata": map[string]any{"resourceVersion": j.GetResourceVersion()}}}
}

// set takes a value that encodes as JSON, or nil to remove the field.
func (e *edit) set(path []string, value any) {
	var plain any
	e.err = errors.Join(e.err, convert(value, &plain))
	e.err = errors.Join(e.err, unstructured.SetNestedField(e.patch, plain, path...))
	e.changed = true
}

// annotate stores value as JSON.
func (e *edit) annotate(key string, value any) {
	text, err := json.Marshal(value)
	e.err = errors.Join(e.err, err)
	e.set([]string{"metadata", "annotations", key}, string(text))
}

// place gives a pod set's template a new placement. What becomes empty is removed, not left as {}.
func (e *edit) place(ps podSet, to placement) {
	at := func(path ...string) []string { return slices.Concat(ps.template, path) }
	from := placementOf(ps.pod)
	e.setMap(at("spec", "nodeSelector"), from.NodeSelector, to.NodeSelector)
	if !sameTolerations(from.Tolerations, to.Tolerations) {
		e.set(at("spec", "tolerations"), append([]corev1.Toleration(nil), to.Tolerations...))
	}
	if len(from.Labels)+len(from.Annotations) > 0 && len(to.Labels)+len(to.Annotations) == 0 && e.onlyLabelled(at("metadata")) {
		e.set(at("metadata"), nil)
		return
	}
	e.setMap(at("metadata", "labels"), from.Labels, to.Labels)
	e.setMap(at("metadata", "annotations"), from.Annotations, to.Annotations)
}

// onlyLabelled reports whether a template's metadata has nothing but labels and annotations.
func (e *edit) onlyLabelled(path []string) bool {
	metadata, _ := e.job.field(path).(map[string]any)
	for key := range metadata {
		if key != "labels" && key != "annotations" {
			return false
		}
	}
	return true
}

func (e *edit) setMap(path []string, from, to map[string]string) {
	switch {
	case maps.Equal(from, to):
	case len(to) == 0:
		e.set(path, nil)
	default:
		patch := map[string]*string{}
		for key := range from {
			patch[key] = nil
		}
		for key, value := range to {
			patch[key] = &value
		}
		e.set(path, patch)
	}
}
