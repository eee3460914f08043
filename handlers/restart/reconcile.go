package restart

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

const (
	// stampKey is the annotation of the Pod template whose change starts a rollout.
	stampKey = "watchwright.dev/restarted-at"
	// maxDelays is how many delays a stream of changes can put a restart off by.
	maxDelays = 12
	// maxListed bounds the causes and the templates in a change.
	maxListed = 10
)

// pass is one reconcile of one workload.
type pass struct {
	*workload
	cluster cluster
	now     time.Time
	delay   time.Duration
	rules   rules
	uses    uses

	// handler is the stored name of the instance that the record belongs to.
	handler   string
	recordRef engine.Ref
	secret    *corev1.Secret
	record    *record
	// stale is the digest of a template that has had the time to start Pods, or is empty.
	stale string
	// note says what a restart waits for.
	note string
}

func (h *handler) newPass(c cluster, w *workload, now time.Time, delay time.Duration) *pass {
	p := &pass{workload: w, cluster: c, now: now.UTC(), delay: delay, rules: rulesOf(w, h.autoReloadAll)}
	p.handler, p.recordRef = h.StoredName(), recordRef(h.StoredName(), w.ref)
	if p.rules.followsAny() {
		p.uses = usesOf(&w.Spec.Template.Spec, p.rules.labelled)
		for kind, k := range p.rules.byKind {
			for _, name := range k.names {
				p.useWhole(kind, name)
			}
		}
	}
	return p
}

// reconcile returns how long to wait before the next one, or zero to wait for an event.
func (p *pass) reconcile(ctx context.Context) (time.Duration, error) {
	if err := p.load(ctx); err != nil {
		return 0, err
	}
	if !p.rules.followsAny() && len(p.rules.problems) == 0 {
		if p.record = nil; p.secret == nil {
			return 0, nil
		}
		return 0, p.cluster.remove(ctx, p.recordRef, p.secret.UID)
	}
	if err := p.observe(ctx); err != nil {
		return 0, err
	}
	// A change is saved before it is acted on, so that it is not lost with the process or with the stamp.
	fresh := p.updateWarnings()
	if err := p.save(ctx); err != nil {
		return 0, err
	}
	for _, warning := range fresh {
		reason, message, _ := strings.Cut(warning, ": ")
		p.event(ctx, true, reason, message)
	}
	wait, err := p.deliver(ctx)
	if err != nil {
		return 0, err
	}
	paused, err := p.endReloaderPause(ctx)
	if err == nil {
		err = p.dropInherited(ctx)
	}
	if err != nil {
		return 0, err
	}
	if wait == 0 || paused > 0 && paused < wait {
		wait = paused
	}
	return wait, p.save(ctx)
}

// observe compares the workload and its sources with the record, and updates that in memory.
func (p *pass) observe(ctx context.Context) error {
	template := digest(p.Spec.Template)
	if p.record == nil {
		p.record = &record{Template: template, Inherited: p.rules.labelled && p.Annotations[inheritedKey] != ""}
	}
	r := p.record
	edited := r.Template != template
	// A template that was edited a moment ago belongs to the same deploy as the data, and may have no Pods yet.
	if p.now.Sub(r.Edited) >= p.delay {
		p.stale = r.Template
	}
	if edited {
		r.Template, r.Edited = template, p.now
	}
	if err := p.readSources(ctx, edited); err != nil {
		return err
	}
	return p.compareInherited(ctx)
}

// noteChange adds a cause to the record's change. certain is false if only the Pods' age can tell whether they lack the data.
func (p *pass) noteChange(cause sourceID, at time.Time, certain bool) {
	c := p.record.Change
	if c == nil {
		c = &change{}
		p.record.Change = c
	} else if !certain && !at.After(c.At) {
		return
	}
	if c.First.IsZero() {
		c.First, c.Causes = p.now, nil
	}
	if len(c.Causes) < maxListed {
		c.Causes = union(c.Causes, []string{string(cause)})
	}
	if certain && p.stale != "" && !slices.Contains(c.Stale, p.stale) {
		c.Stale = append(c.Stale[max(0, len(c.Stale)-maxListed+1):], p.stale)
	}
	if at.After(c.At) {
		c.At = at
	}
	c.Due = c.First.Add(max(p.rules.pause, min(p.now.Sub(c.First)+p.delay, maxDelays*p.delay)))
	// The stamp must be new, even if the clock has not moved on.
	stamp := p.now.Truncate(time.Second)
	for _, text := range []string{c.Stamp, p.Spec.Template.Annotations[stampKey]} {
		if used, err := time.Parse(time.RFC3339, text); err == nil && !stamp.After(used) {
			stamp = used.Add(time.Second)
		}
	}
	c.Stamp, c.Checked, c.Restarts = stamp.Format(time.RFC3339), "", 0
}

// deliver restarts the workload unless its Pods get the changed data anyway. The change stays in the record until no older
// Pod is left, because until then an edit of the workload can undo the rollout.
func (p *pass) deliver(ctx context.Context) (wait time.Duration, err error) {
	c, template := p.record.Change, p.record.Template
	switch {
	case c == nil:
		return 0, nil
	case p.Spec.Template.Annotations[stampKey] == c.Stamp:
		if c.First = (time.Time{}); p.rolledOut() {
			p.record.Change = nil
		}
		return 0, nil
	case p.record.missing() != "":
		p.note = "a restart waits, because " + p.record.missing()
		return 0, nil
	case p.now.Before(c.Due):
		p.note = "a restart is considered at " + c.Due.Format(time.RFC3339)
		return c.Due.Sub(p.now), nil
	case slices.Contains(c.Stale, template):
		return p.restart(ctx)
	case !p.observed(), c.Checked == template && !p.rolledOut():
		return 0, nil
	}
	switch carried, err := p.rolloutCarries(ctx, c.At); {
	case err != nil:
		return 0, err
	case !carried:
		c.Stale = append(c.Stale, template) // This saves listing the Pods again when its turn has come.
		return p.restart(ctx)
	case p.rolledOut():
		p.record.Change = nil
	default:
		c.Checked, c.First = template, time.Time{}
	}
	return 0, nil
}

// rolloutCarries reports whether the Pods of the present template are all newer than a change. Only their number tells which
// those are during a rollout, so the answer is final only once that is over.
func (p *pass) rolloutCarries(ctx context.Context, change time.Time) (bool, error) {
	selector, err := metav1.LabelSelectorAsSelector(p.Spec.Selector)
	if err != nil {
		return false, err
	}
	pods, older := map[string]int{}, map[string]bool{}
	err = p.cluster.eachPod(ctx, engine.Query{Kind: podKind, Namespace: p.Namespace, LabelSelector: selector.String()}, func(pod *corev1.Pod) {
		if revision, ok := p.revisionOf(pod); ok {
			if pods[revision]++; predates(pod, change) {
				older[revision] = true
			}
		}
	})
	if p.rolledOut() || len(older) == 0 {
		return len(older) == 0, err
	}
	for revision, n := range pods {
		if !older[revision] && n >= p.updatedPods() {
			return true, err
		}
	}
	return p.updatedPods() == 0, err
}

func (p *pass) restart(ctx context.Context) (wait time.Duration, err error) {
	c := p.record.Change
	if wait = p.cluster.awaitTurn(p.workload, p.now); wait > 0 {
		p.note = "a restart waits for its turn under restartsPerMinute"
		return wait, nil
	}
	var patch workloadPatch
	patch.Spec.Template.Metadata.Annotations = map[string]*string{stampKey: &c.Stamp}
	if err := p.patch(ctx, patch); err != nil {
		return 0, err
	}
	p.cluster.endTurn(p.workload)
	message := fmt.Sprintf("Restarted for a change to %s", strings.Join(c.Causes, ", "))
	if c.Restarts > 0 {
		message += ", again, because an edit undid the rollout"
	}
	if p.Spec.Paused {
		message += ". The Pods stay until the Deployment is resumed"
	} else if p.Spec.UpdateStrategy.Type == "OnDelete" {
		message += ". The Pods stay until they are deleted, because the update strategy is OnDelete"
	}
	p.event(ctx, false, "Restarted", message)
	// If another controller keeps removing the stamp, the two must not race.
	c.First, c.Due = time.Time{}, p.now.Add(p.delay*(1<<min(c.Restarts, 8)-1))
	c.Restarts++
	p.record.Template, p.record.Edited = digest(p.Spec.Template), time.Time{}
	return 0, nil
}

// updateWarnings returns the warnings that are new, each as "Reason: message".
func (p *pass) updateWarnings() (fresh []string) {
	var all []string
	for _, problem := range p.rules.problems {
		all = append(all, "UnsupportedAnnotation: "+problem)
	}
	for _, s := range p.record.Sources {
		if s.Missing != "" && (s.Followed && s.Data != "" || p.record.Change != nil) {
			all = append(all, "RestartBlocked: New Pods could not start, so nothing is restarted: "+s.Missing)
		}
	}
	all = union(all)
	fresh = slices.DeleteFunc(slices.Clone(all), func(warning string) bool { return slices.Contains(p.record.Warnings, warning) })
	p.record.Warnings = all
	return fresh
}

func (p *pass) event(ctx context.Context, warning bool, reason, message string) {
	p.cluster.event(ctx, engine.Event{About: p.ref, UID: p.UID, Warning: warning, Reason: reason, Action: "Restart", Message: message})
}

// workloadPatch is a merge patch.
type workloadPatch struct {
	Metadata metadataPatch `json:"metadata,omitzero"`
	Spec     struct {
		Paused   *bool `json:"paused,omitempty"`
		Template struct {
			Metadata metadataPatch `json:"metadata,omitzero"`
		} `json:"template,omitzero"`
	} `json:"spec,omitzero"`
}

type metadataPatch struct {
	UID             types.UID          `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// patch fails with a conflict if the workload has changed since it was read: that edit may make the restart needless.
func (p *pass) patch(ctx context.Context, patch workloadPatch) error {
	patch.Metadata.UID, patch.Metadata.ResourceVersion = p.UID, p.ResourceVersion
	patched := &workload{}
	if err := p.cluster.patch(ctx, p.ref, patch, patched); err != nil {
		return err
	}
	patched.ref, p.workload = p.ref, patched
	return nil
}
