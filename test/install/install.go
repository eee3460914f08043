// Package install runs helm and kubectl against a test cluster as a user would: by the commands in the manual,
// with Trainer's own chart and manifests.
package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

// The ways to install, as the comment in the first line of a block of the migration page names them.
const (
	WithHelm             = "# With Helm"
	WithKustomize        = "# With kustomize"
	TrainerFromHelm      = "# If Helm installed Trainer"
	TrainerFromKustomize = "# If kustomize installed Trainer"
)

// Namespace is where Trainer and its replacement run.
const Namespace = "kubeflow-system"

// releasedCommit is the version whose manifests users may already have installed.
const releasedCommit = "bc9a6fd"

const commandTimeout = 10 * time.Minute

// Shell runs commands in a temporary folder. In it, deploy is the repository's folder, released/deploy is that
// of the released commit, and trainer holds Trainer's manifests.
type Shell struct {
	dir string
	env []string
}

// NewShell returns a shell that is the cluster's administrator, with the variables of the migration page set.
func NewShell(t testing.TB, c *cluster.Cluster) *Shell {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		t.Fatal("these tests need helm on PATH: see https://helm.sh/docs/intro/install/, or run .ci/install")
	}
	kubectl, err := cluster.Program(t.Context(), "kubectl")
	cluster.Must(t, err)
	trainer, err := cluster.ModuleDir(t.Context(), cluster.TrainerCRDs.Tool, cluster.TrainerCRDs.Module)
	cluster.Must(t, err)
	dir := t.TempDir()
	s := &Shell{dir: dir, env: append(os.Environ(),
		"PATH="+filepath.Dir(kubectl)+string(os.PathListSeparator)+os.Getenv("PATH"),
		"KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+filepath.Join(dir, "cache"), "HELM_CACHE_HOME="+filepath.Join(dir, "cache"),
		"REPOSITORY=watchwright", "TAG=dev", "TRAINER_CHART=./trainer-chart",
	)}
	// Trainer's chart and manifests would download JobSet, and bring CRDs that the test cluster already has.
	s.Run(t, fmt.Sprintf(`
ln -s %[1]q/deploy deploy
mkdir released && git -C %[1]q archive %[3]s deploy | tar -x -C released
cp -r --no-preserve=mode %[2]q/charts/kubeflow-trainer trainer-chart
cp -r --no-preserve=mode %[2]q/manifests trainer
sed -i '/^dependencies:/,$d' trainer-chart/Chart.yaml
rm -r trainer-chart/templates/crd
sed -i '/third-party/d; /base\/crds/d' trainer/overlays/manager/kustomization.yaml`, cluster.Path(), trainer, releasedCommit))
	return s
}

// Try runs a script up to its first failing command, and returns what it printed. It also works in a test's cleanup.
func (s *Shell) Try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = s.dir, s.env, &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w from:\n%s\nwhich printed:\n%s%s", err, script, out, &stderr)
	}
	return string(out), err
}

// Run is Try for a script that must succeed.
func (s *Shell) Run(t testing.TB, script string) string {
	t.Helper()
	out, err := s.Try(script)
	cluster.Must(t, err)
	return out
}

// ApplyTrainer installs Trainer's controller, or applies it again as an upgrade or a GitOps sync would. It does not wait.
func (s *Shell) ApplyTrainer(t testing.TB, from string) {
	t.Helper()
	if from == TrainerFromHelm {
		s.Run(t, `helm upgrade --install kubeflow-trainer "$TRAINER_CHART" --reuse-values --create-namespace -n `+Namespace)
	} else {
		s.Run(t, "kubectl apply --server-side -k trainer/overlays/manager")
	}
}

var (
	heading    = regexp.MustCompile(`^(#{2,}) (.*)`)
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")
)

// Commands returns the shell blocks of a section of docs/trainer-migration.md, its subsections included. A block
// that starts with a comment is for one way to install, and is returned only if that comment is among ways.
func Commands(t testing.TB, title string, ways ...string) string {
	t.Helper()
	page, err := os.ReadFile(cluster.Path("docs", "trainer-migration.md"))
	cluster.Must(t, err)
	var section, script strings.Builder
	level := 0 // That of the section's heading, while we are in the section.
	for line := range strings.Lines(string(page)) {
		if h := heading.FindStringSubmatch(line); h != nil && h[2] == title {
			level = len(h[1])
		} else if h != nil && len(h[1]) <= level {
			break
		}
		if level > 0 {
			section.WriteString(line)
		}
	}
	for _, block := range shellBlock.FindAllStringSubmatch(section.String(), -1) {
		if first, _, _ := strings.Cut(block[1], "\n"); !strings.HasPrefix(first, "#") || slices.Contains(ways, first) {
			script.WriteString(block[1])
		}
	}
	if script.Len() == 0 {
		t.Fatalf("the migration page has no commands under %q for %q", title, ways)
	}
	return script.String()
}
