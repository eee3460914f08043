// Package cluster runs a real control plane on loopback, for tests, demos and benchmarks.
//
// A test package starts one in TestMain with [Main], and gives each test a [Cluster.Namespace]. There is no
// kubelet, and no controller runs unless it is started. Functions that take a testing.TB fail the test and
// clean up after it; the others return errors, and what they start ends with [Cluster.Stop].
//
// Whatever needs package engine is in the sub-package enginetest.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Options changes a control plane. The zero value works.
type Options struct {
	// Install is applied once the server is ready, in order.
	Install []Manifests
	// NoWatchList makes the server refuse streamed lists, as Kubernetes 1.33 does.
	NoWatchList bool
	// APIServerFlags are added to kube-apiserver's, and override them.
	APIServerFlags []string
	// EtcdQuota is etcd's limit in bytes. Default: 8 GiB.
	EtcdQuota int64
	// Addresses are added to those that the certificate is valid for.
	Addresses []net.IP
	// ServiceAccounts gives Pods their tokens. It needs kube-controller-manager's serviceaccount controller.
	ServiceAccounts bool
}

// Cluster is a running etcd and kube-apiserver, with RBAC on.
type Cluster struct {
	// Config is an administrator's, with no rate limit. Copy it before changing it.
	Config *rest.Config
	// Kubeconfig is the path of a file that says the same.
	Kubeconfig string
	Dynamic    dynamic.Interface
	Kube       kubernetes.Interface
	// Dir is for files that should go when the cluster stops.
	Dir string
	// Cert is valid for 127.0.0.1 and localhost. The API server, proxies and webhooks all serve it.
	Cert Certificate
	// Env is added to the environment of every process that is started after it is set.
	Env []string

	apiServerCommand Command
	resources        sync.Map // schema.GroupVersionKind to metav1.APIResource

	mu        sync.Mutex
	apiServer *Process
	processes []*Process
}

// Start returns a control plane that is ready. The context limits only the start.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "watchwright-cluster-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	if err := c.start(ctx, opts); err != nil {
		c.Stop()
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	etcdURL, peerURL := "http://"+loopback(ports[0]), "http://"+loopback(ports[1])
	if c.Cert, err = NewCertificate(filepath.Join(c.Dir, "certs"), opts.Addresses...); err != nil {
		return err
	}
	if err := c.connect("https://" + loopback(ports[2])); err != nil {
		return err
	}
	tokens := filepath.Join(c.Dir, "tokens.csv")
	if err := os.WriteFile(tokens, []byte(c.Config.BearerToken+",admin,admin,system:masters\n"), 0o600); err != nil {
		return err
	}
	if opts.EtcdQuota == 0 {
		opts.EtcdQuota = 8 << 30
	}
	etcd, err := c.StartProcess(ctx, Command{Program: "etcd", Args: []string{
		"--data-dir=" + filepath.Join(c.Dir, "etcd"),
		"--listen-client-urls=" + etcdURL, "--advertise-client-urls=" + etcdURL,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL, "--initial-cluster=default=" + peerURL,
		"--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=200",
		fmt.Sprint("--quota-backend-bytes=", opts.EtcdQuota),
	}})
	if err != nil {
		return err
	}
	if err := etcd.WaitHTTP(ctx, etcdURL+"/health"); err != nil {
		return err
	}
	args := []string{
		"--etcd-servers=" + etcdURL,
		"--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", ports[2]),
		// Endpoints may not be loopback addresses, so the server must not publish its own.
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + c.Cert.CertFile, "--tls-private-key-file=" + c.Cert.KeyFile,
		"--token-auth-file=" + tokens, "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.Cert.KeyFile, "--service-account-signing-key-file=" + c.Cert.KeyFile,
		"--service-cluster-ip-range=10.0.0.0/16", "--allow-privileged",
	}
	if !opts.ServiceAccounts {
		// With no controller to make each namespace's default account, this plugin refuses every Pod.
		args = append(args, "--disable-admission-plugins=ServiceAccount")
	}
	if opts.NoWatchList {
		args = append(args, "--feature-gates=WatchList=false")
	}
	c.apiServerCommand = Command{Program: "kube-apiserver", Args: append(args, opts.APIServerFlags...)}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	return c.Install(ctx, opts.Install...)
}

func (c *Cluster) connect(host string) (err error) {
	c.Config = &rest.Config{
		Host:            host,
		BearerToken:     rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: c.Cert.CA},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	if c.Kubeconfig, err = c.WriteKubeconfig(c.Config); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Kube, err = kubernetes.NewForConfig(c.Config)
	return err
}

// APIServer returns kube-apiserver's current process.
func (c *Cluster) APIServer() *Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.apiServer
}

// StartAPIServer starts kube-apiserver again after it was killed, at the same address and on the same data.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	p, err := c.StartProcess(ctx, c.apiServerCommand)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.apiServer = p
	c.mu.Unlock()
	return p.WaitUntil(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		if err := c.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
		_, err := c.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// RestartAPIServer kills kube-apiserver and returns when the next one is ready.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.APIServer().Kill()
	return c.StartAPIServer(ctx)
}

// Stop kills every process of the cluster and removes its files.
func (c *Cluster) Stop() {
	c.mu.Lock()
	processes := c.processes
	c.processes = nil
	c.mu.Unlock()
	for _, p := range slices.Backward(processes) {
		p.Kill()
	}
	_ = os.RemoveAll(c.Dir)
}

// WriteKubeconfig stores a config of this cluster, or of a [Proxy] to it, and returns the file's path.
func (c *Cluster) WriteKubeconfig(config *rest.Config) (string, error) {
	const name = "watchwright"
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return "", err
	}
	return c.WriteFile("kubeconfig-*", data)
}

// WriteFile stores data in Dir under a new name made from pattern, as by os.CreateTemp, and returns the path.
func (c *Cluster) WriteFile(pattern string, data []byte) (string, error) {
	f, err := os.CreateTemp(c.Dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = f.Write(data)
	return f.Name(), errors.Join(err, f.Close())
}
