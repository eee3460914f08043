//nolint:staticcheck // SA5008 does not know the JSON library's embed option.
package api

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// JobSet is the body of an apply. It has no status.
type JobSet struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec JobSetSpec `json:"spec"`
}

// Subdomain returns the name of the pods' headless Service.
func (s *JobSet) Subdomain() string {
	return cmp.Or(ptr.Deref(s.Spec.Network, Network{}).Subdomain, s.Name)
}

// Differences returns the names in DifferencesAnnotation.
func (s *JobSet) Differences() []string {
	return strings.FieldsFunc(s.Annotations[DifferencesAnnotation], func(r rune) bool { return r == ',' })
}

// JobSetSpec is a JobSet's spec, or a runtime's template of one.
type JobSetSpec struct {
	ReplicatedJobs []ReplicatedJob `json:"replicatedJobs,omitempty"`
	Network        *Network        `json:"network,omitempty"`
	StartupPolicy  *StartupPolicy  `json:"startupPolicy,omitempty"`
	Suspend        *bool           `json:"suspend,omitempty"`
	Rest           jsontext.Value  `json:",embed"`
}

// Job returns the replicated job of that name, or nil.
func (s *JobSetSpec) Job(name string) *ReplicatedJob {
	return find(s.ReplicatedJobs, func(j ReplicatedJob) bool { return j.Name == name })
}

// Steps returns the replicated jobs of that step.
func (s *JobSetSpec) Steps(step string) []*ReplicatedJob {
	var jobs []*ReplicatedJob
	for i := range s.ReplicatedJobs {
		if s.ReplicatedJobs[i].Step() == step {
			jobs = append(jobs, &s.ReplicatedJobs[i])
		}
	}
	return jobs
}

// Network says how pods are named in DNS.
type Network struct {
	Subdomain string         `json:"subdomain,omitempty"`
	Rest      jsontext.Value `json:",embed"`
}

// StartupPolicy can start the replicated jobs one by one.
type StartupPolicy struct {
	Order string         `json:"startupPolicyOrder"`
	Rest  jsontext.Value `json:",embed"`
}

// ReplicatedJob is a number of identical Jobs.
type ReplicatedJob struct {
	Name      string       `json:"name"`
	Replicas  *int32       `json:"replicas,omitempty"`
	DependsOn []Dependency `json:"dependsOn,omitempty"`
	Template  struct {
		Metadata Meta `json:"metadata,omitzero"`
		Spec     struct {
			Parallelism    *int32         `json:"parallelism,omitempty"`
			Completions    *int32         `json:"completions,omitempty"`
			CompletionMode string         `json:"completionMode,omitempty"`
			Template       PodTemplate    `json:"template"`
			Rest           jsontext.Value `json:",embed"`
		} `json:"spec"`
		Rest jsontext.Value `json:",embed"`
	} `json:"template"`
	Rest jsontext.Value `json:",embed"`
}

// Dependency delays a replicated job until another is Ready or Complete.
type Dependency struct {
	Name   string         `json:"name"`
	Status string         `json:"status"`
	Rest   jsontext.Value `json:",embed"`
}

// Step returns the value of StepLabel.
func (j *ReplicatedJob) Step() string { return j.Template.Metadata.Labels[StepLabel] }

// NumReplicas returns the number of Jobs.
func (j *ReplicatedJob) NumReplicas() int64 { return int64(max(ptr.Deref(j.Replicas, 1), 1)) }

// Pods returns the number of pods in all replicas.
func (j *ReplicatedJob) Pods() int64 {
	return j.NumReplicas() * int64(ptr.Deref(j.Template.Spec.Parallelism, 1))
}

// Pod returns the template of the pods.
func (j *ReplicatedJob) Pod() *PodTemplate { return &j.Template.Spec.Template }

// Container returns the container of that name, or nil. The job may be nil too.
func (j *ReplicatedJob) Container(name string) *Container {
	if j == nil {
		return nil
	}
	return find(j.Pod().Spec.Containers, func(c Container) bool { return c.Name == name })
}

// InitContainer is like Container, for init containers.
func (j *ReplicatedJob) InitContainer(name string) *Container {
	if j == nil {
		return nil
	}
	return find(j.Pod().Spec.InitContainers, func(c Container) bool { return c.Name == name })
}

// Meta is the metadata of a template.
type Meta struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Rest        jsontext.Value    `json:",embed"`
}

// IsZero keeps empty metadata out of an apply. The server would turn it into null as it removed the last
// label or annotation, and then refuse the result.
func (m Meta) IsZero() bool { return len(m.Labels)+len(m.Annotations)+len(m.Rest) == 0 }

// PodTemplate is a pod's metadata and spec.
type PodTemplate struct {
	Metadata Meta           `json:"metadata,omitzero"`
	Spec     PodSpec        `json:"spec"`
	Rest     jsontext.Value `json:",embed"`
}

// PodSpec has the fields that rendering reads or sets.
type PodSpec struct {
	Containers        []Container          `json:"containers,omitempty"`
	InitContainers    []Container          `json:"initContainers,omitempty"`
	Volumes           []Volume             `json:"volumes,omitempty"`
	ResourceClaims    []PodClaim           `json:"resourceClaims,omitempty"`
	NodeSelector      map[string]string    `json:"nodeSelector,omitempty"`
	Tolerations       []jsontext.Value     `json:"tolerations,omitempty"`
	SchedulingGates   []jsontext.Value     `json:"schedulingGates,omitempty"`
	PriorityClassName string               `json:"priorityClassName,omitempty"`
	SchedulingGroup   *SchedulingGroup     `json:"schedulingGroup,omitempty"`
	RestartPolicy     string               `json:"restartPolicy,omitempty"`
	DNSConfig         *corev1.PodDNSConfig `json:"dnsConfig,omitempty"`
	Rest              jsontext.Value       `json:",embed"`
}

// Container has the fields that rendering reads or sets.
type Container struct {
	Name         string           `json:"name"`
	Image        string           `json:"image,omitempty"`
	Command      []string         `json:"command,omitempty"`
	Args         []string         `json:"args,omitempty"`
	Env          []EnvVar         `json:"env,omitempty"`
	EnvFrom      []jsontext.Value `json:"envFrom,omitempty"`
	Ports        []Port           `json:"ports,omitempty"`
	Resources    Resources        `json:"resources"`
	VolumeMounts []VolumeMount    `json:"volumeMounts,omitempty"`
	Rest         jsontext.Value   `json:",embed"`
}

// Getenv returns the literal value of a variable. The container may be nil.
func (c *Container) Getenv(name string) string {
	if c == nil {
		return ""
	}
	return ptr.Deref(find(c.Env, func(e EnvVar) bool { return e.Name == name }), EnvVar{}).Value
}

// Sources holds a union: one member says where something comes from.
type Sources map[string]jsontext.Value

// EnvVar is one variable.
type EnvVar struct {
	Name      string         `json:"name"`
	Value     string         `json:"value,omitempty"`
	ValueFrom Sources        `json:"valueFrom,omitempty"`
	Rest      jsontext.Value `json:",embed"`
}

// Volume is a name and its source.
type Volume struct {
	Name   string  `json:"name"`
	Source Sources `json:",embed"`
}

// PodClaim is a name and the ResourceClaim or template that it stands for.
type PodClaim struct {
	Name   string  `json:"name"`
	Source Sources `json:",embed"`
}

// ClaimUse gives a container one of its pod's claims.
type ClaimUse struct {
	Name string         `json:"name"`
	Rest jsontext.Value `json:",embed"`
}

// VolumeMount puts a volume in a container.
type VolumeMount struct {
	Name      string         `json:"name"`
	MountPath string         `json:"mountPath"`
	ReadOnly  bool           `json:"readOnly,omitempty"`
	Rest      jsontext.Value `json:",embed"`
}

// Port is a container's port.
type Port struct {
	ContainerPort int32           `json:"containerPort"`
	Protocol      corev1.Protocol `json:"protocol,omitempty"`
	Rest          jsontext.Value  `json:",embed"`
}

// Resources is a container's requests and limits.
type Resources struct {
	Requests corev1.ResourceList `json:"requests,omitempty"`
	Limits   corev1.ResourceList `json:"limits,omitempty"`
	Claims   []ClaimUse          `json:"claims,omitempty"`
	Rest     jsontext.Value      `json:",embed"`
}

// PodGroup is a PodGroup of coscheduling or of Volcano.
type PodGroup struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		MinMember              int64               `json:"minMember"`
		MinResources           corev1.ResourceList `json:"minResources"`
		ScheduleTimeoutSeconds *int32              `json:"scheduleTimeoutSeconds,omitempty"`
		Queue                  string              `json:"queue,omitempty"`
		PriorityClassName      string              `json:"priorityClassName,omitempty"`
		NetworkTopology        jsontext.Value      `json:"networkTopology,omitempty"`
	} `json:"spec"`
}

func find[T any](list []T, match func(T) bool) *T {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return &list[i]
	}
	return nil
}
