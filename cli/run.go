package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/serve"
	"github.com/watchwright/watchwright/engine"
)

type runFlags struct {
	registry  *engine.Registry
	spec      string
	cluster   command.Cluster
	replica   replicaFlags
	endpoints endpointFlags
	tls       tlsFlags
	logLevel  string
	logFormat string
}

func runCommand(registry *engine.Registry) *cobra.Command {
	f := runFlags{registry: registry}
	cmd := &cobra.Command{
		Use:   "run --spec FILE",
		Short: "Watch what a spec selects and run its handlers",
		Long: `Watch what a spec selects and run its handlers, until SIGINT or SIGTERM.

The spec is read again whenever it changes. A broken one leaves the last good one running.
Logs go to standard error.`,
		Example: `  # On the current kubeconfig context, with the status page at http://127.0.0.1:8082
  watchwright run --spec spec.yaml --debug-bind-address 127.0.0.1:8082

  # As one replica of the second of four shards
  watchwright run --spec spec.yaml --leader-elect --shard 1/4`,
		Args:    command.Args(),
		PreRunE: f.check,
		RunE:    f.run,
	}
	flags := cmd.Flags()
	command.AddSpecFlag(cmd, &f.spec)
	f.cluster.AddFlags(cmd)
	f.replica.add(flags)
	f.endpoints.add(flags)
	f.tls.add(cmd)
	flags.StringSliceVar(&f.replica.webhooks.Hosts, "webhook-hosts", nil, "DNS `names` and IP addresses of an issued certificate")
	flags.DurationVar(&f.replica.lease.LeaseDuration, "leader-elect-lease-duration", 15*time.Second, "how long a standby waits for a silent leader")
	flags.DurationVar(&f.replica.lease.RenewDeadline, "leader-elect-renew-deadline", 10*time.Second, "how long a leader that cannot renew goes on")
	flags.DurationVar(&f.replica.lease.RetryPeriod, "leader-elect-retry-period", 2*time.Second, "time between attempts to take or renew the Lease")
	flags.StringVar(&f.logLevel, "log-level", "info", "least `level` to log: debug, info, warn or error")
	flags.StringVar(&f.logFormat, "log-format", "text", "`format` of the log: text or json")
	command.Complete(cmd, "log-level", slices.Sorted(maps.Keys(logLevels))...)
	return cmd
}

// logLevels has none below debug, where client-go logs the bodies of requests, Secrets among them.
var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

func (f *runFlags) check(cmd *cobra.Command, _ []string) error {
	err := errors.Join(f.cluster.Check(), f.replica.check(cmd), f.endpoints.check(f.replica.metricsSecure), f.tls.parse())
	if w := f.replica.webhooks; w.BindAddress != "" && w.CertDir == "" && w.Secret != "" && len(w.Hosts) == 0 {
		err = errors.Join(err, errors.New("--webhook-cert-secret needs --webhook-hosts"))
	}
	if l := f.replica.lease; l.RetryPeriod <= 0 || l.RenewDeadline <= l.RetryPeriod || l.LeaseDuration <= l.RenewDeadline {
		err = errors.Join(err, errors.New("the Lease's retry period, renew deadline and duration must be above zero, and each longer than the last"))
	}
	if _, ok := logLevels[strings.ToLower(f.logLevel)]; !ok {
		err = errors.Join(err, errors.New("--log-level must be debug, info, warn or error"))
	}
	if f.logFormat != "text" && f.logFormat != "json" {
		err = errors.Join(err, errors.New("--log-format must be text or json"))
	}
	return err
}

func (f *runFlags) logger(w io.Writer) *slog.Logger {
	opts := &slog.HandlerOptions{Level: logLevels[strings.ToLower(f.logLevel)]}
	if f.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, opts))
	}
	return slog.New(slog.NewTextHandler(w, opts))
}

func (f *runFlags) run(cmd *cobra.Command, _ []string) error {
	ctx, log := cmd.Context(), f.logger(cmd.ErrOrStderr())
	klog.SetSlogLogger(log)
	config, namespace, err := f.cluster.Connect(cmd)
	if err != nil {
		return err
	}
	f.replica.placeIn(namespace)
	f.replica.webhooks.MinTLSVersion, f.replica.webhooks.CipherSuites = f.tls.minVersion, f.tls.suites
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	opts := engine.Options{
		Config: config, Registry: f.registry, SpecFile: f.spec, Log: log, Metrics: metrics,
		Webhooks: f.replica.webhooks, Shard: engine.Shard(f.replica.shard),
	}
	if f.replica.leaderElect {
		opts.LeaderElection = &f.replica.lease
	}
	e, err := engine.New(opts)
	if err != nil {
		return err
	}
	log.Info("starting", "version", cmd.Root().Version, "spec", f.spec, "server", config.Host)
	limitMemory(ctx, log)

	runCtx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	endpoints, err := f.buildEndpoints(e, metrics, config, log)
	if err != nil {
		return err
	}
	stop, err := serve.Start(endpoints, log, abort)
	if err != nil {
		return err
	}
	defer stop()
	if err := e.Run(runCtx); err != nil || ctx.Err() != nil {
		return err
	}
	return context.Cause(runCtx)
}

// limitMemory paces the collector and keeps Go's soft limit at 90% of the container's, which can be resized.
// GOGC and GOMEMLIMIT override it.
func limitMemory(ctx context.Context, log *slog.Logger) {
	// The heap is mostly packed bytes, which cost the collector little, so it can afford to run twice as often.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	switch limit, err := memlimit.Set(memlimit.WithRefreshInterval(ctx, time.Minute)); {
	case err != nil:
		log.Debug("found no memory limit", "error", err)
	case limit < math.MaxInt64:
		log.Info("memory is limited", "GOMEMLIMIT", limit)
	}
}
