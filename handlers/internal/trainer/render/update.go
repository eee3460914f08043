package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// placement holds the only fields of a replicated job that can change, and only if the JobSet is or becomes suspended.
type placement struct {
	labels, annotations, nodeSelector map[string]string
	tolerations, gates                []jsontext.Value
}

func placementOf(j *api.ReplicatedJob) placement {
	pod := j.Pod()
	return placement{pod.Metadata.Labels, pod.Metadata.Annotations, pod.Spec.NodeSelector, pod.Spec.Tolerations, pod.Spec.SchedulingGates}
}

func (p placement) applyTo(j *api.ReplicatedJob) {
	pod := j.Pod()
	pod.Metadata.Labels, pod.Metadata.Annotations = p.labels, p.annotations
	pod.Spec.NodeSelector, pod.Spec.Tolerations, pod.Spec.SchedulingGates = p.nodeSelector, p.tolerations, p.gates
}

func (p placement) equal(o placement) bool {
	return maps.Equal(p.labels, o.labels) && maps.Equal(p.annotations, o.annotations) && maps.Equal(p.nodeSelector, o.nodeSelector) &&
		sameAs[[]corev1.Toleration](p.tolerations, o.tolerations) && sameAs[[]corev1.PodSchedulingGate](p.gates, o.gates)
}

// sameAs compares two values as the type T, so that equivalent JSON compares equal.
func sameAs[T any](a, b any) bool {
	var x, y T
	return api.Convert(a, &x) == nil && api.Convert(b, &y) == nil && equality.Semantic.DeepEqual(x, y)
}

// placementFor returns the placement that a job of an existing JobSet should have.
func (p *Plan) placementFor(live *api.ReplicatedJob) placement {
	rendered := p.JobSet.Spec.Job(live.Name)
	if rendered == nil {
		return placementOf(live)
	}
	// Whether a job is in the gang was decided when its JobSet was created.
	wanted := *rendered
	if in, key := p.groupKey(&wanted); in != nil {
		*in = maps.Clone(*in)
		delete(*in, key)
		if was, _ := p.groupKey(live); (*was)[key] != "" {
			put(in, key, (*was)[key])
		}
	}
	return placementOf(&wanted)
}

// HasPlacement reports whether an existing JobSet's pods have the labels, annotations, node selector,
// tolerations and gates that the patches now ask for, and no others.
func (p *Plan) HasPlacement(live *api.JobSet) bool {
	for i := range live.Spec.ReplicatedJobs {
		if j := &live.Spec.ReplicatedJobs[i]; !p.placementFor(j).equal(placementOf(j)) {
			return false
		}
	}
	return true
}

// HasMetadata reports whether an existing JobSet has the rendered labels and annotations. It may have more.
// The name label is left out: it is restored by a patch that touches nothing else.
func (p *Plan) HasMetadata(live *api.JobSet) bool {
	has := func(have, want map[string]string) bool {
		for key, value := range want {
			if got, set := have[key]; key != api.DifferencesAnnotation && key != api.NameLabel && (!set || got != value) {
				return false
			}
		}
		return true
	}
	return has(live.Labels, p.JobSet.Labels) && has(live.Annotations, p.JobSet.Annotations)
}

// SameDifferences reports whether an existing JobSet was rendered with the same differences as this plan.
func (p *Plan) SameDifferences(live *api.JobSet) bool {
	return slices.Equal(p.JobSet.Differences(), live.Differences())
}

// Reapply returns what to apply to a JobSet with the same differences: exactly the fields that Trainer would own.
// Fields outside the replicated jobs keep their live values, because JobSet puts defaults inside
// lists such as volumeClaimPolicies, which an apply replaces whole, and then refuses to lose them.
func (p *Plan) Reapply(live *api.JobSet) (*api.JobSet, error) {
	out := &api.JobSet{TypeMeta: p.JobSet.TypeMeta, ObjectMeta: *p.JobSet.DeepCopy(), Spec: p.JobSet.Spec}
	if len(out.Spec.Rest) == 0 || len(live.Spec.Rest) == 0 {
		return out, nil
	}
	var rendered, present map[string]jsontext.Value
	if err := errors.Join(api.Decode(out.Spec.Rest, &rendered), api.Decode(live.Spec.Rest, &present)); err != nil {
		return nil, err
	}
	for name := range rendered {
		if value, set := present[name]; set {
			rendered[name] = value
		}
	}
	out.Spec.Rest = raw(rendered)
	return out, nil
}

// KeepJobs returns what to apply to a JobSet that was rendered differently: its replicated jobs as they
// are, with this plan's placement. An apply has to repeat every field that it wants to keep, but must not
// claim JobSet's defaults, or Trainer's next apply would try to remove them.
func (p *Plan) KeepJobs(live *api.JobSet) (*api.JobSet, error) {
	out, err := p.Reapply(live)
	if err != nil {
		return nil, err
	}
	annotate(&out.ObjectMeta, live.Differences())
	out.Spec.ReplicatedJobs = slices.Clone(live.Spec.ReplicatedJobs)
	for i := range out.Spec.ReplicatedJobs {
		j := &out.Spec.ReplicatedJobs[i]
		p.placementFor(j).applyTo(j)
		if rendered := p.JobSet.Spec.Job(j.Name); rendered != nil {
			j.Template.Spec.CompletionMode = rendered.Template.Spec.CompletionMode
			j.Pod().Spec.RestartPolicy = rendered.Pod().Spec.RestartPolicy
		}
	}
	return out, nil
}

// KeepSpec returns an existing JobSet as it is, with this plan's metadata, placement and suspension. It is the
// last resort, for a JobSet that is older than its snapshot: JobSet accepts it whatever the runtime has become.
func (p *Plan) KeepSpec(live *api.JobSet) (*api.JobSet, error) {
	out := &api.JobSet{TypeMeta: p.JobSet.TypeMeta, ObjectMeta: *p.JobSet.DeepCopy()}
	annotate(&out.ObjectMeta, live.Differences())
	if err := api.Convert(live.Spec, &out.Spec); err != nil {
		return nil, err
	}
	out.Spec.Suspend = p.JobSet.Spec.Suspend
	for i := range out.Spec.ReplicatedJobs {
		j := &out.Spec.ReplicatedJobs[i]
		p.placementFor(j).applyTo(j)
	}
	return out, nil
}

// ImmutableChange returns the path of an immutable field of the JobSet that differs between two
// renderings, or "". A change back to what the JobSet already has does not count.
func ImmutableChange(before, after *Plan, live *api.JobSet) (string, error) {
	var trees [3]any
	for i, set := range []*api.JobSet{before.JobSet, after.JobSet, live} {
		jobs := slices.Clone(set.Spec.ReplicatedJobs)
		for k := range jobs {
			placement{}.applyTo(&jobs[k])
		}
		if err := api.Convert(jobs, &trees[i]); err != nil {
			return "", err
		}
	}
	return firstChange("spec.replicatedJobs", trees[0], trees[1], trees[2]), nil
}

// firstChange walks JSON values, since a template may have fields that no type here knows.
func firstChange(path string, before, after, live any) string {
	if reflect.DeepEqual(before, after) || reflect.DeepEqual(after, live) {
		return ""
	}
	switch after := after.(type) {
	case map[string]any:
		old, _ := before.(map[string]any)
		now, _ := live.(map[string]any)
		for _, key := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(after)))) {
			if change := firstChange(path+"."+key, old[key], after[key], now[key]); change != "" {
				return change
			}
		}
		if old != nil || now != nil {
			return ""
		}
	case []any:
		old, _ := before.([]any)
		now, _ := live.([]any)
		if len(old) != len(after) || len(now) != len(after) {
			return path
		}
		change := ""
		for i := range after {
			change = cmp.Or(change, firstChange(fmt.Sprintf("%s[%d]", path, i), old[i], after[i], now[i]))
		}
		return change
	}
	return path
}
