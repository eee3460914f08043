package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
)

const (
	toolsMakefile = "test/tools/tools.mk"
	condaVersion  = "1.34.3"
	// Trainer's module refuses an older Go even for a download. Keep this equal to the one in toolsMakefile.
	trainerToolchain = "go1.27.3"
	// withCRCache ends the name of a released controller that is built with crcache as its cache.
	withCRCache = "-crcache"
)

// pinned describes each program that toolsMakefile builds.
var pinned = map[string]struct {
	buildTime string
	inConda   bool
}{
	"etcd":                       {"1 minute", true},
	"kube-apiserver":             {"6 minutes", true},
	"kube-controller-manager":    {"2 to 8 minutes", true},
	"kube-scheduler":             {"1 to 7 minutes", true},
	"kubectl":                    {"1 to 4 minutes", true},
	"trainer-controller-manager": {"5 minutes", false},
	"jobset":                     {"1 to 5 minutes", false},
	"reloader":                   {"4 minutes", false},
	"kueue":                      {"6 minutes", false},

	"trainer-controller-manager" + withCRCache: {"1 to 6 minutes", false},
	"jobset" + withCRCache:                     {"1 to 6 minutes", false},
}

var root = sync.OnceValue(func() string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, toolsMakefile)) {
			return dir
		}
	}
	return start
})

// Path returns the absolute path of a file in the repository that holds the working directory.
func Path(elem ...string) string { return filepath.Join(append([]string{root()}, elem...)...) }

// Program returns the path of a pinned program, such as "etcd" or "kueue". It looks in $KUBEBUILDER_ASSETS,
// then in bin/. Failing that it installs a control plane from conda-forge if micromamba is on PATH, or builds.
func Program(ctx context.Context, name string) (string, error) {
	if _, ok := pinned[name]; !ok {
		return "", fmt.Errorf("%q is not one of the programs in %s", name, toolsMakefile)
	}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		path := filepath.Join(assets, name)
		if exists(path) {
			return filepath.Abs(path)
		}
		if name == "etcd" || name == "kube-apiserver" {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS is set, but there is no %s", path)
		}
	}
	// Even a look takes the lock: a file that another process is still writing exists too.
	var path string
	err := locked("tools", func() (err error) {
		path, err = provide(ctx, name)
		return err
	})
	return path, err
}

func provide(ctx context.Context, name string) (string, error) {
	path := Path("bin", name)
	if exists(path) {
		return path, nil
	}
	if target, err := os.Readlink(path); err == nil {
		return "", fmt.Errorf("%s links to %s, which does not exist", path, target)
	}
	notice := fmt.Sprintf("building bin/%s, once: about %s on two cores", name, pinned[name].buildTime)
	cmd := exec.CommandContext(ctx, "make", "-f", toolsMakefile, "bin/"+name)
	// Beside a pinned API server, the rest must be pinned too.
	if _, err := exec.LookPath("micromamba"); err == nil && pinned[name].inConda && !exists(Path("bin", "kube-apiserver")) {
		prefix := Path("bin", "conda")
		path = filepath.Join(prefix, "bin", name)
		notice = "installing Kubernetes " + condaVersion + " from conda-forge into " + prefix
		cmd = exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge",
			"kubernetes-server="+condaVersion, "kubernetes-client="+condaVersion, "etcd")
	}
	if exists(path) {
		return path, nil
	}
	fmt.Fprintln(os.Stderr, notice)
	return path, runInRoot(cmd)
}

var binary struct {
	once sync.Once
	path string
	err  error
}

// Binary returns the path of the watchwright program: $TEST_WATCHWRIGHT_BINARY if set, else bin/watchwright,
// which it first brings up to date.
func Binary(ctx context.Context) (string, error) {
	if path := os.Getenv("TEST_WATCHWRIGHT_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	binary.once.Do(func() {
		binary.path = Path("bin", "watchwright")
		binary.err = locked("watchwright", func() error {
			return runInRoot(exec.CommandContext(context.WithoutCancel(ctx), "make", "--no-print-directory", "build"))
		})
	})
	return binary.path, binary.err
}

// ModuleDir returns the folder of a Go module at the version that test/tools/TOOL/go.mod pins, and downloads
// it if need be.
func ModuleDir(ctx context.Context, tool, module string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", "mod", "download", "-json", module)
	cmd.Dir = Path("test", "tools", tool)
	if tool == "trainer" {
		cmd.Env = append(cmd.Environ(), "GOTOOLCHAIN="+trainerToolchain)
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, runErr := cmd.Output()
	var reply struct{ Dir, Error string }
	if err := errors.Join(runErr, json.Unmarshal(out, &reply)); err != nil {
		return "", fmt.Errorf("downloading %s: %w: %s%s", module, err, reply.Error, &stderr)
	}
	return reply.Dir, nil
}

// locked runs f while no other process of this checkout holds the lock of that name.
func locked(name string, f func() error) error {
	if err := os.MkdirAll(Path("bin"), 0o755); err != nil {
		return err
	}
	file, err := os.Create(Path("bin", "."+name+".lock"))
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		switch err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); {
		case err == nil:
			return f()
		case !errors.Is(err, syscall.EINTR):
			return fmt.Errorf("locking %s: %w", file.Name(), err)
		}
	}
}

func runInRoot(cmd *exec.Cmd) error {
	cmd.Dir = root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
