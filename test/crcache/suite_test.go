package crcache

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

const controllerRuntime = "sigs.k8s.io/controller-runtime"

// run runs a command in a folder, and returns its standard output.
func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, cluster.Tail(string(out), 200), &stderr)
	}
	return strings.TrimSpace(string(out))
}

func read(t *testing.T, elem ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(elem...))
	cluster.Must(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	cluster.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func manual(t *testing.T) string { return read(t, cluster.Path("docs", "crcache.md")) }

// The cases that cannot apply, and how many of each the suite has. The manual gives the reasons.
var notApplicable = map[string]int{
	"should not deep copy the object if UnsafeDisableDeepCopy is enabled": 3,
	"with GetOptions should be able to change object in informer cache":   3,
	"should be able to get informer for the object without blocking":      3,
}

// These two plain tests of the suite also replace the informer with a fake.
var notApplicableTests = []string{"TestReaderWaitsForCacheSync", "TestIndexFieldDoesNotBlock"}

// awaitDefaultService is added to the suite. Some of its cases need the Service that the API server creates just after it starts.
const awaitDefaultService = `
var _ = BeforeEach(func(ctx SpecContext) {
	Eventually(func() error {
		return clientset.CoreV1().RESTClient().Get().Namespace("default").Resource("services").Name("kubernetes").Do(ctx).Error()
	}).Should(Succeed())
})
`

// The files are those of package cache_test. The package's other test files call its unexported functions.
func TestControllerRuntimesSuite(t *testing.T) {
	t.Parallel()
	from := filepath.Join(run(t, ".", nil, "go", "list", "-m", "-f", "{{.Dir}}", controllerRuntime), "pkg", "cache")
	tmp, overlay := t.TempDir(), map[string]string{}
	constructor := regexp.MustCompile(`\bcache\.New\b`)
	for _, file := range []string{"cache_suite_test.go", "cache_test.go", "informer_cache_test.go"} {
		text := strings.Replace(read(t, from, file), "\npackage cache_test\n", "\npackage suite\n", 1)
		if file == "cache_suite_test.go" {
			text += awaitDefaultService
		}
		overlay[cluster.Path("test", "crcache", "suite", file)] = write(t, filepath.Join(tmp, file), constructor.ReplaceAllString(text, "New"))
	}
	overlayJSON, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	cluster.Must(t, err)

	report := filepath.Join(tmp, "report.json")
	args := []string{
		"test", "-count=1", "-vet=off", "-overlay=" + write(t, filepath.Join(tmp, "overlay.json"), string(overlayJSON)), "./suite",
		"-skip=" + strings.Join(notApplicableTests, "|"), "-ginkgo.no-color", "-ginkgo.json-report=" + report,
	}
	for text := range notApplicable {
		args = append(args, "-ginkgo.skip="+text)
	}
	// The suite gives an event one second, which a busy machine can miss.
	env := []string{"GOMEGA_DEFAULT_EVENTUALLY_TIMEOUT=30s", "USE_EXISTING_CLUSTER=false", "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT=3m"}
	for name, variable := range map[string]string{"etcd": "TEST_ASSET_ETCD", "kube-apiserver": "TEST_ASSET_KUBE_APISERVER"} {
		path, err := cluster.Program(t.Context(), name)
		cluster.Must(t, err)
		env = append(env, variable+"="+path)
	}
	run(t, ".", env, "go", args...)

	var suites []struct {
		SpecReports []struct{ LeafNodeType, State string }
	}
	cluster.Must(t, json.Unmarshal([]byte(read(t, report)), &suites))
	states, skipped := map[string]int{}, 0
	for _, spec := range suites[0].SpecReports {
		if spec.LeafNodeType == "It" {
			states[spec.State]++
		}
	}
	mentions := append([]string{fmt.Sprintf("%d of its %d cases", states["passed"], states["passed"]+states["skipped"])}, notApplicableTests...)
	for text, count := range notApplicable {
		mentions, skipped = append(mentions, text), skipped+count
	}
	if states["skipped"] != skipped {
		t.Errorf("the cases ended as %v, want %d skipped", states, skipped)
	}
	for _, text := range mentions {
		if !strings.Contains(manual(t), text) {
			t.Errorf("docs/crcache.md does not say %q", text)
		}
	}
}
