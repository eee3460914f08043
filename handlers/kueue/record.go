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

// A started job has two annotations, together called its record. The first may change only together with the suspend
// field, so it stays after the restore, which is a later write. The second says whether a restore is still due.
const (
	// originalsKey holds each pod set's own node selector, as of the last start.
	originalsKey = "kueue.x-k8s.io/original-node-selectors"
	// addedKey holds a podSetUpdate for each pod set from the start until the restore, and nothingAdded afterwards.
	addedKey     = "watchwright.dev/kueue-added"
	nothingAdded = "[]"
)

// startKey is an annotation of each pod template, from the start until the restore. It repeats the pod set's entry of
// addedKey, so that whoever removes the job's annotations cannot part the selectors from their record. The entry is
// named by the job's UID, because copies of a job, and the jobs that its operator makes, inherit its templates.
const startKey = "watchwright.dev/kueue-start"

type original struct {
	Name         string            `json:"name"`
	NodeSelector map[string]string `json:"nodeSelector"`
}

// record is the content of either annotation, by pod set.
type record map[string]placement

func (r record) empty() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(r)), func(p placement) bool { return !p.equal(placement{}) })
}

func (j *job) readRecord(key string) (record, error) {
	text, ok := j.GetAnnotations()[key]
	if !ok {
		return nil, fmt.Errorf("annotation %s is missing", key)
	}
	if key == addedKey && text == nothingAdded && j.addedByStart != nil {
		return nil, fmt.Errorf("annotation %s is %s, but a pod template still has %s", key, text, startKey)
	}
	r, err := parseRecord(text, key == originalsKey)
	if err != nil {
		return nil, fmt.Errorf("annotation %s does not parse: %w", key, err)
	}
	return r, nil
}

func parseRecord(text string, selectorsOnly bool) (record, error) {
	var entries []podSetUpdate
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&entries); err != nil {
		return nil, err
	}
	if entries == nil || !json.Valid([]byte(text)) {
		return nil, errors.New("it is not one JSON list")
	}
	r := record{}
	for i, u := range entries {
		if _, twice := r[u.Name]; twice || u.Name == "" {
			return nil, fmt.Errorf("entry %d needs a name that no other entry has", i)
		}
		if selectorsOnly && !u.equal(placement{NodeSelector: u.NodeSelector}) {
			return nil, fmt.Errorf("entry %d may have only a name and a nodeSelector", i)
		}
		// The API server would refuse to restore a selector that is not a valid label.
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

// needsRestore reports whether the job's templates may hold something that an admission added.
func (j *job) needsRestore() bool { return j.addedByStart != nil || recordsStart(j.GetAnnotations()) }

func recordsStart(annotations map[string]string) bool {
	if added, ok := annotations[addedKey]; ok {
		return added != nothingAdded
	}
	_, ok := annotations[originalsKey]
	return ok
}

// readStart returns what the templates say was added to them, or nil if they say nothing of this job.
func (j *job) readStart() record {
	added := record{}
	for _, ps := range j.podSets {
		entries, _ := parseRecord(ps.pod.Annotations[startKey], false) // A damaged copy counts as none.
		if extra, ok := entries[string(j.GetUID())]; ok {
			added[ps.name] = extra
		}
	}
	if len(added) == 0 {
		return nil
	}
	return added
}

// writeStart must follow setPlacement, which may replace the template's annotations.
func (p *jobPatch) writeStart(ps podSet, extra placement) {
	p.annotateAt(ps.template, startKey, []podSetUpdate{{Name: string(p.job.GetUID()), placement: extra}})
}

// writeRecord sets both annotations: the job's own node selectors, and what was added.
func (p *jobPatch) writeRecord(own, added record) {
	var originals []original
	for _, ps := range p.job.podSets {
		selector := map[string]string{}
		maps.Copy(selector, own[ps.name].NodeSelector)
		originals = append(originals, original{Name: ps.name, NodeSelector: selector})
	}
	p.annotate(originalsKey, originals)
	p.writeAdded(added)
}

// writeAdded sets only addedKey, which the webhook allows without a change of the suspend field.
func (p *jobPatch) writeAdded(added record) {
	var updates []podSetUpdate
	for _, ps := range p.job.podSets {
		updates = append(updates, podSetUpdate{Name: ps.name, placement: added[ps.name]})
	}
	p.annotate(addedKey, updates)
}

// restoration holds what a job's templates were before the admission, and what the admission added.
type restoration struct {
	own, added record
	// damage says what is wrong with the annotations, even if another source made up for it.
	damage error
	// complete is false if own may still hold something that an admission added.
	complete bool
}

// restoration uses whichever sources are intact: either annotation, the Workload, which may be nil, and startKey.
func (j *job) restoration(w *workload) restoration {
	originals, originalsErr := j.readRecord(originalsKey)
	added, addedErr := j.readRecord(addedKey)
	if j.recordOutdated(w) {
		originals, addedErr = nil, errRecordOutdated
	}
	if addedErr != nil {
		added = w.addedTo(j)
	}
	if added == nil {
		added = j.addedByStart
	}
	r := restoration{own: record{}, added: added, complete: true}
	for _, ps := range j.podSets {
		own := placementOf(ps.pod).minus(placement{Annotations: map[string]string{startKey: ps.pod.Annotations[startKey]}})
		extra, wasPlaced := added[ps.name]
		if added != nil && !wasPlaced {
			r.own[ps.name] = own // The pod set was added after the start.
			continue
		}
		recorded, ok := originals[ps.name]
		if ok {
			own.NodeSelector = recorded.NodeSelector
		} else if originalsErr == nil && originals != nil {
			originalsErr = fmt.Errorf("annotation %s has no entry for pod set %q", originalsKey, ps.name)
		}
		if added == nil && (!ok || len(own.Tolerations) > 0) {
			r.complete = false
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
		// A user may label a waiting job without the Workload being replaced, so only Kueue's own keys count as added.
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
