package cluster

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
)

// WorkloadGates turn on Kubernetes' own Workload and PodGroup, with all their fields that Trainer sets.
const WorkloadGates = "--feature-gates=GenericWorkload=true,TopologyAwareWorkloadScheduling=true,DRAWorkloadResourceClaims=true"

// WorkloadFlags make kube-apiserver 1.37 serve those kinds.
var WorkloadFlags = []string{WorkloadGates, "--runtime-config=scheduling.k8s.io/v1beta1=true"}

// UseWorkloads replaces *c, until the test ends, with a new control plane that serves Kubernetes' own Workload and
// PodGroup. Before Kubernetes 1.37, CRDs stand in for them. The test must not be parallel.
func UseWorkloads(t *testing.T, c **Cluster, install ...Manifests) {
	t.Helper()
	shared := *c
	server, err := shared.Kube.Discovery().ServerVersion()
	Must(t, err)
	builtIn := version.MustParseGeneric(server.Major + "." + server.Minor).AtLeast(version.MajorMinor(1, 37))
	t.Logf("Workload and PodGroup are built in: %t", builtIn)
	flags := WorkloadFlags
	if !builtIn {
		// A CRD is not served in a group that has built-in kinds.
		flags = []string{"--runtime-config=scheduling.k8s.io/v1=false", "--disable-admission-plugins=Priority"}
	}
	other, err := Start(t.Context(), Options{Install: install, APIServerFlags: flags})
	Must(t, err)
	*c = other
	t.Cleanup(func() {
		other.Stop()
		*c = shared
	})
	if builtIn {
		_, err = other.StartComponent(t.Context(), "kube-controller-manager", WorkloadGates, "--controllers=podgroup-protection-controller", "--kube-api-qps=500")
	} else {
		err = other.ApplyFiles(t.Context(), "", Path("test", "cluster", "testdata", "workload-crds.yaml"))
	}
	Must(t, err)
}
