//go:build node

package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/watchwright/watchwright/test/cluster"
)

// debianPackages are unpacked for the virtual machine and never installed. Remove packagesDir to get newer ones.
var debianPackages = []string{"busybox-static", "containerd", "containernetworking-plugins", "nftables", "runc"}

const kernelPackage = "linux-image-cloud-amd64"

func packagesDir(elem ...string) string {
	return filepath.Join(cluster.Path("bin", "node-packages"), filepath.Join(elem...))
}

// condaProgram returns the path of a program in the conda environment that .ci/install makes for the node.
func condaProgram(name string) string {
	prefix := cmp.Or(os.Getenv("TEST_KUBERNETES"), cmp.Or(os.Getenv("CI_PREFIX"), "/opt/watchwright-ci")+"-kubernetes")
	return filepath.Join(prefix, "bin", name)
}

func imageArchive(runDir string) string { return filepath.Join(runDir, "watchwright.tar") }

// prepare downloads and builds all that the run needs, and links the pinned programs into runDir/bin.
func prepare(ctx context.Context, runDir string, programs []string) error {
	for _, name := range []string{"qemu-system-x86_64", "mkfs.ext4", "cpio", "ip", condaProgram("kubelet"), condaProgram("coredns")} {
		if _, err := exec.LookPath(name); err != nil {
			return fmt.Errorf("%w: run .ci/install", err)
		}
	}
	if err := os.Mkdir(filepath.Join(runDir, "bin"), 0o755); err != nil {
		return err
	}
	for _, name := range append([]string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "jobset"}, programs...) {
		path, err := cluster.Program(ctx, name)
		if err != nil {
			return err
		}
		if err := os.Symlink(path, filepath.Join(runDir, "bin", name)); err != nil && !os.IsExist(err) {
			return err
		}
	}
	for _, m := range cluster.Trainer {
		if _, err := cluster.ModuleDir(ctx, m.Tool, m.Module); err != nil {
			return err
		}
	}
	// A test builds this program, where there is no network.
	if _, err := output(exec.CommandContext(ctx, "go", "-C", cluster.Path("examples", "operator"), "list", "-deps")); err != nil {
		return err
	}
	if err := unpackPackages(ctx); err != nil {
		return err
	}
	if archive := os.Getenv("TEST_WATCHWRIGHT_IMAGE"); archive != "" {
		return os.Symlink(archive, imageArchive(runDir))
	}
	fmt.Fprintln(os.Stderr, "building the image: about 4 minutes on two cores, the first time")
	_, err := output(exec.CommandContext(ctx, "make", "-C", cluster.Path(), "image",
		"IMAGE="+Watchwright.Name, "ARCH=amd64", "ARCHIVE="+imageArchive(runDir), "ARGS="))
	return err
}

// unpackPackages fills packagesDir, unless it exists. It appears whole or not at all.
func unpackPackages(ctx context.Context) error {
	if _, err := os.Stat(packagesDir()); err == nil {
		return nil
	}
	fmt.Fprintln(os.Stderr, "unpacking Debian's kernel and container runtime into", packagesDir())
	if err := os.MkdirAll(cluster.Path("bin"), 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(cluster.Path("bin"), ".node-packages-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-ec", `
		kernel=$(LC_ALL=C apt-cache depends "$0" | awk '$1 == "Depends:" { print $2 }')
		[ "$kernel" ] || { echo "apt does not know $0: run .ci/install" >&2; exit 1; }
		apt-get download -qq $kernel "$@"
		for package in *.deb; do dpkg-deb --extract "$package" root; done
		root/bin/busybox depmod -b root "$(ls root/lib/modules)"
		mv root/boot/vmlinuz-* root/boot/vmlinuz`, kernelPackage}, debianPackages...)...)
	cmd.Dir = dir
	if _, err := output(cmd); err != nil {
		return err
	}
	// Another run may have been quicker.
	if err := os.Rename(filepath.Join(dir, "root"), packagesDir()); err != nil && !os.IsExist(err) {
		return err
	}
	return nil
}

// interruptible returns a context that a signal ends, so that the run's files are still removed.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

// output returns what a command prints, or an error that includes its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), err
}
