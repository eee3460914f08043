//go:build interop

// Package kueue_test runs the kueue handler against the real Kueue and the real Job controller.
package kueue_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/kueuetest"
)

var (
	c     *cluster.Cluster
	kueue *cluster.Controller
)

func TestMain(m *testing.M) {
	options := cluster.Options{Install: []cluster.Manifests{cluster.KueueCRDs, cluster.MPIJobCRDs, cluster.JobSetCRDs}}
	cluster.Main(m, &c, options, kueuetest.Setup, func(ctx context.Context, c *cluster.Cluster) error {
		if _, err := c.StartControllerManager(ctx, "job"); err != nil {
			return err
		}
		return startKueue(ctx, otherIntegration)
	})
}

// otherIntegration keeps Kueue's list from being empty, which would mean batch/job.
const otherIntegration = "jobset.x-k8s.io/jobset"

// withCertificates gives a program /etc/kueue/metrics/certs, where Kueue insists on finding a certificate,
// in a mount namespace that nothing else sees. Arguments: the certificate's folder, then the command.
const withCertificates = `mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && ln -s "$1" /etc/kueue/metrics/certs && shift && exec "$@"`

// startKueue runs Kueue on loopback with one integration of its own, in place of any that runs.
func startKueue(ctx context.Context, integration string) error {
	if kueue != nil {
		kueue.Kill()
	}
	program, err := cluster.Program(ctx, "kueue")
	if err != nil {
		return err
	}
	port, err := cluster.FreePort()
	if err != nil {
		return err
	}
	health, err := cluster.FreeAddress()
	if err != nil {
		return err
	}
	// The visibility server would listen on every interface.
	config, err := c.WriteFile("kueue-*.yaml", fmt.Appendf(nil, `
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
featureGates: {VisibilityOnDemand: false}
webhook: {host: 127.0.0.1, port: %d, certDir: %q}
health: {healthProbeBindAddress: %q}
metrics: {bindAddress: "0"}
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
clientConnection: {qps: 500, burst: 1000}
integrations: {frameworks: [%s]}
`, port, c.Cert.Dir, health, integration))
	if err != nil {
		return err
	}
	p, err := c.StartProcess(ctx, cluster.Command{Program: "unshare", Args: []string{
		"--map-root-user", "--mount", "sh", "-c", withCertificates, "sh", c.Cert.Dir,
		program, "--config=" + config, "--kubeconfig=" + c.Kubeconfig,
	}})
	if err != nil {
		return fmt.Errorf("running Kueue needs Linux and unshare, from util-linux: %w", err)
	}
	kueue = &cluster.Controller{Process: p, WebhookURL: fmt.Sprintf("https://127.0.0.1:%d", port)}
	if err := p.WaitHTTP(ctx, "http://"+health+"/readyz"); err != nil {
		return err
	}
	return registerWorkloadWebhooks(ctx)
}

// registerWorkloadWebhooks has Kueue validate every write to a Workload.
func registerWorkloadWebhooks(ctx context.Context) error {
	objects, err := cluster.Manifests{Tool: "kueue", Module: "sigs.k8s.io/kueue", Path: "config/components/webhook/manifests.yaml"}.Objects(ctx)
	if err != nil {
		return err
	}
	for _, o := range objects {
		hooks, _, _ := unstructured.NestedSlice(o.Object, "webhooks")
		o.Object["webhooks"] = slices.DeleteFunc(hooks, func(hook any) bool {
			return !strings.HasSuffix(fmt.Sprint(hook.(map[string]any)["name"]), "workload.kb.io")
		})
	}
	_, err = c.RegisterWebhooks(ctx, kueue.WebhookURL, c.Cert.CA, objects...)
	return err
}

// byQueue steers the real Kueue through the stop policy and the flavors of a ClusterQueue for each namespace.
type byQueue struct{}

func (byQueue) Admit(j *kueuetest.Job, flavors ...string) {
	j.Helper()
	j.WaitWorkload(kueuetest.Pending)
	// The first of several flavors has room for one pod alone.
	var quotas []string
	for i, flavor := range flavors {
		cpus := 1
		if i == len(flavors)-1 {
			cpus = 100
		}
		quotas = append(quotas, fmt.Sprintf(`{name: %s, resources: [{name: cpu, nominalQuota: %d}]}`, flavor, cpus))
	}
	j.Cluster.MustApply(j.T, j.Namespace, fmt.Sprintf(`
apiVersion: %[1]s
kind: ClusterQueue
metadata: {name: %[2]s}
spec: {namespaceSelector: {}, stopPolicy: None, resourceGroups: [{coveredResources: [cpu], flavors: [%[3]s]}]}
---
{apiVersion: %[1]s, kind: LocalQueue, metadata: {name: main}, spec: {clusterQueue: %[2]s}}
`, kueuetest.Kueue, j.Namespace, strings.Join(quotas, ", ")))
	j.WaitWorkload(kueuetest.Has("Admitted"))
	stopQueue(j, "Hold")
}

func (byQueue) Evict(j *kueuetest.Job) {
	j.Helper()
	stopQueue(j, "HoldAndDrain")
	j.WaitWorkload(kueuetest.Has("Evicted"))
}

// stopQueue returns once Kueue reports the ClusterQueue as stopped.
func stopQueue(j *kueuetest.Job, policy string) {
	j.Helper()
	queues := c.Client(j.T, kueuetest.Kueue, "ClusterQueue", "")
	j.Must(j.Patch(queues, j.Namespace, `spec: {stopPolicy: `+policy+`}`))
	j.Eventually(func() error {
		queue, err := queues.Get(j.Context(), j.Namespace, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var conditions []metav1.Condition
		j.Must(kueuetest.Convert(kueuetest.Field(queue, "status.conditions"), &conditions))
		if !slices.ContainsFunc(conditions, func(c metav1.Condition) bool {
			return c.Reason == "Stopped" && c.ObservedGeneration == queue.GetGeneration()
		}) {
			return fmt.Errorf("the ClusterQueue has not stopped: %v", conditions)
		}
		return nil
	})
}
