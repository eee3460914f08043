package kueue

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/quantity"
)

// Conditions of a Workload.
const (
	conditionQuotaReserved = "QuotaReserved"
	conditionAdmitted      = "Admitted"
	conditionEvicted       = "Evicted"
	conditionPodsReady     = "PodsReady"
	conditionRequeued      = "Requeued"
	conditionFinished      = "Finished"
)

// workload holds the fields of a Kueue Workload that the handler reads.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		QueueName        string           `json:"queueName"`
		PodSets          []workloadPodSet `json:"podSets"`
		PriorityClassRef *priorityRef     `json:"priorityClassRef"`
		Active           *bool            `json:"active"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
		Admission  *struct {
			ClusterQueue      string       `json:"clusterQueue"`
			PodSetAssignments []assignment `json:"podSetAssignments"`
		} `json:"admission"`
		AdmissionChecks []struct {
			Name          string         `json:"name"`
			PodSetUpdates []podSetUpdate `json:"podSetUpdates"`
		} `json:"admissionChecks"`
		PastSeconds int64 `json:"accumulatedPastExecutionTimeSeconds"`
	} `json:"status"`
}

// UnmarshalJSON reads a quantity that is too costly to parse as zero. The Workload then fails to match its job.
func (w *workload) UnmarshalJSON(data []byte) error {
	type plain workload
	err := quantity.Unmarshal(data, (*plain)(w))
	if _, refused := errors.AsType[*quantity.Error](err); refused {
		return nil
	}
	return err
}

type workloadPodSet struct {
	Name     string                 `json:"name"`
	Count    int32                  `json:"count"`
	MinCount *int32                 `json:"minCount"`
	Template corev1.PodTemplateSpec `json:"template"`
}

type assignment struct {
	Name     string            `json:"name"`
	Flavors  map[string]string `json:"flavors"`
	Count    *int32            `json:"count"`
	Topology *struct{}         `json:"topologyAssignment"`
}

// assignment returns nil if the Workload has no admission for the pod set.
func (w *workload) assignment(podSet string) *assignment {
	if w.Status.Admission != nil {
		for _, a := range w.Status.Admission.PodSetAssignments {
			if a.Name == podSet {
				return &a
			}
		}
	}
	return nil
}

// workloadName names the Workload that the handler creates. The hash of the UID keeps a new job with the same name from
// inheriting an admission. The name is short enough for Kueue to use as a label value.
func (j *job) workloadName() string { return workloadName(j.ref(), j.GetUID()) }

func workloadName(job engine.Ref, uid types.UID) string {
	const hashLength, maxLength = 8, 63
	name := strings.ToLower(job.Kind.Kind) + "-" + job.Name
	name = strings.TrimRight(name[:min(len(name), maxLength-hashLength-1)], ".-")
	hash := sha256.Sum256([]byte(uid))
	return fmt.Sprintf("%s-%x", name, hash[:hashLength/2])
}

// kueueWorkloadNames returns the names that Kueue's own integration gives a job's Workload: with its feature gate
// ShortWorkloadNames, and without.
func kueueWorkloadNames(job engine.Ref, uid types.UID) (names []string) {
	prefix := strings.ToLower(job.Kind.Kind) + "-" + job.Name
	hash := sha1.Sum(fmt.Appendf(nil, "%s\n%s\n%s\n%s", job.Kind.Kind, job.Kind.Group, job.Name, uid))
	suffix := fmt.Sprintf("-%x", hash)[:1+kueueHashLength]
	for _, maxLength := range []int{63, 253} {
		names = append(names, prefix[:min(len(prefix), maxLength-len(suffix))]+suffix)
	}
	return slices.Compact(names)
}

// kueueHashLength is the number of hexadecimal digits that end the name of a Workload from Kueue's own integration.
const kueueHashLength = 5

func (j *job) workloadLabels() map[string]string {
	return map[string]string{jobLabel: engine.LabelValue(j.GetName()), jobUIDLabel: string(j.GetUID())}
}

func (w *workload) ref() engine.Ref {
	return engine.Ref{Kind: workloadKind, Namespace: w.Namespace, Name: w.Name}
}

func (w *workload) is(condition string) bool {
	return meta.IsStatusConditionTrue(w.Status.Conditions, condition)
}

func (w *workload) holdsQuota() bool {
	return (w.Status.Admission != nil || w.is(conditionQuotaReserved)) && !w.is(conditionFinished)
}

// reasonFailedToStart is Kueue's reason for finishing the Workload of a job that cannot take what its admission adds.
const reasonFailedToStart = "FailedToStart"

func (w *workload) failedToStart() bool {
	finished := meta.FindStatusCondition(w.Status.Conditions, conditionFinished)
	return finished != nil && finished.Reason == reasonFailedToStart
}

func (w *workload) deactivated() bool { return w.Spec.Active != nil && !*w.Spec.Active }

// whyCannotRun returns the empty string if the Workload lets the job run, and otherwise the cause. w may be nil.
func (w *workload) whyCannotRun(j *job) string {
	switch {
	case w == nil:
		return "it has no Workload"
	case w.DeletionTimestamp != nil:
		return "its Workload is being deleted"
	case w.is(conditionFinished):
		return "its Workload has finished"
	case w.is(conditionEvicted):
		evicted := meta.FindStatusCondition(w.Status.Conditions, conditionEvicted)
		return fmt.Sprintf("its Workload was evicted (%s): %s", evicted.Reason, evicted.Message)
	case !w.is(conditionAdmitted) || w.Status.Admission == nil:
		return "its Workload is not admitted"
	case !w.samePodSets(j, resourceFields):
		return "its pod sets are not those that were admitted"
	case !j.suspended && slices.ContainsFunc(j.podSets, podSet.gatedForever):
		return "its pods have the scheduling gate " + topologyGate + " but not the annotation that Kueue removes it by"
	}
	return ""
}

// matches reports whether the Workload asks for the same as a job that has its original templates.
func (w *workload) matches(j *job) bool {
	return w.Spec.QueueName == j.queue() && w.samePriorityClass(j) && w.sameOptions(j) &&
		w.samePodSets(j, resourceFields) && w.samePodSets(j, schedulingFields)
}

// samePodSets compares the names, the counts and the fields of the templates that part selects.
func (w *workload) samePodSets(j *job, part func(corev1.PodSpec) corev1.PodSpec) bool {
	return slices.EqualFunc(w.Spec.PodSets, j.podSets, func(theirs workloadPodSet, ours podSet) bool {
		count := w.admittedCount(theirs)
		if j.suspended {
			count = theirs.Count
			// A Workload may accept fewer pods only if the job does.
			if least, _ := j.minCount(); theirs.MinCount != nil && *theirs.MinCount < ptr.Deref(least, count) {
				return false
			}
		}
		return theirs.Name == ours.name && count == ours.pods &&
			equality.Semantic.DeepEqual(part(theirs.Template.Spec), part(ours.pod.Spec))
	})
}

// resourceFields keeps the fields of a pod that count against quota.
func resourceFields(pod corev1.PodSpec) corev1.PodSpec {
	resources := func(containers []corev1.Container) (out []corev1.Container) {
		for _, c := range containers {
			out = append(out, corev1.Container{Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return out
	}
	return corev1.PodSpec{
		InitContainers:   resources(pod.InitContainers),
		Containers:       resources(pod.Containers),
		Resources:        pod.Resources,
		ResourceClaims:   pod.ResourceClaims,
		Overhead:         pod.Overhead,
		RuntimeClassName: pod.RuntimeClassName,
	}
}

// schedulingFields keeps the fields of a pod that Kueue chooses flavors by.
func schedulingFields(pod corev1.PodSpec) corev1.PodSpec {
	return corev1.PodSpec{NodeSelector: pod.NodeSelector, Tolerations: pod.Tolerations, Affinity: pod.Affinity}
}

// updatesFor returns what the admission checks add to a pod set, each under the name of its check.
func (w *workload) updatesFor(podSet string) (updates []podSetUpdate) {
	for _, check := range w.Status.AdmissionChecks {
		for _, update := range check.PodSetUpdates {
			if update.Name == podSet {
				updates = append(updates, podSetUpdate{Name: check.Name, placement: update.placement})
			}
		}
	}
	return updates
}
