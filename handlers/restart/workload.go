package restart

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
)

const (
	deployment  = "Deployment"
	statefulSet = "StatefulSet"
	daemonSet   = "DaemonSet"
)

// workload has the fields that the handler reads of all three kinds.
type workload struct {
	ref engine.Ref

	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Selector       *metav1.LabelSelector  `json:"selector"`
		Template       corev1.PodTemplateSpec `json:"template"`
		Paused         bool                   `json:"paused"`
		UpdateStrategy struct {
			Type string `json:"type"`
		} `json:"updateStrategy"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration     int64 `json:"observedGeneration"`
		Replicas               int   `json:"replicas"`
		UpdatedReplicas        int   `json:"updatedReplicas"`
		CurrentNumberScheduled int   `json:"currentNumberScheduled"`
		UpdatedNumberScheduled int   `json:"updatedNumberScheduled"`
	} `json:"status"`
}

// observed reports whether the status describes the present template.
func (w *workload) observed() bool { return w.Status.ObservedGeneration >= w.Generation }

// updatedPods counts the Pods of the present template. Each kind sets only one of the two fields.
func (w *workload) updatedPods() int {
	return w.Status.UpdatedReplicas + w.Status.UpdatedNumberScheduled
}

// rolledOut reports whether no Pod of an earlier template is left.
func (w *workload) rolledOut() bool {
	return w.observed() && w.updatedPods() >= w.Status.Replicas+w.Status.CurrentNumberScheduled
}

// revisionOf names the template that a Pod was made from. It returns false unless the Pod is the workload's, and is staying.
func (w *workload) revisionOf(pod *corev1.Pod) (revision string, ok bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case owner == nil, pod.DeletionTimestamp != nil, pod.Status.Phase == corev1.PodFailed, pod.Status.Phase == corev1.PodSucceeded:
		return "", false
	case w.ref.Kind.Kind == deployment:
		return owner.Name, owner.Kind == "ReplicaSet" && owner.Name == w.Name+"-"+pod.Labels["pod-template-hash"]
	}
	return pod.Labels["controller-revision-hash"], owner.UID == w.UID
}

// predates reports whether a Pod may have read its data before a change. A kubelet sets startTime before it reads any. Until it
// has, the creation counts, less one second, because two requests of one apply can fall on either side of a whole second.
func predates(pod *corev1.Pod, change time.Time) bool {
	change = change.Truncate(time.Second)
	if started := pod.Status.StartTime; started != nil {
		return started.Time.Before(change)
	}
	return pod.CreationTimestamp.Time.Before(change.Add(-time.Second))
}

// sourceID names a source in the workload's namespace, as "Secret db".
type sourceID string

func newSourceID(kind, name string) sourceID { return sourceID(kind + " " + name) }

func (id sourceID) in(namespace string) engine.Ref {
	kind, name, _ := strings.Cut(string(id), " ")
	return engine.Ref{Kind: corev1.SchemeGroupVersion.WithKind(kind), Namespace: namespace, Name: name}
}

// use is what a workload takes from one source.
type use struct {
	// Whole says that every key is used, and not only Keys.
	Whole bool     `json:"whole,omitempty"`
	Keys  []string `json:"keys,omitempty"`
	// Required says that a Pod cannot start without the source, nor without RequiredKeys.
	Required     bool     `json:"required,omitempty"`
	RequiredKeys []string `json:"requiredKeys,omitempty"`
	// SubPaths are keys that are mounted as files. An empty directory takes the place of one that is absent.
	SubPaths []string `json:"subPaths,omitempty"`

	// referenced is false for a source that only an annotation names.
	referenced bool
}

type uses map[sourceID]use

// reference is one place in a Pod that names a source.
type reference struct {
	kind, name string
	optional   *bool
	// keys is empty for a reference to the whole source.
	keys []string
	// volume is empty for a reference in a container's environment.
	volume string
	// written is the field as the Pod has it.
	written any
}

// referencesIn keeps the order of the restart-on-change recipe, on which [pass.inheritedDigest] depends.
func referencesIn(pod *corev1.PodSpec) []reference {
	var volumes, projections, environment []reference
	for _, v := range pod.Volumes {
		if r := v.ConfigMap; r != nil {
			volumes = append(volumes, reference{"ConfigMap", r.Name, r.Optional, keysOf(r.Items), v.Name, r})
		} else if r := v.Secret; r != nil {
			volumes = append(volumes, reference{"Secret", r.SecretName, r.Optional, keysOf(r.Items), v.Name, r})
		} else if v.Projected != nil {
			for _, s := range v.Projected.Sources {
				if r := s.ConfigMap; r != nil {
					projections = append(projections, reference{"ConfigMap", r.Name, r.Optional, keysOf(r.Items), v.Name, r})
				}
				if r := s.Secret; r != nil {
					projections = append(projections, reference{"Secret", r.Name, r.Optional, keysOf(r.Items), v.Name, r})
				}
			}
		}
	}
	for _, c := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, env := range c.Env {
			if env.ValueFrom == nil {
				continue
			}
			if r := env.ValueFrom.ConfigMapKeyRef; r != nil {
				environment = append(environment, reference{"ConfigMap", r.Name, r.Optional, []string{r.Key}, "", r})
			}
			if r := env.ValueFrom.SecretKeyRef; r != nil {
				environment = append(environment, reference{"Secret", r.Name, r.Optional, []string{r.Key}, "", r})
			}
		}
		for _, from := range c.EnvFrom {
			if r := from.ConfigMapRef; r != nil {
				environment = append(environment, reference{"ConfigMap", r.Name, r.Optional, nil, "", r})
			}
			if r := from.SecretRef; r != nil {
				environment = append(environment, reference{"Secret", r.Name, r.Optional, nil, "", r})
			}
		}
	}
	return slices.Concat(volumes, projections, environment)
}

func keysOf(items []corev1.KeyToPath) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

// usesOf sums up the references in a Pod. unmounted includes the volumes that no container mounts.
func usesOf(pod *corev1.PodSpec, unmounted bool) uses {
	all, mounts := uses{}, map[string][]string{}
	for _, c := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, m := range c.VolumeMounts {
			mounts[m.Name] = append(mounts[m.Name], m.SubPath)
		}
	}
	for _, r := range referencesIn(pod) {
		subPaths, mounted := mounts[r.volume]
		if r.name == "" || r.volume != "" && !mounted && !unmounted {
			continue
		}
		if len(r.keys) > 0 || slices.ContainsFunc(subPaths, showsSeveralKeys) {
			subPaths = nil
		}
		id := newSourceID(r.kind, r.name)
		u := all[id]
		u.referenced, u.Whole, u.Keys = true, u.Whole || len(r.keys)+len(subPaths) == 0, union(u.Keys, r.keys, subPaths)
		if r.optional == nil || !*r.optional {
			u.Required, u.RequiredKeys, u.SubPaths = true, union(u.RequiredKeys, r.keys), union(u.SubPaths, subPaths)
		}
		all[id] = u
	}
	return all
}

func showsSeveralKeys(subPath string) bool {
	return subPath == "" || subPath == "." || strings.Contains(subPath, "/") || subPath == "..data"
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// digest takes a value that encodes as JSON. Its results are stored, so a change to it would restart workloads.
func digest(value any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value)
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil)[:18])
}
