package kueue

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// A job carries two annotations. The first may change only when suspend flips, and a restore comes
// after the flip, so it outlives its use. The second therefore also says whether a restore is due.
const (
	// originalsKey holds each pod set's own node selector, as of the last start.
	originalsKey = "kueue.x-k8s.io/original-node-selectors"
	// addedKey holds a podSetUpdate for each pod set while the job is placed, and nothingAdded afterwards.
	addedKey     = "watchwright.dev/kueue-added"
	nothingAdded = "[]"
)

type original struct {
	Name         string            `json:"name"`
	NodeSelector map[string]string `json:"nodeSelector"`
}

func (o original) entry() podSetUpdate {
	return podSetUpdate{Name: o.Name, placement: placement{NodeSelector: o.NodeSelector}}
}

func (u podSetUpdate) entry() podSetUpdate { return u }

// record is one of the annotations, by pod set.
type record map[string]placement

func (j *job) originals() (record, error) { return readRecord[original](j, originalsKey) }
func (j *job) added() (record, error)     { return readRecord[podSetUpdate](j, addedKey) }

func readRecord[T interface{ entry() podSetUpdate }](j *job, key string) (record, error) {
	text, ok := j.GetAnnotations()[key]
	if !ok {
		return nil, fmt.Errorf("annotation %s is missing", key)
	}
	r, err := parseRecord[T](text)
	if err != nil {
		return nil, fmt.Errorf("annotation %s does not parse: %w", key, err)
	}
	return r, nil
}

func parseRecord[T interface{ entry() podSetUpdate }](text string) (record, error) {
	var entries []T
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&entries); err != nil {
		return nil, err
	}
	if entries == nil || !json.Valid([]byte(text)) {
		return nil, errors.New("it is not one JSON list")
	}
	r := record{}
	for i, e := range entries {
		u := e.entry()
		if _, twice := r[u.Name]; twice || u.Name == "" {
			return nil, fmt.Errorf("entry %d needs a name of its own", i)
		}
		// A selector that the server would refuse could never be restored.
		for key, value := range u.NodeSelector {
			if validation.IsQualifiedName(key) != nil || validation.IsValidLabelValue(value) != nil {
				return nil, fmt.Errorf("entry %d has a node selector that is not a label", i)
			}
		}
		if c := u.ReducedCount; c != nil && (c.To < 0 || c.From <= c.To) {
			return nil, fmt.Errorf("entry %d has a reducedCount that is not a reduction", i)
		}
		r[u.Name] = u.placement
	}
	return r, nil
}

// placed reports whether the job's templates may hold something that an admission added.
func (j *job) placed() bool {
	annotations := j.GetAnnotations()
	if added, ok := annotations[addedKey]; ok {
		return added != nothingAdded
	}
	_, ok := annotations[originalsKey]
	return ok
}

// writeRecord stores how to get from the placements in added back to those in own.
func (e *edit) writeRecord(own, added record) {
	var originals []original
	for _, ps := range e.job.podSets {
		selector := map[string]string{}
		maps.Copy(selector, own[ps.name].NodeSelector)
		originals = append(originals, original{Name: ps.name, NodeSelector: selector})
	}
	e.annotate(originalsKey, originals)
	e.writeAdded(added)
}

// writeAdded stores the half of the record that may change without suspend flipping.
func (e *edit) writeAdded(added record) {
	var updates []podSetUpdate
	for _, ps := range e.job.podSets {
		updates = append(updates, podSetUpdate{Name: ps.name, placement: added[ps.name]})
	}
	e.annotate(addedKey, updates)
}

// restoration is what a job's templates were before it was placed.
type restoration struct {
	own, added record
	// damage says what is wrong with the annotations, even if the rest made up for it.
	damage error
	// certain is false if own may still hold something that an admission added.
	certain bool
}

// restoration draws on whatever is intact: either annotation, and w, which may be nil.
func (j *job) restoration(w *workload) restoration {
	originals, originalsErr := j.originals()
	added, addedErr := j.added()
	if addedErr != nil {
		added = w.addedTo(j)
	}
	r := restoration{own: record{}, added: added, certain: true}
	for _, ps := range j.podSets {
		own := placementOf(ps.pod)
		extra, wasPlaced := added[ps.name]
		if added != nil && !wasPlaced {
			r.own[ps.name] = own // The pod set came after the start.
			continue
		}
		recorded, ok := originals[ps.name]
		if ok {
			own.NodeSelector = recorded.NodeSelector
		} else if originalsErr == nil {
			originalsErr = fmt.Errorf("annotation %s has no entry for pod set %q", originalsKey, ps.name)
		}
		if added == nil && (!ok || len(own.Tolerations) > 0) {
			r.certain = false
		}
		r.own[ps.name] = own.minus(extra)
	}
	r.damage = errors.Join(originalsErr, addedErr)
	return r
}

// addedTo works out what was added to a job from the templates that were admitted, or returns nil if
// the job cannot have been started from them.
func (w *workload) addedTo(j *job) record {
	if w == nil || w.Status.Admission == nil {
		return nil
	}
	added := record{}
	for _, ps := range j.podSets {
		i := slices.IndexFunc(w.Spec.PodSets, func(p workloadPodSet) bool { return p.Name == ps.name })
		if i < 0 {
			continue
		}
		now, before := placementOf(ps.pod), placementOf(w.Spec.PodSets[i].Template)
		if len(before.minus(now).NodeSelector) > 0 {
			return nil
		}
		extra := now.minus(before)
		// A user may label a waiting job without its Workload following, so a difference alone proves nothing.
		var asked placement
		for _, update := range w.updatesFor(ps.name) {
			asked, _ = asked.plus(update.placement)
		}
		maps.DeleteFunc(extra.Labels, notFromKueue(asked.Labels))
		maps.DeleteFunc(extra.Annotations, notFromKueue(asked.Annotations))
		if asked := w.Spec.PodSets[i]; ps.pods < asked.Count && ps.pods == w.admittedCount(asked) {
			extra.ReducedCount = &reduction{From: asked.Count, To: ps.pods}
		}
		added[ps.name] = extra
	}
	return added
}

func notFromKueue(asked map[string]string) func(key, value string) bool {
	return func(key, _ string) bool {
		_, ok := asked[key]
		return !ok && !strings.HasPrefix(key, kueueVersion.Group+"/")
	}
}
