package crcache

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

const project = "github.com/watchwright/watchwright"

// The oldest versions are those of crcache's own go.mod. The other tests run with the newest that the engine uses.
func TestTheOldestVersionsPassTheUnitTests(t *testing.T) {
	t.Parallel()
	run(t, cluster.Path("crcache"), nil, "go", "test", "-vet=off", "./...")
}

func TestAddingItUpgradesNoKubernetesModule(t *testing.T) {
	t.Parallel()
	oldest := supportedVersions(t)[0]
	modules := run(t, cluster.Path("crcache"), nil, "go", "list", "-m", "all")
	for _, want := range []string{"k8s.io/api " + oldest.clientGo, "k8s.io/client-go " + oldest.clientGo, controllerRuntime + " " + oldest.controllerRuntime} {
		if !strings.Contains(modules, "\n"+want+"\n") {
			t.Errorf("crcache does not require %s", want)
		}
	}
	if strings.Contains(modules, "\n"+project+" ") {
		t.Error("crcache requires the main module, and so all that it requires")
	}
}

func TestAnOperatorLinksLittle(t *testing.T) {
	t.Parallel()
	for pkg, unwanted := range map[string]string{
		".":           `cel-go|spf13/(cobra|viper)|kustomize`,
		"./informers": `cel-go|controller-runtime|watchconfig|client-go/(kubernetes|informers)$`,
	} {
		imports := run(t, cluster.Path("crcache"), nil, "go", "list", "-deps", pkg)
		if found := regexp.MustCompile(`(?m)^.*(`+unwanted+`).*`).FindAllString(imports, -1); len(found) > 0 {
			t.Errorf("%s imports %v", pkg, found)
		}
	}
}

func TestThePinnedPackagesHaveTheTreesCode(t *testing.T) {
	t.Parallel()
	fresh := t.TempDir()
	run(t, cluster.Path(), nil, "hack/pin.sh", fresh)
	if out, err := exec.CommandContext(t.Context(), "diff", "-rq", fresh, cluster.Path("crcache", "internal", "pinned")).CombinedOutput(); err != nil {
		t.Errorf("crcache/internal/pinned is out of date. Run make pin:\n%s", out)
	}
}

// fromGit returns the last commit, and the environment in which the go command fetches it from a git URL.
func fromGit(t *testing.T) (commit string, env []string) {
	t.Helper()
	repository := t.TempDir()
	run(t, repository, nil, "git", "init", "--quiet", "--bare", "--initial-branch=main")
	run(t, repository, nil, "git", "fetch", "--quiet", cluster.Path(), "HEAD:refs/heads/main")
	return run(t, repository, nil, "git", "rev-parse", "main"), []string{
		"GOPRIVATE=github.com/watchwright", "GOWORK=off", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + project,
	}
}

// A replace line in the main module's go.mod would make this fail.
func TestGoInstallFromAGitURL(t *testing.T) {
	t.Parallel()
	commit, env := fromGit(t)
	bin := t.TempDir()
	run(t, bin, append(env, "GOBIN="+bin), "go", "install", project+"/cmd/watchwright@"+commit)
	if out := run(t, bin, nil, filepath.Join(bin, "watchwright"), "validate", cluster.Path("examples", "trainer", "spec.yaml")); !strings.Contains(out, ": valid") {
		t.Errorf("the installed program printed %q", out)
	}
}

// This builds the last commit, not the working tree.
func TestAProgramOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	commit, env := fromGit(t)
	program := t.TempDir()
	write(t, filepath.Join(program, "main.go"), read(t, cluster.Path("examples", "operator", "main.go")))
	write(t, filepath.Join(program, "go.sum"), read(t, cluster.Path("examples", "operator", "go.sum")))
	run(t, program, env, "go", "mod", "init", "example.com/operator")
	ours := run(t, ".", nil, "go", "list", "-m", "-f", "{{.Version}}", controllerRuntime)
	run(t, program, env, "go", "get", project+"/crcache@"+commit, controllerRuntime+"@"+ours)
	run(t, program, env, "go", "build", "-mod=mod", "-o", "operator", ".")

	c, err := cluster.Start(t.Context(), cluster.Options{})
	cluster.Must(t, err)
	t.Cleanup(c.Stop)
	cluster.Must(t, c.ApplyFiles(t.Context(), "default", cluster.Path("examples", "operator", "objects.yaml")))
	user, err := c.NewUser(t.Context(),
		cluster.Rule("", "serviceaccounts", "list", "watch"), cluster.Rule("", "secrets", "list", "watch", "create"))
	cluster.Must(t, err)
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	operator, err := c.StartProcess(t.Context(), cluster.Command{Program: filepath.Join(program, "operator"), Args: []string{
		"-kubeconfig=" + user.Kubeconfig, "-spill-dir=" + t.TempDir(), "-metrics-address=" + address,
	}})
	cluster.Must(t, err)
	operator.EndWith(t)

	secrets := c.Kube.CoreV1().Secrets("default")
	var last types.UID
	for range 2 { // The second Secret shows that the deletion of the first caused an event.
		cluster.Eventually(t, func() error {
			secret, err := secrets.Get(t.Context(), "reporter-password", metav1.GetOptions{})
			if err != nil || secret.UID == last {
				return errors.Join(err, errors.New("there is no new Secret"))
			}
			// With no spec, the cache holds the unrelated Secret too.
			if err := expectMetric(t.Context(), address, `watchwright_cache_objects{kind="Secret"} 2`); err != nil {
				return err
			}
			last = secret.UID
			return nil
		})
		cluster.Must(t, secrets.Delete(t.Context(), "reporter-password", metav1.DeleteOptions{}))
	}
	cluster.Must(t, operator.Stop())
}

func expectMetric(ctx context.Context, address, line string) error {
	page, err := cluster.HTTPGet(ctx, "http://"+address+"/metrics")
	if err == nil && !strings.Contains(string(page), line+"\n") {
		return fmt.Errorf("the metrics lack %s", line)
	}
	return err
}
