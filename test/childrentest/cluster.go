// Package childrentest is what the tests of package children, and of the handlers built on it, have in common: a control
// plane with its garbage collector, a [Scenario] for each test, and objects and checks that read well with a dot import.
package childrentest

import (
	"context"
	"flag"
	"sync"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

// The tests of a package share these.
var (
	controlPlane      *cluster.Cluster
	controllerManager *cluster.Process
)

// Main is the body of a TestMain. The first scenario starts the control plane, so unit tests and fuzzing need none.
func Main(m *testing.M) {
	// Parallel tests here mostly wait, so the number of cores is too low a limit. The command line still wins.
	_ = flag.Set("test.parallel", "8")
	m.Run()
	if controlPlane != nil {
		controlPlane.Stop()
	}
}

var startControlPlane = sync.OnceValue(func() (err error) {
	ctx := context.Background()
	controlPlane, err = cluster.Start(ctx, cluster.Options{APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}})
	if err != nil {
		return err
	}
	err = controlPlane.ApplyFiles(ctx, "", cluster.Path("test/childrentest/crds.yaml"), cluster.Path("examples/hook/crd.yaml"),
		cluster.Path("examples/kfdef/crd.yaml"), cluster.Path("examples/recipes/objects/webapp-crd.yaml"))
	if err != nil {
		return err
	}
	return startControllerManager(ctx)
})

func startControllerManager(ctx context.Context) (err error) {
	controllerManager, err = controlPlane.StartControllerManager(ctx, "garbagecollector", "namespace", "clusterrole-aggregation")
	return err
}

// RestartControlPlane restarts the API server and the garbage collector. The test must not be parallel.
func (r *Scenario) RestartControlPlane() {
	r.T.Helper()
	controllerManager.Kill()
	cluster.Must(r.T, r.Cluster.RestartAPIServer(r.T.Context()))
	cluster.Must(r.T, startControllerManager(r.T.Context()))
}
