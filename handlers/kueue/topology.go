package kueue

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// With topology-aware scheduling, Kueue assigns each pod to a domain such as a rack. The pods start with a
// scheduling gate. Kueue finds them by a label and an annotation, adds the domain's node selector and removes the gate.
const (
	topologyGate       = "kueue.x-k8s.io/topology"
	workloadAnnotation = "kueue.x-k8s.io/workload"

	requiredTopologyKey      = "kueue.x-k8s.io/podset-required-topology"
	preferredTopologyKey     = "kueue.x-k8s.io/podset-preferred-topology"
	unconstrainedTopologyKey = "kueue.x-k8s.io/podset-unconstrained-topology"
	sliceTopologyKey         = "kueue.x-k8s.io/podset-slice-required-topology"
	sliceSizeKey             = "kueue.x-k8s.io/podset-slice-size"
	podSetGroupKey           = "kueue.x-k8s.io/podset-group-name"
)

// podIndexLabels name the label that holds a pod's rank. Kueue puts pods with adjacent ranks in the same domain.
var podIndexLabels = map[schema.GroupVersionKind]string{
	batchJobKind: "batch.kubernetes.io/job-completion-index",
	mpiJobKind:   "training.kubeflow.org/replica-index",
}

type topologyRequest struct {
	Required      *string `json:"required,omitempty"`
	Preferred     *string `json:"preferred,omitempty"`
	Unconstrained *bool   `json:"unconstrained,omitempty"`
	SliceTopology string  `json:"podSetSliceRequiredTopology,omitempty"`
	SliceSize     *int32  `json:"podSetSliceSize,omitempty"`
	GroupName     string  `json:"podSetGroupName,omitempty"`
	PodIndexLabel string  `json:"podIndexLabel,omitempty"`
}

// topologyRequest reads the annotations of a pod template. It returns nil if there is nothing to tell Kueue.
func (j *job) topologyRequest(ps podSet) (*topologyRequest, error) {
	annotations := ps.pod.Annotations
	r := topologyRequest{PodIndexLabel: podIndexLabels[j.kind.gvk]}
	if level, ok := annotations[requiredTopologyKey]; ok {
		r.Required, r.GroupName = &level, annotations[podSetGroupKey]
	} else if level, ok := annotations[preferredTopologyKey]; ok {
		r.Preferred, r.GroupName = &level, annotations[podSetGroupKey]
	} else if text, ok := annotations[unconstrainedTopologyKey]; ok {
		value, err := strconv.ParseBool(text)
		if err != nil {
			return nil, fmt.Errorf("annotation %s must be true or false, not %.40q", unconstrainedTopologyKey, text)
		}
		r.Unconstrained = &value
	}
	size, err := positiveInt("annotation", annotations, sliceSizeKey)
	if level := annotations[sliceTopologyKey]; level != "" && size != nil {
		r.SliceTopology, r.SliceSize = level, size
	}
	if err != nil || r == (topologyRequest{}) {
		return nil, err
	}
	return &r, nil
}

// topologyAddition returns the label and annotations by which Kueue finds a pod set's gated pods.
func (w *workload) topologyAddition(ps podSet) addition {
	o := addition{from: "the topology assignment", gated: true, placement: placement{
		Labels:      map[string]string{podSetLabel: ps.name},
		Annotations: map[string]string{workloadAnnotation: w.Name},
	}}
	// Kueue watches only the pods that have one of these annotations.
	if !slices.ContainsFunc([]string{requiredTopologyKey, preferredTopologyKey, unconstrainedTopologyKey},
		func(key string) bool { return ps.pod.Annotations[key] != "" }) {
		o.Annotations[unconstrainedTopologyKey] = "true"
	}
	return o
}

func isTopologyGate(gate corev1.PodSchedulingGate) bool { return gate.Name == topologyGate }

func (ps podSet) gated() bool {
	return slices.ContainsFunc(ps.pod.Spec.SchedulingGates, isTopologyGate)
}

// gatedForever reports whether the pods have the gate but not the annotation that Kueue needs to remove it.
func (ps podSet) gatedForever() bool {
	return ps.gated() && ps.pod.Annotations[workloadAnnotation] == ""
}

// setGate adds or removes the topology gate. The gate only ever comes from an admission, so it is not recorded.
func (p *jobPatch) setGate(ps podSet, gated bool) {
	if gated == ps.gated() {
		return
	}
	gates := slices.DeleteFunc(slices.Clone(ps.pod.Spec.SchedulingGates), isTopologyGate)
	if gated {
		gates = append(gates, corev1.PodSchedulingGate{Name: topologyGate})
	} else if len(gates) == 0 {
		gates = nil
	}
	p.set(slices.Concat(ps.template, []string{"spec", "schedulingGates"}), gates)
}
