package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/internal/suggest"
)

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	// pflag reads -spec, with one dash, as four shorthand flags.
	typed, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
	if meant := suggest.Closest(typed, names); meant != "" && len(typed) > 1 {
		return fmt.Errorf("%w; did you mean --%s?", err, meant)
	}
	return err
}

// sourceFlags say where run gets its specs. rbac takes them too.
type sourceFlags struct {
	paths      []string
	selector   string
	watchSpecs bool
}

func (f *sourceFlags) add(cmd *cobra.Command) {
	command.AddOptionalSpecFlag(cmd, &f.paths)
	cmd.Flags().StringVar(&f.selector, "spec-selector", "",
		"label `selector` of ConfigMaps with specs, in the process's own namespace; whoever can write one acts with the process's permissions")
	cmd.Flags().BoolVar(&f.watchSpecs, "watch-specs", false, "run the WatchSpec objects of every namespace, each as its own service account")
}

func (f *sourceFlags) check() error {
	// An empty value, as from a variable that is not set, names no spec.
	f.paths = slices.DeleteFunc(f.paths, func(path string) bool { return path == "" })
	if len(f.paths) == 0 && f.selector == "" && !f.watchSpecs {
		return errors.New(`required flag "spec" not set: give --spec, --spec-selector or --watch-specs`)
	}
	// The namespace is not known yet.
	if err := f.configMaps(metav1.NamespaceDefault).Validate(); err != nil {
		return fmt.Errorf("--spec-selector: %w", err)
	}
	return nil
}

func (f *sourceFlags) configMaps(namespace string) engine.SpecConfigMaps {
	return engine.SpecConfigMaps{Namespace: namespace, LabelSelector: f.selector}
}

// configure makes a file that is the only possible source fail the start if it is invalid. Nothing else could run.
func (f *sourceFlags) configure(opts *engine.Options, namespace string) {
	if len(f.paths) == 1 && f.selector == "" && !f.watchSpecs && !specfile.IsDir(f.paths[0]) {
		opts.SpecFile = f.paths[0]
		return
	}
	opts.SpecPaths, opts.SpecConfigMaps = f.paths, f.configMaps(namespace)
}

// replicaFlags are the flags of run that affect its RBAC permissions, so rbac takes them too.
type replicaFlags struct {
	leaderElect bool
	lease       engine.LeaderElection
	shard       shardFlag
	webhooks    engine.WebhookOptions

	metricsSecure, metricsAuth bool
}

func (f *replicaFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&f.leaderElect, "leader-elect", false, "elect one replica to reconcile; the others keep their caches in sync")
	flags.StringVar(&f.lease.Name, "leader-elect-resource-name", "watchwright", "the Lease's `name`; a shard adds -I-of-N")
	flags.StringVar(&f.lease.Namespace, "leader-elect-resource-namespace", "", "the Lease's `namespace` (default: the process's own)")
	flags.Var(&f.shard, "shard", "reconcile only the namespaces of shard I out of N, counting from 0")
	flags.StringVar(&f.webhooks.BindAddress, "webhook-bind-address", "", "`host:port` for admission webhooks (default: off)")
	flags.StringVar(&f.webhooks.CertDir, "webhook-cert-dir", "", "`directory` with the webhooks' tls.crt and tls.key")
	flags.StringVar(&f.webhooks.Secret, "webhook-cert-secret", "", "Secret, as `[namespace/]name`, in which to issue and rotate a certificate; the namespace defaults to the process's own")
	flags.BoolVar(&f.metricsSecure, "metrics-secure", false, "serve /metrics over TLS, to users who may get that URL")
	flags.BoolVar(&f.metricsAuth, "metrics-auth", true, "with --metrics-secure, check the scraper's token and permissions; false leaves TLS alone")
}

func (f *replicaFlags) checksScrapers() bool { return f.metricsSecure && f.metricsAuth }

func (f *replicaFlags) check(cmd *cobra.Command) error {
	if f.metricsAuth && cmd.Flags().Changed("metrics-auth") && !f.metricsSecure {
		return errors.New("--metrics-auth needs --metrics-secure, or scrapers would send their tokens unencrypted")
	}
	if f.webhooks.BindAddress == "0" {
		f.webhooks.BindAddress = ""
	}
	if f.webhooks.BindAddress != "" && f.webhooks.CertDir == "" && f.webhooks.Secret == "" {
		return errors.New("--webhook-bind-address needs --webhook-cert-dir or --webhook-cert-secret")
	}
	return nil
}

// defaultNamespace puts the Lease and the certificate Secret in this namespace, unless the flags name another.
func (f *replicaFlags) defaultNamespace(namespace string) {
	f.lease.Namespace = cmp.Or(f.lease.Namespace, namespace)
	if f.webhooks.Secret != "" && !strings.Contains(f.webhooks.Secret, "/") {
		f.webhooks.Secret = namespace + "/" + f.webhooks.Secret
	}
}

const maxShards = 1024

type shardFlag engine.Shard

func (s *shardFlag) Type() string { return "I/N" }

func (s *shardFlag) String() string { return object.Shard(*s).String() }

func (s *shardFlag) Set(value string) error {
	i, n, _ := strings.Cut(value, "/")
	index, indexErr := strconv.Atoi(i)
	count, countErr := strconv.Atoi(n)
	if indexErr != nil || countErr != nil || index < 0 || index >= count || count > maxShards {
		return fmt.Errorf("must be I/N, such as 0/4, with I from 0 to N-1 and N at most %d", maxShards)
	}
	*s = shardFlag{Index: index, Count: count}
	return nil
}
