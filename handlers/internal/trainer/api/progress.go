package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// TrainerStatus is what training code reports about itself.
type TrainerStatus struct {
	ProgressPercentage        *int32      `json:"progressPercentage,omitempty"`
	EstimatedRemainingSeconds *int32      `json:"estimatedRemainingSeconds,omitempty"`
	Metrics                   []Metric    `json:"metrics,omitempty"`
	LastUpdatedTime           metav1.Time `json:"lastUpdatedTime,omitzero"`
}

// Metric is one value that training code reports, such as its loss.
type Metric struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// StatusAudience is the audience of the token with which a job reports its status. The URL's path is "/apis/" and this.
func StatusAudience(namespace, name string) string {
	return Group + "/v1alpha1/namespaces/" + namespace + "/trainjobs/" + name + "/status"
}

// FeatureGates are those of Trainer's gates that this controller has. All are off by default.
type FeatureGates struct {
	Status         bool `json:"TrainJobStatus"`
	ResourceClaims bool `json:"TrainJobDynamicResourceAllocation"`
	Workloads      bool `json:"TrainJobWorkloadAwareScheduling"`
}
