package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	cause       Cause
}

func (p *pod) summary() podSummary {
	cause := p.startupCause()
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if found := containerCause(c); found.outranks(cause) {
			cause = found
		}
	}
	state := string(p.Status.Phase)
	if p.DeletionTimestamp != nil {
		state = "Terminating"
		// Deleting a Pod kills its containers, which is not a crash.
		if cause.Severity != outOfMemory {
			cause = Cause{}
		}
	} else if p.condition(corev1.PodReady).Status == corev1.ConditionTrue {
		state = "Ready"
	}
	if cause.Reason != "" {
		state += ": " + cause.Reason
	}
	cause.Object = "Pod " + p.Name
	return podSummary{p.Name, state, cause}
}

func (p *pod) condition(kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return p.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// startupCause says how far the Pod as a whole has got.
func (p *pod) startupCause() Cause {
	switch scheduled := p.condition(corev1.PodScheduled); {
	case p.Status.Phase == corev1.PodFailed && p.Status.Reason != "": // The kubelet evicted or rejected it.
		return Cause{Severity: crashed, Reason: p.Status.Reason, Message: p.Status.Message}
	case p.Status.Phase == corev1.PodFailed, p.Status.Phase == corev1.PodSucceeded, p.condition(corev1.PodReady).Status == corev1.ConditionTrue:
		return Cause{}
	case len(p.Spec.SchedulingGates) > 0:
		return Cause{Severity: Waiting, Message: "it has the scheduling gate " + p.Spec.SchedulingGates[0].Name}
	case scheduled.Status == corev1.ConditionFalse:
		return Cause{Severity: blocked, Reason: cmp.Or(scheduled.Reason, corev1.PodReasonUnschedulable), Message: scheduled.Message}
	case p.Spec.NodeName == "":
		return Cause{Severity: Waiting, Message: p.Spec.SchedulerName + " has not scheduled it"}
	case p.Status.Phase == corev1.PodRunning:
		return Cause{Severity: Waiting, Message: "it is running and not ready yet"}
	}
	if i := slices.IndexFunc(p.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil && !c.Ready }); i >= 0 {
		return Cause{Severity: Waiting, Message: fmt.Sprintf("init container %q is running", p.Status.InitContainerStatuses[i].Name)}
	}
	// The kubelet reports a missing volume or a failed sandbox only in Events.
	return Cause{Severity: Waiting, Message: "it is starting on node " + p.Spec.NodeName, eventsOf: p.UID}
}

func containerCause(c corev1.ContainerStatus) Cause {
	if w := c.State.Waiting; w != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing", "CrashLoopBackOff", "RestartingAllContainers"}, w.Reason) {
		return Cause{Severity: blocked, Reason: w.Reason, Message: fmt.Sprintf("container %q: %s", c.Name, cmp.Or(w.Message, w.Reason))}
	}
	switch end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); {
	case end == nil:
	case end.Reason == "OOMKilled":
		return Cause{
			Severity: outOfMemory, Reason: end.Reason, at: end.FinishedAt.Time,
			Message: fmt.Sprintf("container %q was killed for using too much memory (OOMKilled, exit code %d)", c.Name, end.ExitCode),
		}
	case end.ExitCode != 0 && !c.Ready:
		message := fmt.Sprintf("container %q exited with code %d (%s)", c.Name, end.ExitCode, end.Reason)
		if text := strings.TrimSpace(end.Message); text != "" {
			message += ": " + text
		}
		return Cause{Severity: crashed, Reason: "ContainerFailed", Message: message, at: end.FinishedAt.Time}
	}
	return Cause{}
}
