package kueue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
)

// placement is the part of a pod template that an admission adds to. Its methods return new values.
type placement struct {
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
	Labels       map[string]string   `json:"labels,omitempty"`
	Annotations  map[string]string   `json:"annotations,omitempty"`
	// ReducedCount is set only in the record of what a partial admission changed.
	ReducedCount *reduction `json:"reducedCount,omitempty"`
}

// podSetUpdate is what is added to one pod set. Admission checks and the job's annotations share this format.
type podSetUpdate struct {
	Name string `json:"name"`
	placement
}

func placementOf(t corev1.PodTemplateSpec) placement {
	return placement{NodeSelector: t.Spec.NodeSelector, Tolerations: t.Spec.Tolerations, Labels: t.Labels, Annotations: t.Annotations}
}

func (p placement) equal(q placement) bool { return equality.Semantic.DeepEqual(p, q) }

// plus returns the union of p and q. It is an error if they give one key different values.
func (p placement) plus(q placement) (placement, error) {
	var conflicts []error
	merge := func(what string, have, more map[string]string) map[string]string {
		for _, key := range slices.Sorted(maps.Keys(more)) {
			if value, ok := have[key]; ok && value != more[key] {
				conflicts = append(conflicts, fmt.Errorf("%s %s=%s contradicts %s=%s", what, key, more[key], key, value))
			}
		}
		return labels.Merge(have, more)
	}
	sum := placement{
		NodeSelector: merge("node selector", p.NodeSelector, q.NodeSelector),
		Labels:       merge("label", p.Labels, q.Labels),
		Annotations:  merge("annotation", p.Annotations, q.Annotations),
		Tolerations:  slices.Clone(p.Tolerations),
	}
	for _, t := range q.Tolerations {
		if !hasToleration(sum.Tolerations, t) {
			sum.Tolerations = append(sum.Tolerations, t)
		}
	}
	return sum, errors.Join(conflicts...)
}

// minus drops the entries that q has too, with the same value.
func (p placement) minus(q placement) placement {
	without := func(have, drop map[string]string) map[string]string {
		rest := maps.Clone(have)
		maps.DeleteFunc(rest, func(key, value string) bool {
			dropped, ok := drop[key]
			return ok && dropped == value
		})
		return rest
	}
	return placement{
		NodeSelector: without(p.NodeSelector, q.NodeSelector),
		Labels:       without(p.Labels, q.Labels),
		Annotations:  without(p.Annotations, q.Annotations),
		Tolerations: slices.DeleteFunc(slices.Clone(p.Tolerations), func(t corev1.Toleration) bool {
			return hasToleration(q.Tolerations, t)
		}),
	}
}

// hasToleration treats a missing operator as Equal, because a CRD's schema may default it on one side only.
func hasToleration(list []corev1.Toleration, t corev1.Toleration) bool {
	normal := func(t corev1.Toleration) corev1.Toleration {
		t.Operator = cmp.Or(t.Operator, corev1.TolerationOpEqual)
		return t
	}
	return slices.ContainsFunc(list, func(u corev1.Toleration) bool { return equality.Semantic.DeepEqual(normal(t), normal(u)) })
}
