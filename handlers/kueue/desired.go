package kueue

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	maxExecTimeLabel = "kueue.x-k8s.io/max-exec-time-seconds"
	// provisioningPrefix starts the annotations that Kueue passes from a Workload to a ProvisioningRequest.
	provisioningPrefix = "provreq.kueue.x-k8s.io/"
	// optionsKey is the annotation of a Workload that holds the digest of the options that it was created with.
	// Comparing the fields themselves would replace the Workload forever if Kueue's webhook dropped one of them.
	optionsKey = "watchwright.dev/kueue-options"
)

// options are what a job asks of Kueue through labels and annotations, beyond its queue and priority class.
type options struct {
	MaxExecSeconds *int32                      `json:"maxExecSeconds,omitempty"`
	MinCount       *int32                      `json:"minCount,omitempty"`
	Provisioning   map[string]string           `json:"provisioning,omitempty"`
	Topology       map[string]*topologyRequest `json:"topology,omitempty"`
}

// options returns an error that names each label or annotation with an invalid value.
func (j *job) options() (options, error) {
	o := options{Provisioning: j.GetAnnotations(), Topology: map[string]*topologyRequest{}}
	maps.DeleteFunc(o.Provisioning, func(key, _ string) bool { return !strings.HasPrefix(key, provisioningPrefix) })
	var maxExecErr, minCountErr error
	o.MaxExecSeconds, maxExecErr = positiveInt("label", j.GetLabels(), maxExecTimeLabel)
	o.MinCount, minCountErr = j.minCount()
	errs := []error{maxExecErr, minCountErr}
	for _, ps := range j.podSets {
		request, err := j.topologyRequest(ps)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", dotted(ps.template), err))
		} else if request != nil {
			o.Topology[ps.name] = request
		}
	}
	return o, errors.Join(errs...)
}

func (o options) digest() string {
	data, _ := json.Marshal(o) // It holds only strings, numbers and booleans.
	return fmt.Sprintf("%.8x", sha256.Sum256(data))
}

// sameOptions is true of a Workload without a digest, so that a job that is taken over keeps its place in the queue.
func (w *workload) sameOptions(j *job) bool {
	digest, ok := w.Annotations[optionsKey]
	if !ok {
		return true
	}
	o, err := j.options()
	return err == nil && o.digest() == digest
}

// positiveInt parses a label or an annotation. It returns nil if the key is absent.
func positiveInt(what string, values map[string]string, key string) (*int32, error) {
	text, ok := values[key]
	if !ok {
		return nil, nil
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n <= 0 {
		return nil, fmt.Errorf("%s %s must be a positive integer, not %.40q", what, key, text)
	}
	return new(int32(n)), nil
}

// desiredWorkload is a Workload as the handler creates it.
type desiredWorkload struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		QueueName        string          `json:"queueName"`
		PodSets          []desiredPodSet `json:"podSets"`
		Priority         int32           `json:"priority"`
		PriorityClassRef *priorityRef    `json:"priorityClassRef,omitempty"`
		MaxExecSeconds   *int32          `json:"maximumExecutionTimeSeconds,omitempty"`
	} `json:"spec"`
}

type desiredPodSet struct {
	Name            string           `json:"name"`
	Count           int32            `json:"count"`
	MinCount        *int32           `json:"minCount,omitempty"`
	TopologyRequest *topologyRequest `json:"topologyRequest,omitempty"`
	Template        struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		// Spec is untyped so that it keeps fields that are newer than this program.
		Spec any `json:"spec"`
	} `json:"template"`
}

// desiredWorkload fills in everything but the priority, which needs a read from the cluster.
func (j *job) desiredWorkload() (*desiredWorkload, error) {
	o, err := j.options()
	if err != nil {
		return nil, err
	}
	annotations := map[string]string{optionsKey: o.digest()}
	maps.Copy(annotations, o.Provisioning)
	maps.Copy(annotations, j.selectorAnnotation(nil))
	w := &desiredWorkload{
		TypeMeta: metav1.TypeMeta{APIVersion: kueueVersion.String(), Kind: workloadKind.Kind},
		Metadata: metav1.ObjectMeta{
			Namespace: j.GetNamespace(), Name: j.workloadName(), Labels: j.workloadLabels(), Annotations: annotations,
			// blockOwnerDeletion is left out, because it would need permission to update the job's finalizers.
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: j.kind.gvk.GroupVersion().String(), Kind: j.kind.gvk.Kind,
				Name: j.GetName(), UID: j.GetUID(), Controller: new(true),
			}},
		},
	}
	w.Spec.QueueName, w.Spec.MaxExecSeconds = j.queue(), o.MaxExecSeconds
	for _, ps := range j.podSets {
		set := desiredPodSet{Name: ps.name, Count: ps.pods, MinCount: o.MinCount, TopologyRequest: o.Topology[ps.name]}
		set.Template.Metadata = *ps.pod.ObjectMeta.DeepCopy()
		if j.kind.gvk == batchJobKind {
			// Kueue may create pods from this template to provision nodes. The Job's selector must not match them.
			for _, key := range []string{"job-name", "controller-uid", "batch.kubernetes.io/controller-uid"} {
				delete(set.Template.Metadata.Labels, key)
			}
		}
		set.Template.Spec = withoutDuplicates(j.field(slices.Concat(ps.template, []string{"spec"})))
		w.Spec.PodSets = append(w.Spec.PodSets, set)
	}
	return w, nil
}

// withoutDuplicates copies a pod's spec without the repeated list entries that a Pod may have and a Workload may not.
func withoutDuplicates(podSpec any) any {
	pod, ok := runtime.DeepCopyJSONValue(podSpec).(map[string]any)
	if !ok {
		return podSpec
	}
	keepLast(pod, "hostAliases", "ip")
	keepLast(pod, "imagePullSecrets", "name")
	for _, field := range []string{"initContainers", "containers"} {
		containers, _ := pod[field].([]any)
		for _, item := range containers {
			container, _ := item.(map[string]any)
			keepLast(container, "env", "name")
			keepLast(container, "ports", "containerPort", "protocol")
		}
	}
	return pod
}

// keepLast reduces a list to one entry for each value of the keys. The last entry takes the position of the first.
func keepLast(object map[string]any, field string, keys ...string) {
	list, _ := object[field].([]any)
	var unique []any
	positions := map[string]int{}
	for _, item := range list {
		entry, _ := item.(map[string]any)
		var id string
		for _, key := range keys {
			id += fmt.Sprintf("%v\n", entry[key])
		}
		if i, repeated := positions[id]; repeated {
			unique[i] = item
			continue
		}
		positions[id] = len(unique)
		unique = append(unique, item)
	}
	if len(unique) < len(list) {
		object[field] = unique
	}
}
