//go:build node

package node

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/test/cluster"
)

var kernelArguments = []string{
	"console=ttyS0", "quiet", "panic=-1",
	// A busy host must not make the guest give up its timer, or its only clock that is quick to read.
	"no_timer_check", "tsc=reliable",
	// The guest runs only our tests, and its hardening is costly to emulate. QEMU translates a program again
	// for each new address that it is loaded at.
	"mitigations=off", "norandmaps", "init_on_alloc=0", "audit=0",
}

// boot makes the virtual machine's initramfs and disk, and starts it. Nothing is mounted on the host.
func (n *Node) boot(ctx context.Context) error {
	initramfs, disk := filepath.Join(n.Dir, "initramfs"), filepath.Join(n.Dir, "disk")
	if err := n.pack(ctx, fillInitramfs, `find . | cpio --quiet --create --format=newc >"$0"`, initramfs); err != nil {
		return err
	}
	if err := n.pack(ctx, n.fillDisk, `mkfs.ext4 -q -O ^has_journal -d . "$0" 8G`, disk); err != nil {
		return err
	}
	var err error
	n.vm, err = n.StartProcess(ctx, cluster.Command{Program: "qemu-system-x86_64", Args: []string{
		// Vector instructions are slow to emulate, and a second CPU mostly spins while the host runs something else.
		"-accel", "tcg", "-cpu", "qemu64", "-smp", "1", "-m", "3072",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", packagesDir("boot", "vmlinuz"), "-initrd", initramfs,
		"-append", strings.Join(kernelArguments, " "),
		"-drive", "file=" + disk + ",format=raw,if=virtio,cache=unsafe",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + tapDevice, "-device", "virtio-net-pci,netdev=net,romfile=",
	}})
	return err
}

// pack fills a tree and runs a script in it, which writes the file $0.
func (n *Node) pack(ctx context.Context, fill func(*Tree), script, file string) error {
	dir, err := fillTree(ctx, n.Dir, fill)
	defer os.RemoveAll(dir)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "sh", "-ec", script, file)
	cmd.Dir = dir
	_, err = output(cmd)
	return err
}

func guestFile(name string) string { return cluster.Path("test", "node", "guest", name) }

// diskModules are the kernel modules that reach the disk, in the order in which they load.
var diskModules = []string{"virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci", "virtio_blk"}

func fillInitramfs(t *Tree) {
	t.Busybox()
	t.Mkdir(0o755, "/dev", "/disk")
	t.Copy("/init", guestFile("initramfs.sh"))
	t.Write("/modules/order", strings.Join(diskModules, "\n"))
	t.Check(filepath.WalkDir(packagesDir("lib", "modules"), func(path string, _ fs.DirEntry, err error) error {
		if slices.Contains(diskModules, strings.TrimSuffix(filepath.Base(path), ".ko")) {
			t.Copy("/modules/"+filepath.Base(path), path)
		}
		return err
	}))
}

func (n *Node) fillDisk(t *Tree) {
	t.Busybox()
	t.Mkdir(0o755, "/dev", "/proc", "/sys", "/run", "/tmp", "/var/log")
	t.Check(os.Symlink("/run", t.Path("/var/run")))
	// The kernel runs this to load a module on demand.
	t.Check(os.Symlink("/bin/busybox", t.Path("/sbin/modprobe")))
	t.Copy("/lib/modules", packagesDir("lib", "modules"))
	for _, name := range []string{
		"/usr/bin/containerd", "/usr/bin/containerd-shim-runc-v2", "/usr/bin/ctr", "/usr/sbin/runc", "/usr/sbin/nft",
		"/usr/lib/cni/bridge", "/usr/lib/cni/host-local", "/usr/lib/cni/loopback",
	} {
		t.Program(name, packagesDir(name))
	}
	t.Program("/usr/bin/kubelet", condaProgram("kubelet"))
	t.Program("/usr/bin/kube-proxy", condaProgram("kube-proxy"))
	// The kubelet needs util-linux's options, which busybox lacks.
	t.Programs("/usr/bin/mount", "/usr/bin/umount")

	t.Copy("/init", guestFile("init.sh"))
	t.Copy("/etc/containerd/config.toml", guestFile("containerd.toml"))
	t.Copy("/etc/cni/net.d/bridge.conflist", guestFile("bridge.conflist"))
	t.Copy("/etc/kubernetes/kubelet.yaml", guestFile("kubelet.yaml"))
	t.Write("/etc/machine-id", strings.Repeat("1", 32)+"\n")
	t.Write("/etc/passwd", "root:x:0:0::/:/bin/sh\n")
	t.Write("/etc/hosts", "127.0.0.1 localhost\n")
	t.Write("/etc/resolv.conf", "nameserver "+HostAddress+"\n")

	config := rest.CopyConfig(n.Config)
	config.Host = strings.Replace(config.Host, "127.0.0.1", HostAddress, 1)
	kubeconfig, err := n.WriteKubeconfig(config)
	t.Check(err)
	t.Copy("/etc/kubernetes/kubeconfig", kubeconfig)
}
