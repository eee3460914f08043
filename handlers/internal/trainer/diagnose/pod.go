package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// pod has the fields of a Pod that a diagnosis reads.
type pod struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		NodeName        string                     `json:"nodeName"`
		SchedulerName   string                     `json:"schedulerName"`
		SchedulingGates []corev1.PodSchedulingGate `json:"schedulingGates"`
	} `json:"spec"`
	Status corev1.PodStatus `json:"status"`
}

// podSummary is all that is kept of a Pod, so that a job with thousands of them takes little memory.
type podSummary struct {
	name, state string
	// cause is what keeps the Pod from being ready now, and failure what last stopped it or one of its containers.
	cause, failure Cause
	restarts       int
	// ended is set for a Pod that its Job counts as failed.
	ended bool
}

// worst returns the more severe of the cause and the failure.
func (p podSummary) worst() Cause { return worse(p.cause, p.failure) }

func (p *pod) summary() podSummary {
	deleted := p.DeletionTimestamp != nil
	s := podSummary{
		name: p.Name, state: string(p.Status.Phase), cause: p.startupCause(), failure: p.disruption(),
		ended: deleted || p.Status.Phase == corev1.PodFailed,
	}
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		s.restarts += int(c.RestartCount)
		s.cause = worse(s.cause, waitingCause(c))
		s.failure = worse(s.failure, p.containerFailure(c))
	}
	if s.ended {
		s.cause, s.failure.over = Cause{}, true
	}
	if deleted {
		s.state = "Terminating"
	} else if p.condition(corev1.PodReady).Status == corev1.ConditionTrue {
		s.state = "Ready"
	}
	if reason := s.worst().Reason; reason != "" {
		s.state += ": " + reason
	}
	s.cause.Object, s.failure.Object = "Pod "+p.Name, "Pod "+p.Name
	return s
}

func (p *pod) condition(kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return p.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// startupCause says how far the Pod as a whole has got.
func (p *pod) startupCause() Cause {
	scheduled, ready := p.condition(corev1.PodScheduled), p.condition(corev1.PodReady)
	switch {
	case p.Status.Phase == corev1.PodFailed, p.Status.Phase == corev1.PodSucceeded, ready.Status == corev1.ConditionTrue:
		return Cause{}
	case len(p.Spec.SchedulingGates) > 0:
		return Cause{Severity: Waiting, Message: "it has the scheduling gate " + p.Spec.SchedulingGates[0].Name}
	case p.Spec.NodeName == "" && p.Status.NominatedNodeName != "":
		return Cause{Severity: Waiting, Message: "the scheduler is making room for it on node " + p.Status.NominatedNodeName}
	case scheduled.Status == corev1.ConditionFalse:
		return Cause{Severity: blocked, Reason: cmp.Or(scheduled.Reason, corev1.PodReasonUnschedulable), Message: scheduled.Message}
	case p.Spec.NodeName == "":
		return Cause{Severity: Waiting, Message: p.Spec.SchedulerName + " has not scheduled it"}
	case p.Status.Phase == corev1.PodRunning:
		return p.unreadyCause(ready)
	}
	if i := slices.IndexFunc(p.Status.InitContainerStatuses, runsUnready); i >= 0 {
		return Cause{Severity: Waiting, Message: fmt.Sprintf("init container %q is running", p.Status.InitContainerStatuses[i].Name)}
	}
	// The kubelet reports a missing volume or a failed sandbox only in Events.
	return Cause{Severity: Waiting, Message: "it is starting on node " + p.Spec.NodeName, eventsOf: p.UID}
}

func runsUnready(c corev1.ContainerStatus) bool { return c.State.Running != nil && !c.Ready }

const nodeNotReady = "NodeNotReady"

// unreadyCause is for a Pod that runs and is not ready.
func (p *pod) unreadyCause(ready corev1.PodCondition) Cause {
	cause := Cause{Severity: Waiting, Message: "it is running and not ready yet"}
	switch {
	case ready.Status == corev1.ConditionFalse && ready.Reason == "":
		// The kubelet always gives a reason. The node lifecycle controller changes only the status.
		return Cause{Severity: blocked, Reason: nodeNotReady, Message: fmt.Sprintf("its node %s is not ready or has stopped answering", p.Spec.NodeName)}
	case ready.Reason == "ReadinessGatesNotReady":
		cause.Message = "it waits for a readiness gate: " + ready.Message
	case slices.ContainsFunc(p.Status.ContainerStatuses, runsUnready), slices.ContainsFunc(p.Status.InitContainerStatuses, runsUnready):
		cause.eventsOf = p.UID // The kubelet reports a probe's result only in Events.
	}
	return cause
}

// disruption says why the cluster, and not the Pod's own code, has stopped it.
func (p *pod) disruption() Cause {
	target := p.condition(corev1.DisruptionTarget)
	switch {
	case p.Status.Phase == corev1.PodFailed && p.Status.Reason != "": // The kubelet evicted or rejected it.
		at := cmp.Or(target.LastTransitionTime, p.condition(corev1.PodReady).LastTransitionTime, p.CreationTimestamp)
		return Cause{Severity: disrupted, Reason: p.Status.Reason, Message: p.Status.Message, detail: "It was on node " + p.Spec.NodeName, at: at.Time}
	case target.Status == corev1.ConditionTrue && p.Spec.NodeName != "" && (p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodFailed):
		// The condition alone is not enough: it is set before the deletion, which may then fail.
		return Cause{
			Severity: disrupted, Reason: cmp.Or(target.Reason, string(corev1.DisruptionTarget)), at: target.LastTransitionTime.Time,
			Message: fmt.Sprintf("it was stopped on node %s: %s", p.Spec.NodeName, target.Message),
		}
	}
	return Cause{}
}

func waitingCause(c corev1.ContainerStatus) Cause {
	if w := c.State.Waiting; w != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing", "CrashLoopBackOff", "RestartingAllContainers"}, w.Reason) {
		return Cause{Severity: blocked, Reason: w.Reason, Message: fmt.Sprintf("container %q: %s", c.Name, cmp.Or(w.Message, w.Reason))}
	}
	return Cause{}
}

// containerFailure says how a container last failed, even if it has been restarted since.
func (p *pod) containerFailure(c corev1.ContainerStatus) Cause {
	end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
	if end == nil {
		return Cause{}
	}
	cause := Cause{Severity: crashed, Reason: "ContainerFailed", at: end.FinishedAt.Time, over: c.Ready || c.State.Running != nil}
	signalled := end.ExitCode == 128+9 || end.ExitCode == 128+15
	switch {
	case end.Reason == "OOMKilled":
		cause.Severity, cause.Reason = outOfMemory, end.Reason
		cause.Message = fmt.Sprintf("container %q was killed for using too much memory (OOMKilled, exit code %d)", c.Name, end.ExitCode)
		return cause
	case end.ExitCode == 0, end.Reason == "RestartingAllContainers":
		return Cause{}
	case p.DeletionTimestamp != nil && (signalled || !cause.at.Before(p.deletionStart())):
		return Cause{} // Deleting a Pod kills its containers, which is not a crash.
	case c.State.Terminated != nil && signalled && p.hasStoppedSidecar(c.Name):
		return Cause{}
	case signalled:
		cause.eventsOf = p.UID // The kubelet may have killed it for failing a probe.
	}
	cause.Message = fmt.Sprintf("container %q exited with code %d (%s)", c.Name, end.ExitCode, end.Reason)
	if text := tail(end.Message); text != "" {
		cause.Message += ": " + text
	}
	return cause
}

// hasStoppedSidecar reports whether this is an init container that the kubelet stopped after the others had run.
func (p *pod) hasStoppedSidecar(name string) bool {
	return slices.ContainsFunc(p.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == name }) &&
		slices.ContainsFunc(p.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Terminated != nil })
}

func (p *pod) deletionStart() time.Time {
	return p.DeletionTimestamp.Add(-time.Duration(ptr.Deref(p.DeletionGracePeriodSeconds, 0)) * time.Second)
}

// maxTail leaves room for the rest of an Event's message, which holds 1,024 bytes.
const maxTail = 600

// tail returns the end of a termination message, which is where a stack trace has its error.
func tail(message string) string {
	if message = strings.TrimSpace(message); len(message) > maxTail {
		return "..." + strings.ToValidUTF8(message[len(message)-maxTail:], "")
	}
	return message
}
