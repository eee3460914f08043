package cluster

import "testing"

// UseWorkloadStandIns replaces *c, until the test ends, with a new control plane on which CRDs stand in for Kubernetes'
// own Workload and PodGroup. The test must not be parallel.
func UseWorkloadStandIns(t *testing.T, c **Cluster, install ...Manifests) {
	t.Helper()
	// A CRD is not served in a group that has built-in kinds.
	flags := []string{"--runtime-config=scheduling.k8s.io/v1=false", "--disable-admission-plugins=Priority"}
	other, err := Start(t.Context(), Options{Install: install, APIServerFlags: flags})
	Must(t, err)
	shared := *c
	*c = other
	t.Cleanup(func() {
		other.Stop()
		*c = shared
	})
	Must(t, other.ApplyFiles(t.Context(), "", Path("test", "cluster", "testdata", "workload-crds.yaml")))
}
