package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// blockingReasons are those of the Warning Events after which a Job or a Pod cannot be created or started.
//
// The other warnings of Kubernetes 1.37 and JobSet 0.13 are left out. A Pod starts in spite of DNSConfigForming,
// MissingClusterDNS, FailedToRetrieveImagePullSecret, ProbeWarning, HostIPsIPFamilyMismatch, LifecycleHTTPFallback,
// VolumePermissionChangeInProgress and the warnings about resizing. FailedKillPod, FailedPreStopHook and
// ExceededGracePeriod are about a Pod that stops anyway. And a Pod's status says whether FailedScheduling, BackOff,
// InspectFailed, ErrImageNeverPull, FailedPostStartHook and NodeNotReady still apply.
var blockingReasons = []string{
	api.CreationFailedReason, "JobCreationFailed", "HeadlessServiceCreationFailed", "PVCCreationFailed", "SchedulingObjectsReconcileFailed", "FailedCreate",
	"FailedAttachVolume", "FailedMount", "FailedMapVolume", "FailedMountOnFilesystemMismatch", "FailedPrepareDynamicResources",
	"NetworkNotReady", "FailedCreatePodContainer", "FailedCreatePodSandBox", "FailedPodSandBoxStatus", "FailedSync", "Failed",
}

// probeFailures is how often a readiness probe must have failed. One that fails once or twice only came too early.
const probeFailures = 3

// severityOf says how much an Event stands in the way. A startup probe is expected to fail for a while.
func severityOf(e *corev1.Event) Severity {
	switch {
	case e.Type != corev1.EventTypeWarning:
	case slices.Contains(blockingReasons, e.Reason):
		return blocked
	case e.Reason == "Unhealthy" && strings.HasPrefix(e.Message, "Readiness") && max(e.Count, series(e).Count) >= probeFailures:
		return unready
	}
	return none
}

func series(e *corev1.Event) *corev1.EventSeries { return cmp.Or(e.Series, &corev1.EventSeries{}) }

// lastSeen is in whole seconds, as most Events' times are.
func lastSeen(e *corev1.Event) int64 {
	return max(e.LastTimestamp.Unix(), e.EventTime.Unix(), series(e).LastObservedTime.Unix())
}

// latestEvent returns the most recent of an object's Events that match, or a zero Event. Within a second, a warning
// counts as the later one.
func (in *inspection) latestEvent(ctx context.Context, uid types.UID, match func(*corev1.Event) bool) (latest corev1.Event, err error) {
	err = each(ctx, in, engine.Query{Kind: api.EventKind, FieldSelector: "involvedObject.uid=" + string(uid)}, func(e *corev1.Event) {
		if match(e) && (lastSeen(e) > lastSeen(&latest) || lastSeen(e) == lastSeen(&latest) && e.Type == corev1.EventTypeWarning) {
			latest = *e
		}
	})
	return latest, err
}

// obstacle returns what an object's Events say is in its way, if anything. A warning that was followed by a normal
// Event, such as FailedMount by Pulling, no longer applies.
func (in *inspection) obstacle(ctx context.Context, uid types.UID) (Cause, error) {
	e, err := in.latestEvent(ctx, uid, func(e *corev1.Event) bool { return e.Type == corev1.EventTypeNormal || severityOf(e) != none })
	return Cause{Severity: severityOf(&e), Reason: e.Reason, Message: e.Message}, err
}

// podSuffix is what the Job controller adds to a Job's name to name a Pod.
var podSuffix = regexp.MustCompile(`(-\d+)?-[a-z0-9]{5}$`)

// deletedPods returns what Events still say about the Jobs' Pods that are gone. A Pod that exits as soon as it is told
// to is deleted within seconds, with its conditions.
func (in *inspection) deletedPods(ctx context.Context, jobs []*batchJob) ([]Cause, error) {
	type trace struct {
		node  string
		event corev1.Event
	}
	traces := map[string]trace{}
	const selector = "involvedObject.kind=Pod,reason!=Scheduled,reason!=FailedScheduling,reason!=Pulling,reason!=Pulled,reason!=Created,reason!=Started"
	err := each(ctx, in, engine.Query{Kind: api.EventKind, FieldSelector: selector}, func(e *corev1.Event) {
		name := e.InvolvedObject.Name
		// The kubelet stops the containers of any Pod that is deleted. An eviction through the API leaves no other Event.
		stopped := e.Reason == "Killing" && strings.HasPrefix(e.Message, "Stopping container")
		removed := slices.Contains([]string{"Preempted", "Preempting", "Evicted"}, e.Reason) ||
			strings.HasSuffix(e.Reason, "TaintManagerEviction") && strings.HasPrefix(e.Message, "Marking")
		if !stopped && !removed || !slices.ContainsFunc(jobs, func(j *batchJob) bool { return j.hadPod(name, lastSeen(e)) }) {
			return
		}
		t := traces[name]
		if t.node = cmp.Or(e.Source.Host, t.node); removed || t.event.Reason == "" {
			t.event = *e
		}
		traces[name] = t
	})
	var causes []Cause
	for name, t := range traces {
		cause := Cause{Severity: disrupted, Reason: t.event.Reason, Object: "Pod " + name, Message: t.event.Message, at: time.Unix(lastSeen(&t.event), 0), over: true}
		if cause.Reason == "Killing" {
			cause.Reason, cause.Message = "PodDeleted", "someone deleted or evicted it, as a drain does"
		}
		if t.node != "" {
			cause.Message = fmt.Sprintf("it was stopped on node %s: %s", t.node, cause.Message)
		}
		causes = append(causes, cause)
	}
	slices.SortFunc(causes, func(a, b Cause) int { return cmp.Compare(a.Object, b.Object) })
	return causes, err
}

// hadPod reports whether an Event at this time is about a Pod that the Job has lost since it was last resumed.
func (j *batchJob) hadPod(name string, at int64) bool {
	suffix, ours := strings.CutPrefix(name, j.Name)
	return ours && suffix != "" && podSuffix.FindString(suffix) == suffix && at > j.Status.StartTime.Unix() &&
		!slices.ContainsFunc(j.pods, func(p podSummary) bool { return p.name == name })
}
