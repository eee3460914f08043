package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// StartControllerManager starts kube-controller-manager with the named controllers, by default
// "garbagecollector", "namespace" and "job". It serves no port. The garbage collector notices a CRD that is
// installed later only at its next look, up to 30 seconds on.
func (c *Cluster) StartControllerManager(ctx context.Context, controllers ...string) (*Process, error) {
	if len(controllers) == 0 {
		controllers = []string{"garbagecollector", "namespace", "job"}
	}
	return c.StartComponent(ctx, "kube-controller-manager", "--controllers="+strings.Join(controllers, ","), "--kube-api-qps=500", "--kube-api-burst=1000")
}

// StartComponent starts kube-controller-manager or kube-scheduler as the administrator. It serves no port.
func (c *Cluster) StartComponent(ctx context.Context, program string, args ...string) (*Process, error) {
	common := []string{"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--bind-address=127.0.0.1", "--leader-elect=false"}
	return c.StartProcess(ctx, Command{Program: program, Args: append(common, args...)})
}

// Controller is a released controller that runs against the cluster. Stop and Kill leave its webhooks
// registered, so that writes fail until Unregister is called or other webhooks take their names.
type Controller struct {
	*Process
	// WebhookURL is where it serves admission, whether or not that is registered.
	WebhookURL string
	// Unregister removes its webhook configurations.
	Unregister func(context.Context) error
}

// CRCache chooses the build of a released controller that has crcache as its cache. Setting TEST_CRCACHE makes that the
// default.
type CRCache struct{}

// apply changes a command to the build that was chosen, which keeps its objects in a directory. The receiver may be nil.
func (cache *CRCache) apply(command Command, dir string) Command {
	if cache != nil || os.Getenv("TEST_CRCACHE") != "" {
		command.Program, command.Env = command.Program+withCRCache, append(command.Env, "CACHE_DIR="+dir)
	}
	return command
}

// JobSetOptions changes the released JobSet controller.
type JobSetOptions struct {
	CRCache *CRCache
	// MetricsAddress is where it serves metrics, over TLS and to users of the cluster. Default: nowhere.
	MetricsAddress string
	// NoWebhooks leaves its webhooks unregistered.
	NoWebhooks bool
}

// StartJobSet starts the JobSet controller and registers its webhooks. It needs [JobSetCRDs].
func (c *Cluster) StartJobSet(ctx context.Context) (*Controller, error) {
	return c.StartJobSetWith(ctx, JobSetOptions{})
}

// StartJobSetWith is StartJobSet with options.
func (c *Cluster) StartJobSetWith(ctx context.Context, opts JobSetOptions) (*Controller, error) {
	webhooks := &JobSetWebhooks
	if opts.NoWebhooks {
		webhooks = nil
	}
	command := opts.CRCache.apply(Command{Program: "jobset", Args: []string{"--kubeconfig=" + c.Kubeconfig}}, c.Dir)
	return c.startController(ctx, command, webhooks, fmt.Sprintf(`
apiVersion: config.jobset.x-k8s.io/v1alpha1
kind: Configuration
webhook: {host: 127.0.0.1, port: WEBHOOK_PORT, certDir: %q}
health: {healthProbeBindAddress: "HEALTH_ADDRESS"}
metrics: {bindAddress: %q}
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
`, c.Cert.Dir, cmp.Or(opts.MetricsAddress, "0")))
}

// TrainerOptions changes the released Trainer controller. The zero value is as shipped, but for admission
// and leader election.
type TrainerOptions struct {
	// Webhooks registers its admission webhooks, under their released names.
	Webhooks bool
	// QPS is its limit on API requests a second, with twice that as the burst. Default: 50.
	QPS int
	// LeaseNamespace turns on leader election, with the Lease trainer.kubeflow.org in that namespace.
	LeaseNamespace string
	// Kubeconfig is for a [User] or a [Proxy]. Default: the administrator's.
	Kubeconfig string
	// MetricsAddress is where it serves metrics, for [TrainerIdle]. Default: nowhere.
	MetricsAddress string
	// Config is more YAML for its configuration file. The gate TrainJobStatus makes it listen on every interface.
	Config string
	// CRCache, if not nil, runs the build that has crcache as its cache.
	CRCache *CRCache
}

// StartTrainer starts the released Kubeflow Trainer controller. It needs [TrainerCRDs] and [JobSetCRDs].
// It is ready, and so this returns, before its caches have synced.
func (c *Cluster) StartTrainer(ctx context.Context, opts TrainerOptions) (*Controller, error) {
	// Its certificates have no setting: it looks under the temporary folder.
	tmp, err := os.MkdirTemp(c.Dir, "trainer-")
	if err != nil {
		return nil, err
	}
	certs := filepath.Join(tmp, "k8s-webhook-server", "serving-certs")
	if err := errors.Join(os.Mkdir(filepath.Dir(certs), 0o700), os.Symlink(c.Cert.Dir, certs)); err != nil {
		return nil, err
	}
	var webhooks *Manifests
	if opts.Webhooks {
		webhooks = &TrainerWebhooks
	}
	qps := cmp.Or(opts.QPS, 50)
	return c.startController(ctx, opts.CRCache.apply(Command{
		Program: "trainer-controller-manager",
		Args:    []string{"--kubeconfig=" + cmp.Or(opts.Kubeconfig, c.Kubeconfig)},
		Env:     []string{"TMPDIR=" + tmp},
	}, c.Dir), webhooks, fmt.Sprintf(`
apiVersion: config.trainer.kubeflow.org/v1alpha1
kind: Configuration
webhook: {host: 127.0.0.1, port: WEBHOOK_PORT}
health: {healthProbeBindAddress: "HEALTH_ADDRESS"}
metrics: {bindAddress: %q, secureServing: false}
certManagement: {enable: false}
clientConnection: {qps: %d, burst: %d}
leaderElection:
  {leaderElect: %t, resourceNamespace: %q, resourceName: trainer.kubeflow.org, leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 2s}
controller:
  groupKindConcurrency:
    TrainJob.trainer.kubeflow.org: 5
    TrainingRuntime.trainer.kubeflow.org: 1
    ClusterTrainingRuntime.trainer.kubeflow.org: 1
`, cmp.Or(opts.MetricsAddress, "0"), qps, 2*qps, opts.LeaseNamespace != "", opts.LeaseNamespace)+opts.Config)
}

// TrainerIdle returns nil if the Trainer at a metrics address has reconciled something, and has no key queued or running.
func TrainerIdle(ctx context.Context, address string) error {
	m, err := scrape(ctx, address)
	busy := m.Sum("workqueue_depth") + m.Sum("controller_runtime_active_workers")
	if done := m.Sum("controller_runtime_reconcile_total"); err == nil && (busy > 0 || done == 0) {
		err = fmt.Errorf("%v of Trainer's keys are queued or running, after %v reconciles", busy, done)
	}
	return err
}

// startController fills WEBHOOK_PORT and HEALTH_ADDRESS into a controller's configuration and runs it.
func (c *Cluster) startController(ctx context.Context, command Command, webhooks *Manifests, config string) (*Controller, error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	config = strings.NewReplacer("WEBHOOK_PORT", strconv.Itoa(ports[0]), "HEALTH_ADDRESS", loopback(ports[1])).Replace(config)
	file, err := c.WriteFile(command.Program+"-*.yaml", []byte(config))
	if err != nil {
		return nil, err
	}
	command.Args = append(command.Args, "--config="+file)
	p, err := c.StartProcess(ctx, command)
	if err != nil {
		return nil, err
	}
	controller := &Controller{Process: p, WebhookURL: "https://" + loopback(ports[0]), Unregister: func(context.Context) error { return nil }}
	if err := p.WaitHTTP(ctx, "http://"+loopback(ports[1])+"/readyz"); err != nil || webhooks == nil {
		return controller, err
	}
	objects, err := webhooks.Objects(ctx)
	if err != nil {
		return nil, err
	}
	controller.Unregister, err = c.RegisterWebhooks(ctx, controller.WebhookURL, c.Cert.CA, objects...)
	return controller, err
}
