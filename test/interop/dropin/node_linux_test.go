//go:build interop

package dropin

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/test/cluster"
)

// node stands in for a kubelet and the cluster's DNS. It runs Pods as their specs say, each in namespaces of
// its own, on a bridge that has no link to this machine's network.
type node struct {
	t *testing.T
	// mpirun and program are put in each pod's /usr/bin. prefix is a folder that they need, if any.
	mpirun, program, prefix string
	network                 *os.File
	containers              []*container
}

type container struct {
	pod          corev1.Pod
	dir, address string
	done         chan struct{}
	err          error // set before done is closed
}

func (k *container) output() string {
	text, _ := os.ReadFile(filepath.Join(k.dir, "log"))
	return string(text)
}

func newNode(t *testing.T, mpirun, program, prefix string) *node {
	n := &node{t: t, mpirun: mpirun, program: program, prefix: prefix}
	// The namespace outlives the shell, because we hold it open.
	cmd := exec.CommandContext(t.Context(), "sh", "-c", "ip link add name bridge0 up type bridge && cat")
	cmd.SysProcAttr, cmd.Stderr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}, t.Output()
	input, err := cmd.StdinPipe()
	cluster.Must(t, err)
	if err := cmd.Start(); err != nil {
		t.Fatalf("making a network namespace, which needs root: %v", err)
	}
	n.network, err = os.Open(fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid))
	cluster.Must(t, err)
	t.Cleanup(func() { _ = n.network.Close() })
	cluster.Must(t, input.Close())
	cluster.Must(t, cmd.Wait())
	return n
}

// start runs a pod's first container.
func (n *node) start(pod corev1.Pod) *container {
	t, spec := n.t, pod.Spec.Containers[0]
	number := len(n.containers) + 1
	k := &container{pod: pod, dir: t.TempDir(), address: fmt.Sprint("192.0.2.", number), done: make(chan struct{})}
	n.containers = append(n.containers, k)
	n.publishNames()

	program, err := os.ReadFile(n.program)
	cluster.Must(t, err)
	n.write(k, "/usr/bin/"+filepath.Base(n.program), program, 0o755, 0)
	security := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	for _, mount := range spec.VolumeMounts {
		n.mount(k, mount, security.FSGroup)
	}
	user := ptr.Deref(cmp.Or(ptr.Deref(spec.SecurityContext, corev1.SecurityContext{}).RunAsUser, security.RunAsUser), 0)

	args := []string{"testdata/pod.sh"}
	for _, env := range spec.Env {
		args = append(args, env.Name+"="+env.Value)
	}
	log, err := os.Create(filepath.Join(k.dir, "log"))
	cluster.Must(t, err)
	cluster.Must(t, os.Mkdir(filepath.Join(k.dir, "root"), 0o700))
	cmd := exec.CommandContext(t.Context(), "bash", slices.Concat(args, spec.Command, spec.Args)...)
	cmd.Env = []string{
		"PATH=/usr/sbin:/usr/bin", "DIR=" + k.dir, "HOSTS=" + filepath.Join(k.dir, "hosts"), "MPIRUN=" + n.mpirun, "PREFIX=" + n.prefix,
		"POD_HOSTNAME=" + pod.Spec.Hostname, "ADDRESS=" + k.address, fmt.Sprint("NUMBER=", number),
		fmt.Sprint("RUN_AS=", user), fmt.Sprint("FS_GROUP=", ptr.Deref(security.FSGroup, user)),
	}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{n.network}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	cluster.Must(t, cmd.Start())
	go func() {
		k.err = cmd.Wait()
		close(k.done)
	}()
	t.Cleanup(func() { // The test's context has ended, which kills process 1 and with it the rest.
		<-k.done
		_ = log.Close()
		if t.Failed() {
			t.Logf("output of %s:\n%s", pod.Spec.Hostname, k.output())
		}
	})
	return k
}

// publishNames gives each pod the names that DNS would resolve for it, by its search path, and no others.
func (n *node) publishNames() {
	const domain = "cluster.local"
	for _, k := range n.containers {
		searches := append([]string{k.pod.Namespace + ".svc." + domain, "svc." + domain, domain},
			ptr.Deref(k.pod.Spec.DNSConfig, corev1.PodDNSConfig{}).Searches...)
		lines := []string{"127.0.0.1 localhost"}
		for _, other := range n.containers {
			full := strings.Join([]string{other.pod.Spec.Hostname, other.pod.Spec.Subdomain, other.pod.Namespace, "svc", domain}, ".")
			names := []string{other.address, full}
			for _, search := range searches {
				names = append(names, strings.TrimSuffix(full, "."+search))
			}
			if other == k {
				names = append(names, k.pod.Spec.Hostname)
			}
			lines = append(lines, strings.Join(names, " "))
		}
		cluster.Must(n.t, os.WriteFile(filepath.Join(k.dir, "hosts"), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	}
}

// mount projects a Secret or a ConfigMap with the owner and modes that the kubelet gives.
func (n *node) mount(k *container, mount corev1.VolumeMount, fsGroup *int64) {
	t, core := n.t, c.Kube.CoreV1()
	volume := k.pod.Spec.Volumes[slices.IndexFunc(k.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
	project := func(item corev1.KeyToPath, data []byte, defaultMode *int32) {
		mode := os.FileMode(*cmp.Or(item.Mode, defaultMode))
		if fsGroup != nil {
			mode |= 0o440
		}
		n.write(k, filepath.Join(mount.MountPath, item.Path), data, mode, int(ptr.Deref(fsGroup, 0)))
	}
	if source := volume.Secret; source != nil {
		secret, err := core.Secrets(k.pod.Namespace).Get(t.Context(), source.SecretName, metav1.GetOptions{})
		cluster.Must(t, err)
		for _, item := range source.Items {
			project(item, secret.Data[item.Key], source.DefaultMode)
		}
		return
	}
	configMap, err := core.ConfigMaps(k.pod.Namespace).Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
	cluster.Must(t, err)
	for _, item := range volume.ConfigMap.Items {
		project(item, []byte(configMap.Data[item.Key]), volume.ConfigMap.DefaultMode)
	}
}

func (n *node) write(k *container, path string, data []byte, mode os.FileMode, group int) {
	path = filepath.Join(k.dir, "files", path)
	cluster.Must(n.t, os.MkdirAll(filepath.Dir(path), 0o755))
	cluster.Must(n.t, os.WriteFile(path, data, mode))
	cluster.Must(n.t, os.Chmod(path, mode))
	cluster.Must(n.t, os.Chown(path, 0, group))
}
