package crcache

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

const project = "github.com/watchwright/watchwright"

func TestSupportedVersionsBuild(t *testing.T) {
	t.Parallel()
	_, line, _ := strings.Cut(manual(t), "\n| controller-runtime |")
	line, _, _ = strings.Cut(line, "\n")
	versions := regexp.MustCompile(`v0\.\d+\.\d+`).FindAllString(line, -1)
	module := cluster.Path("crcache")
	if oldest := run(t, module, nil, "go", "list", "-m", "-f", "{{.Version}}", controllerRuntime); len(versions) == 0 || versions[0] != oldest {
		t.Fatalf("the manual lists %v, and crcache/go.mod requires %s", versions, oldest)
	}
	for _, version := range versions {
		tmp := t.TempDir()
		modfile := "-modfile=" + write(t, filepath.Join(tmp, "go.mod"), read(t, module, "go.mod"))
		write(t, filepath.Join(tmp, "go.sum"), read(t, module, "go.sum")+read(t, "go.sum"))
		run(t, module, nil, "go", "mod", "edit", modfile, "-require="+controllerRuntime+"@"+version)
		run(t, module, nil, "go", "build", modfile, "-mod=mod", ".", controllerRuntime+"/pkg/manager")
		if got := run(t, module, nil, "go", "list", modfile, "-m", "-f", "{{.Version}}", controllerRuntime); got != version {
			t.Errorf("built with %s, want %s", got, version)
		}
	}
}

func TestAnOperatorLinksNoHandlerAndNoCommandLine(t *testing.T) {
	t.Parallel()
	unwanted := regexp.MustCompile(`(?m)^(` + project + `/(handlers|cli|engine$)|github.com/spf13/(cobra|viper)|sigs.k8s.io/kustomize).*`)
	if found := unwanted.FindAllString(run(t, cluster.Path("crcache"), nil, "go", "list", "-deps", "."), -1); len(found) > 0 {
		t.Errorf("crcache imports %v", found)
	}
}

// An operator ignores the replace line in crcache/go.mod, and gets the commit of the main module that it requires.
func TestThePinnedCommitHasTheTreesCode(t *testing.T) {
	t.Parallel()
	module := cluster.Path("crcache")
	version := run(t, module, nil, "go", "list", "-m", "-f", "{{.Version}}", project)
	commit := version[strings.LastIndex(version, "-")+1:]
	run(t, module, nil, "git", "merge-base", "--is-ancestor", commit, "HEAD")

	diff := []string{"diff", "--name-only", commit, "--", "go.mod", ":(exclude)*_test.go"}
	for pkg := range strings.FieldsSeq(run(t, module, nil, "go", "list", "-deps", ".")) {
		if dir, ours := strings.CutPrefix(pkg, project+"/"); ours && dir != "crcache" {
			diff = append(diff, ":(glob)"+dir+"/*.go", ":(glob)"+dir+"/*.txt")
		}
	}
	if changed := run(t, cluster.Path(), nil, "git", diff...); changed != "" {
		t.Errorf("crcache/go.mod requires commit %s, and these have changed since. Commit them to main, and run make pin:\n%s", commit, changed)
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
		cluster.Rule("", "serviceaccounts", "list", "watch"), cluster.Rule("", "secrets", "get", "list", "watch", "create", "patch"))
	cluster.Must(t, err)
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	operator, err := c.StartProcess(t.Context(), cluster.Command{Program: filepath.Join(program, "operator"), Args: []string{
		"-kubeconfig=" + user.Kubeconfig, "-spec=" + cluster.Path("examples", "operator", "spec.yaml"), "-metrics-address=" + address,
	}})
	cluster.Must(t, err)
	operator.EndWith(t)

	secrets := c.Kube.CoreV1().Secrets("default")
	var last types.UID
	for range 2 { // The second Secret shows that the deletion of the first caused an event.
		cluster.Eventually(t, func() error {
			secret, err := secrets.Get(t.Context(), "reporter-password", metav1.GetOptions{})
			if err != nil || secret.UID == last || secret.Labels["example.com/account"] != "reporter" {
				return errors.Join(err, errors.New("there is no new Secret with the label"))
			}
			if err := expectMetric(t.Context(), address, `watchwright_cache_objects{kind="Secret"} 1`); err != nil {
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
