package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/enginetest"
)

var c *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &c, cluster.Options{}) }

const podSpec = "watches: [{name: pods, apiVersion: v1, kind: Pod, handlers: [log]}]"

// call runs a command line, checks its exit status, and returns what it wrote.
func call(t *testing.T, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut bytes.Buffer
	if got := execute(t.Context(), args, &out, &errOut); got != status {
		t.Fatalf("%v: exit status %d, want %d\n%s%s", args, got, status, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// contains does not count the spaces that line up a table.
func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestWrongUsageExitsWith2(t *testing.T) {
	for line, want := range map[string]string{
		"valdate":                               "Did you mean this? validate",
		"validate":                              "validate needs FILE",
		"explain Pod":                           "explain needs KIND and [NAMESPACE/]NAME",
		"version now":                           `unexpected argument "now"`,
		"completion dos":                        `"dos"`,
		"status -o xml":                         "must be table or json",
		"run":                                   `"spec" not set`,
		"run --sepc x":                          "did you mean --spec?",
		"run --spec x --shard 4/4":              "I from 0 to N-1",
		"run --spec x --shard /4":               "must be I/N",
		"run --spec x --log-level loud":         "debug, info, warn or error",
		"plan -spec x":                          "did you mean --spec?",
		"help nope":                             `"nope"`,
		"run --spec x --log-format xml":         "text or json",
		"run --spec x --kube-api-burst 5":       "needs --kube-api-qps",
		"run --spec x --config absent.yaml":     "settings file absent.yaml",
		"rbac --spec x -n Prod":                 "--namespace",
		"run --spec x --webhook-bind-address x": "needs --webhook-cert-dir or --webhook-cert-secret",

		"run --spec x --webhook-bind-address x --webhook-cert-secret s": "needs --webhook-hosts",
		"run --spec x --leader-elect-lease-duration 5s":                 "each longer than the last",
	} {
		_, stderr := call(t, 2, strings.Fields(line)...)
		contains(t, stderr, want, "--help")
	}
}

func TestValidate(t *testing.T) {
	good := enginetest.SpecFile(t, podSpec)
	stdout, _ := call(t, 0, "validate", good)
	contains(t, stdout, good+": valid (watches: 1, handlers: 1)")

	field := enginetest.SpecFile(t, strings.Replace(podSpec, "handlers", "handler", 1))
	handler := enginetest.SpecFile(t, strings.Replace(podSpec, "[log]", "[lgo]", 1))
	_, stderr := call(t, 1, "validate", field, good, handler, "absent.yaml")
	contains(t, stderr, field+`:3: watches[0].handler: unknown field; did you mean "handlers"?`,
		handler+`:3: watches[0].handlers[0]: unknown handler "lgo"; did you mean "log"?`, "absent.yaml: no such file")

	for kind, want := range map[string]string{"ConfigMpa": "did you mean ConfigMap?", "Deployment": "did you mean apiVersion apps/v1?"} {
		_, stderr = call(t, 0, "validate", enginetest.SpecFile(t, strings.Replace(podSpec, "Pod", kind, 1)))
		contains(t, stderr, "warning: watch pods: v1 has no built-in kind "+kind+"; "+want)
	}
}

func TestSettingsReachRequiredFlags(t *testing.T) {
	file := filepath.Join(t.TempDir(), "settings.yaml")
	cluster.Must(t, os.WriteFile(file, []byte("leader-elect: true\nlog-level: debug\nspec: "+enginetest.SpecFile(t, podSpec)), 0o600))
	t.Setenv("WATCHWRIGHT_SHARD", "1/2")
	stdout, _ := call(t, 0, "rbac", "--config", file)
	contains(t, stdout, "- pods", "- watchwright-0-of-2 - watchwright-1-of-2")
}

func TestVersionAndCompletion(t *testing.T) {
	stdout, _ := call(t, 0, "version")
	if flag, _ := call(t, 0, "--version"); flag != stdout || !strings.HasPrefix(stdout, "watchwright ") {
		t.Errorf("version prints %q, --version %q", stdout, flag)
	}
	stdout, _ = call(t, 0, "completion", "bash")
	contains(t, stdout, "__start_watchwright")
	stdout, _ = call(t, 0, "__complete", "plan", "-o", "")
	contains(t, stdout, "table json")
}

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	page, err := os.ReadFile(cluster.Path("docs", "command-line.md"))
	cluster.Must(t, err)
	for _, cmd := range rootCommand().Commands() {
		stdout, _ := call(t, 0, cmd.Name(), "--help")
		contains(t, stdout, "Examples:")
		if !bytes.Contains(page, []byte("`"+cmd.Name())) {
			t.Errorf("the page lacks %s", cmd.Name())
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !bytes.Contains(page, []byte("`--"+f.Name+"`")) {
				t.Errorf("the page lacks --%s", f.Name)
			}
		})
	}
}

func TestRender(t *testing.T) {
	runtimes, err := cluster.TrainerRuntimes.Objects(t.Context())
	cluster.Must(t, err)
	files := map[string]string{}
	for _, runtime := range runtimes {
		data, err := runtime.MarshalJSON()
		cluster.Must(t, err)
		files[runtime.GetName()], err = c.WriteFile("runtime", data)
		cluster.Must(t, err)
	}
	job, spec := cluster.Path("examples", "trainer", "trainjob.yaml"), cluster.Path("examples", "trainer", "spec.yaml")
	stdout, _ := call(t, 0, "render", job, files["deepspeed-distributed"], "--spec", spec)
	contains(t, stdout, "kind: JobSet", "kind: Secret", "slots=2")
	if objects, err := cluster.Decode(stdout); err != nil || len(objects) != 4 {
		t.Errorf("got %d objects, %v; want a snapshot, a Secret, a hostfile and a JobSet", len(objects), err)
	}
	_, stderr := call(t, 1, "render", job, files["torch-distributed"])
	contains(t, stderr, "spec.runtimeRef")
	_, stderr = call(t, 1, "render", job, job, "--spec", enginetest.SpecFile(t, podSpec))
	contains(t, stderr, "has no trainjob handler")
}
