package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/serve"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/exposition"
)

type runFlags struct {
	registry   *engine.Registry
	sources    sourceFlags
	budgets    budgetFlags
	cluster    command.Cluster
	replica    replicaFlags
	endpoints  endpointFlags
	tls        tlsFlags
	spillDir   string
	spillLimit bytesFlag
	logLevel   string
	logFormat  string
}

func runCommand(registry *engine.Registry) *cobra.Command {
	f := runFlags{registry: registry, logLevel: "info", logFormat: "text"}
	cmd := &cobra.Command{
		Use:   "run (--spec PATH | --spec-selector SELECTOR | --watch-specs)...",
		Short: "Watch what a spec selects and run its handlers",
		Long: `Watch what a spec selects and run its handlers, until SIGINT or SIGTERM.

Each spec is read again whenever it changes. If it is invalid, its last valid version keeps running,
and the other specs are not affected.
Logs go to standard error.`,
		Example: `  # On the current kubeconfig context, with the status page at http://127.0.0.1:8082
  watchwright run --spec spec.yaml --debug-bind-address 127.0.0.1:8082

  # With your own specs in a directory, and those that teams apply as objects
  watchwright run --spec specs/ --watch-specs

  # As one replica of the second of four shards
  watchwright run --spec spec.yaml --leader-elect --shard 1/4`,
		Args:    command.Args(),
		PreRunE: f.check,
		RunE:    f.run,
	}
	flags := cmd.Flags()
	f.sources.add(cmd)
	f.budgets.add(flags)
	f.cluster.AddFlags(cmd)
	f.replica.add(flags)
	f.endpoints.add(flags)
	f.tls.add(cmd)
	flags.StringSliceVar(&f.replica.webhooks.Hosts, "webhook-hosts", nil, "DNS `names` and IP addresses for the certificate in --webhook-cert-secret")
	flags.DurationVar(&f.replica.lease.LeaseDuration, "leader-elect-lease-duration", 15*time.Second, "how long a standby waits after the last renewal before it takes the Lease")
	flags.DurationVar(&f.replica.lease.RenewDeadline, "leader-elect-renew-deadline", 10*time.Second, "how long the leader tries to renew the Lease before it stops leading")
	flags.DurationVar(&f.replica.lease.RetryPeriod, "leader-elect-retry-period", 2*time.Second, "time between attempts to take or renew the Lease")
	flags.StringVar(&f.spillDir, "spill-dir", "", "`directory` for an encrypted file that holds cached objects (default: they stay in memory)")
	f.spillLimit = store.DefaultSpillLimit
	flags.Var(&f.spillLimit, "spill-limit", "limit on the file in --spill-dir; further objects stay in memory")
	command.AddChoice(cmd, &f.logLevel, "log-level", "", "lowest `level` to log", "debug", "info", "warn", "error")
	command.AddChoice(cmd, &f.logFormat, "log-format", "", "log `format`", "text", "json")
	return cmd
}

// There is no level below debug, because at that level client-go logs request bodies, which include Secrets.
var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

func (f *runFlags) check(cmd *cobra.Command, args []string) error {
	err := errors.Join(f.sources.check(), f.budgets.check(), f.cluster.Check(cmd, args), f.replica.check(cmd), f.tls.parse())
	if f.endpoints.metricsCertDir != "" && !f.replica.metricsSecure {
		err = errors.Join(err, errors.New("--metrics-cert-dir needs --metrics-secure"))
	}
	if w := f.replica.webhooks; w.BindAddress != "" && w.CertDir == "" && w.Secret != "" && len(w.Hosts) == 0 {
		err = errors.Join(err, errors.New("--webhook-cert-secret needs --webhook-hosts"))
	}
	if l := f.replica.lease; l.RetryPeriod <= 0 || l.RenewDeadline <= l.RetryPeriod || l.LeaseDuration <= l.RenewDeadline {
		err = errors.Join(err, errors.New("the Lease's retry period, renew deadline and duration must be above zero, and each longer than the last"))
	}
	return err
}

func (f *runFlags) logger(w io.Writer) *slog.Logger {
	opts := &slog.HandlerOptions{Level: logLevels[f.logLevel]}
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
	f.replica.defaultNamespace(namespace)
	metrics := exposition.NewRegistry(log)
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	opts := engine.Options{
		Config: config, Registry: f.registry, Log: log, Metrics: metrics,
		Webhooks: f.replica.webhooks, TLS: f.tls.config(), Shard: engine.Shard(f.replica.shard),
		SpillDir: f.spillDir, SpillLimit: int64(f.spillLimit),
	}
	f.sources.configure(&opts, namespace)
	if f.sources.watchSpecs {
		opts.WatchSpecs = &f.budgets.WatchSpecs
	}
	if f.replica.leaderElect {
		opts.LeaderElection = &f.replica.lease
	}
	e, err := engine.New(opts)
	if err != nil {
		return err
	}
	log.Info("starting", "version", cmd.Root().Version, "spec", strings.Join(f.sources.paths, ", "), "server", config.Host)
	limitMemory(ctx, log, f.sources.watchSpecs)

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

// limitMemory tunes the garbage collector, and keeps Go's soft memory limit at 90% of the container's limit, even
// if the container is resized. GOGC and GOMEMLIMIT take precedence.
func limitMemory(ctx context.Context, log *slog.Logger, watchSpecs bool) {
	switch {
	case os.Getenv("GOGC") != "":
	case watchSpecs:
		// Each team holds much and allocates little, so room for garbage would mostly stand empty.
		debug.SetGCPercent(25)
	default:
		// The heap is mostly packed bytes, which are cheap to scan, so collecting twice as often costs little.
		debug.SetGCPercent(50)
	}
	switch limit, err := memlimit.Set(memlimit.WithRefreshInterval(ctx, time.Minute)); {
	case err != nil:
		log.Debug("found no container memory limit", "error", err)
	case limit < math.MaxInt64:
		log.Info("set the Go memory limit from the container's limit", "GOMEMLIMIT", limit)
	}
}
