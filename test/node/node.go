//go:build node

package node

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// The addresses are those reserved for documentation. The files in guest/ repeat them.
const (
	// Name is the Node's name.
	Name = "node"
	// HostAddress is where Pods reach a server that a test starts. Tests reach Pods and Services at their own IPs.
	HostAddress = "192.0.2.1"

	nodeAddress       = "192.0.2.2"
	podRange          = "198.51.100.0/24"
	serviceRange      = "203.0.113.0/24"
	kubernetesService = "203.0.113.1"
	tapDevice         = "tap0"
)

// Patience is how long a test waits for something on the node. Emulation on a busy machine is slow.
const Patience = 10 * time.Minute

// runDirVariable is set for the process in the new network namespace, to a folder that lasts as long as the run.
const runDirVariable = "TEST_NODE_RUN_DIR"

var stay = flag.Bool("stay", false, "after the tests, keep the cluster up until an interrupt")

// Node is a cluster with one node. Besides the API server it has the scheduler, all of kube-controller-manager's
// controllers, kube-proxy, CoreDNS, JobSet, and Trainer's CRDs and runtimes. It does not enforce NetworkPolicies.
//
// The tests' environment has KUBECONFIG set for it, and kubectl on PATH.
type Node struct {
	*cluster.Cluster

	runDir   string
	vm       *cluster.Process
	imported map[string]bool
}

// Main is the body of a TestMain. It starts the cluster, stores it in n, runs the tests and exits. The tests
// cannot download anything, so they name the pinned programs that they need beyond the control plane.
func Main(m *testing.M, n **Node, programs ...string) {
	flag.Parse()
	var code int
	var err error
	if runDir := os.Getenv(runDirVariable); runDir == "" {
		code, err = runIsolated(context.Background(), programs)
	} else {
		*n = &Node{runDir: runDir, imported: map[string]bool{}}
		code, err = (*n).run(context.Background(), m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// runIsolated does all that needs the network, and then runs this program again in a new network namespace.
func runIsolated(ctx context.Context, programs []string) (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("the node tests must run as root, to make a network namespace and a tap device")
	}
	runDir, err := os.MkdirTemp("", "watchwright-node-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(runDir)
	ctx, stop := interruptible(ctx)
	defer stop()
	if err := prepare(ctx, runDir, programs); err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), runDirVariable+"="+runDir, "TMPDIR="+runDir, "GOPROXY=off",
		"PATH="+filepath.Join(runDir, "bin")+string(os.PathListSeparator)+os.Getenv("PATH"),
		"KUBECACHEDIR="+filepath.Join(runDir, "kubectl"), "HELM_CACHE_HOME="+filepath.Join(runDir, "helm"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // The parent-death signal follows the thread that forked.
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, fmt.Errorf("making a network namespace: %w", err)
	}
	return cmd.ProcessState.ExitCode(), nil
}

func (n *Node) run(ctx context.Context, m *testing.M) (code int, err error) {
	began := time.Now()
	if err := setUpNetwork(ctx); err != nil {
		return 0, err
	}
	n.Cluster, err = cluster.Start(ctx, cluster.Options{
		Install:         cluster.Trainer,
		Addresses:       []net.IP{net.ParseIP(HostAddress), net.ParseIP(kubernetesService)},
		ServiceAccounts: true,
		APIServerFlags: []string{
			"--bind-address=0.0.0.0", "--advertise-address=" + HostAddress, "--endpoint-reconciler-type=lease",
			"--service-cluster-ip-range=" + serviceRange, "--kubelet-preferred-address-types=InternalIP",
		},
	})
	if err != nil {
		return 0, err
	}
	defer n.Stop()
	if err := os.Setenv("KUBECONFIG", n.Kubeconfig); err != nil {
		return 0, err
	}
	for _, step := range []func(context.Context) error{n.boot, n.startControllers, n.waitReady} {
		if err := step(ctx); err != nil {
			return 0, err
		}
	}
	fmt.Fprintf(os.Stderr, "the node is Ready after %s\n", time.Since(began).Round(time.Second))
	code = m.Run()
	if *stay {
		fmt.Fprintf(os.Stderr, "to use the cluster: nsenter --net --target %d env KUBECONFIG=%s %s get nodes\n",
			os.Getpid(), n.Kubeconfig, filepath.Join(n.runDir, "bin", "kubectl"))
		err = n.vm.Wait()
	}
	return code, err
}

func setUpNetwork(ctx context.Context) error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	// Servers here listen on every address, which is safe only in a namespace that nothing else can reach.
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			return fmt.Errorf("%s is set, but this is not a new network namespace: %s is up", runDirVariable, i.Name)
		}
	}
	cmd := exec.CommandContext(ctx, "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf(`link set lo up
tuntap add %[1]s mode tap
address add %[2]s/24 dev %[1]s
link set %[1]s up
route add %[4]s via %[3]s
route add %[5]s via %[3]s
`, tapDevice, HostAddress, nodeAddress, podRange, serviceRange))
	_, err = output(cmd)
	return err
}

// startControllers runs what is not under test as host processes, which are much faster than emulated ones.
func (n *Node) startControllers(ctx context.Context) error {
	corefile, err := n.WriteFile("Corefile-*", fmt.Appendf(nil, `. {
	bind %s
	errors
	kubernetes cluster.local in-addr.arpa {
		kubeconfig %s watchwright
	}
}`, HostAddress, n.Kubeconfig))
	if err != nil {
		return err
	}
	common := []string{"--kubeconfig=" + n.Kubeconfig, "--secure-port=0", "--leader-elect=false"}
	for _, command := range []cluster.Command{
		{Program: "kube-scheduler", Args: common},
		// An emulated kubelet may report late, and its Pods must not be evicted for that.
		{Program: "kube-controller-manager", Args: append([]string{"--root-ca-file=" + n.Cert.CertFile, "--node-monitor-grace-period=1h"}, common...)},
		{Program: condaProgram("coredns"), Args: []string{"-conf", corefile}},
	} {
		if _, err := n.StartProcess(ctx, command); err != nil {
			return err
		}
	}
	_, err = n.StartJobSet(ctx)
	return err
}

func (n *Node) waitReady(ctx context.Context) error {
	if err := n.whileUp(ctx, func() error {
		node, err := n.Kube.CoreV1().Nodes().Get(ctx, Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && len(node.Spec.Taints) == 0 {
				return nil
			}
		}
		return fmt.Errorf("the node has the taints %v and the conditions %v", node.Spec.Taints, node.Status.Conditions)
	}); err != nil {
		return err
	}
	// Only kube-proxy answers at this address.
	if err := n.whileUp(ctx, func() error {
		conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", kubernetesService+":443")
		if err != nil {
			return fmt.Errorf("reaching a Service: %w", err)
		}
		return conn.Close()
	}); err != nil {
		return err
	}
	return errors.Join(n.importImage(ctx, Busybox), n.importImage(ctx, Watchwright))
}

// whileUp polls check until it returns nil, or the virtual machine ends. An error includes the end of its console.
func (n *Node) whileUp(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := cluster.Poll(ctx, Patience, func() error {
		if n.vm.Exited() {
			cancel(errors.New("the virtual machine has ended"))
		}
		return check()
	}); err != nil {
		return fmt.Errorf("%w\nthe node's console:\n%s", err, n.vm.Tail(40))
	}
	return nil
}
