package command

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The auth providers that kubectl has, such as oidc.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Cluster holds the flags that say how to reach the API server.
type Cluster struct {
	kubeconfig, context string
	qps                 float32
	burst               int
}

// AddFlags adds --kubeconfig, --context and the client's rate limit.
func (f *Cluster) AddFlags(cmd *cobra.Command) {
	f.AddKubeconfigFlags(cmd)
	cmd.Flags().Float32Var(&f.qps, "kube-api-qps", 0, "maximum API `requests` per second (default: no client-side limit)")
	cmd.Flags().IntVar(&f.burst, "kube-api-burst", 0, "maximum API `requests` in a burst (default: twice --kube-api-qps)")
}

// AddKubeconfigFlags adds --kubeconfig and --context.
func (f *Cluster) AddKubeconfigFlags(cmd *cobra.Command) {
	f.addKubeconfig(cmd, "$KUBECONFIG, ~/.kube/config, then the Pod's service account")
}

// AddOptionalFlags adds --kubeconfig and --context to a command that connects only if one of them is [Cluster.Given].
func (f *Cluster) AddOptionalFlags(cmd *cobra.Command) { f.addKubeconfig(cmd, "no cluster") }

func (f *Cluster) addKubeconfig(cmd *cobra.Command, byDefault string) {
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: "+byDefault+")")
	cmd.Flags().StringVar(&f.context, "context", "", "the kubeconfig context's `name` (default: the current one)")
}

// Given reports whether the flags name a cluster.
func (f *Cluster) Given() bool { return f.kubeconfig != "" || f.context != "" }

// Check validates the flags. Use it as PreRunE, so that its error counts as wrong usage.
func (f *Cluster) Check(*cobra.Command, []string) error {
	if !(f.qps >= 0) || f.burst < 0 {
		return errors.New("--kube-api-qps and --kube-api-burst cannot be negative")
	}
	if f.burst > 0 && f.qps == 0 {
		return errors.New("--kube-api-burst needs --kube-api-qps")
	}
	return nil
}

// Connect returns the client configuration and the process's own namespace: the Pod's, or the kubeconfig context's.
func (f *Cluster) Connect(cmd *cobra.Command) (config *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	if config, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster to connect to: give --kubeconfig, set KUBECONFIG, or run in a Pod")
	} else if err != nil {
		return nil, "", fmt.Errorf("kubeconfig: %w", err)
	}
	config.UserAgent = "watchwright/" + cmd.Root().Version
	config.QPS = -1
	if f.qps > 0 {
		config.QPS, config.Burst = f.qps, cmp.Or(f.burst, max(int(2*f.qps), 1))
	}
	namespace, _, err = loader.Namespace()
	return config, namespace, err
}
