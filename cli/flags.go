package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/suggest"
)

func suggestFlag(cmd *cobra.Command, err error) error {
	var unknown *pflag.NotExistError
	if !errors.As(err, &unknown) {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	// With one dash, -spec is read as four shorthands.
	typed, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
	if meant := suggest.Closest(typed, names); meant != "" && len(typed) > 1 {
		return fmt.Errorf("%w; did you mean --%s?", err, meant)
	}
	return err
}

func addSpecFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVar(file, "spec", "", "the watch spec's `file`")
	cobra.CheckErr(cmd.MarkFlagRequired("spec"))
	cobra.CheckErr(cmd.MarkFlagFilename("spec", "yaml", "yml", "json"))
}

// clusterFlags say how to reach the API server.
type clusterFlags struct {
	kubeconfig, context string
	qps                 float32
	burst               int
}

func (f *clusterFlags) add(flags *pflag.FlagSet, otherwise string) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: "+otherwise+")")
	flags.StringVar(&f.context, "context", "", "the kubeconfig context's `name` (default: the current one)")
}

func (f *clusterFlags) addWithLimits(flags *pflag.FlagSet) {
	f.add(flags, "$KUBECONFIG, ~/.kube/config, then the Pod's service account")
	flags.Float32Var(&f.qps, "kube-api-qps", 0, "most API `requests` a second (default: no limit but the server's)")
	flags.IntVar(&f.burst, "kube-api-burst", 0, "most API `requests` in a burst (default: twice --kube-api-qps)")
}

func (f *clusterFlags) check() error {
	if !(f.qps >= 0) || f.burst < 0 {
		return errors.New("--kube-api-qps and --kube-api-burst cannot be negative")
	}
	if f.burst > 0 && f.qps == 0 {
		return errors.New("--kube-api-burst needs --kube-api-qps")
	}
	return nil
}

// connect also returns the process's own namespace: the Pod's, or the kubeconfig context's.
func (f *clusterFlags) connect() (config *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	if config, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster to connect to: give --kubeconfig, set KUBECONFIG, or run in a Pod")
	} else if err != nil {
		return nil, "", fmt.Errorf("kubeconfig: %w", err)
	}
	config.UserAgent = "watchwright/" + release()
	config.QPS = -1
	if f.qps > 0 {
		config.QPS, config.Burst = f.qps, cmp.Or(f.burst, max(int(2*f.qps), 1))
	}
	namespace, _, err = loader.Namespace()
	return config, namespace, err
}

// replicaFlags are those of run that change the rights it needs, so rbac takes them too.
type replicaFlags struct {
	leaderElect bool
	lease       engine.LeaderElection
	shard       shardFlag
	webhooks    engine.WebhookOptions
}

func (f *replicaFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&f.leaderElect, "leader-elect", false, "elect one replica to run the handlers; the others keep warm caches")
	flags.StringVar(&f.lease.Name, "leader-elect-resource-name", "watchwright", "the Lease's `name`; a shard adds -I-of-N")
	flags.StringVar(&f.lease.Namespace, "leader-elect-resource-namespace", "", "the Lease's `namespace` (default: the process's own)")
	flags.Var(&f.shard, "shard", "handle only the namespaces of shard I, from 0, out of N")
	flags.StringVar(&f.webhooks.BindAddress, "webhook-bind-address", "", "`host:port` for admission webhooks (default: off)")
	flags.StringVar(&f.webhooks.CertDir, "webhook-cert-dir", "", "`directory` with the webhooks' tls.crt and tls.key")
	flags.StringVar(&f.webhooks.Secret, "webhook-cert-secret", "", "Secret, as `[namespace/]name`, in which to issue and rotate a certificate")
}

func (f *replicaFlags) check() error {
	if f.webhooks.BindAddress == "0" {
		f.webhooks.BindAddress = ""
	}
	if f.webhooks.BindAddress != "" && f.webhooks.CertDir == "" && f.webhooks.Secret == "" {
		return errors.New("--webhook-bind-address needs --webhook-cert-dir or --webhook-cert-secret")
	}
	return nil
}

// placeIn gives the Lease and the Secret this namespace, unless they have one.
func (f *replicaFlags) placeIn(namespace string) {
	f.lease.Namespace = cmp.Or(f.lease.Namespace, namespace)
	if f.webhooks.Secret != "" && !strings.Contains(f.webhooks.Secret, "/") {
		f.webhooks.Secret = namespace + "/" + f.webhooks.Secret
	}
}

const maxShards = 1024

type shardFlag engine.Shard

func (s *shardFlag) Type() string { return "I/N" }

func (s *shardFlag) String() string {
	if s.Count == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.Index, s.Count)
}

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

// outputFlag chooses between a table and JSON.
type outputFlag string

func (o *outputFlag) add(cmd *cobra.Command) {
	*o = "table"
	cmd.Flags().VarP(o, "output", "o", "table or json")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp)))
}

func (o *outputFlag) Type() string   { return "format" }
func (o *outputFlag) String() string { return string(*o) }

func (o *outputFlag) Set(value string) error {
	if value != "table" && value != "json" {
		return errors.New("must be table or json")
	}
	*o = outputFlag(value)
	return nil
}

func show[T any](cmd *cobra.Command, format outputFlag, value T, table func(io.Writer, T) error) error {
	if format == "json" {
		return display.JSON(cmd.OutOrStdout(), value)
	}
	return table(cmd.OutOrStdout(), value)
}
