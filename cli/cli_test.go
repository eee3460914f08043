package cli

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/trainercmd"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/log"
	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/handlers/trainjob"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

var c *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &c, cluster.Options{}) }

const podSpec = "watches: [{name: pods, apiVersion: v1, kind: Pod, handlers: [log]}]"

// call runs a command line, checks its exit status, and returns what it wrote.
func call(t *testing.T, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var registry engine.Registry
	registry.Register("log", log.New)
	registry.Register("mpi", mpi.New)
	registry.Register("trainjob", trainjob.New)
	return callRoot(t, rootCommand("watchwright", &registry, trainercmd.Add), status, args...)
}

func callRoot(t *testing.T, root *cobra.Command, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut bytes.Buffer
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&errOut)
	if got := execute(t.Context(), root); got != status {
		t.Fatalf("%v: exit status %d, want %d\n%s%s", args, got, status, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// contains ignores the spaces that align a table.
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
		"rbac --spec=":                          `"spec" not set`,
		"run --spec-selector a=b=c":             "is not a label selector",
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
		"run --spec x --metrics-auth":                                   "needs --metrics-secure",
		"run --spec x --metrics-cert-dir x":                             "needs --metrics-secure",
		"run --spec x --tls-min-version VersionTLS10":                   "VersionTLS12 or VersionTLS13",
		"run --spec x --tls-cipher-suites TLS_RSA_WITH_RC4_128_SHA":     "is insecure",
		"run --spec x --tls-cipher-suites TLS_AES_128_GCM_SHA265":       `did you mean "TLS_AES_128_GCM_SHA256"?`,
		"run --spec x --tls-cipher-suites TLS_AES_256_GCM_SHA384":       "cannot be turned off",
		"run --spec x --leader-elect-lease-duration 5s":                 "each longer than the last",
	} {
		_, stderr := call(t, 2, strings.Fields(line)...)
		contains(t, stderr, want, "--help")
	}
}

func TestValidate(t *testing.T) {
	good := testengine.SpecFile(t, podSpec)
	stdout, _ := call(t, 0, "validate", good)
	contains(t, stdout, good+": valid (watches: 1, handlers: 1)")

	field := testengine.SpecFile(t, strings.Replace(podSpec, "handlers", "handler", 1))
	handler := testengine.SpecFile(t, strings.Replace(podSpec, "[log]", "[lgo]", 1))
	_, stderr := call(t, 1, "validate", field, good, handler, "absent.yaml")
	contains(t, stderr, field+`:3: watches[0].handler: unknown field; did you mean "handlers"?`,
		handler+`:3: watches[0].handlers[0]: unknown handler "lgo"; did you mean "log"?`, "absent.yaml: no such file")

	for kind, want := range map[string]string{"ConfigMpa": "did you mean ConfigMap?", "Deployment": "did you mean apiVersion apps/v1?"} {
		_, stderr = call(t, 0, "validate", testengine.SpecFile(t, strings.Replace(podSpec, "Pod", kind, 1)))
		contains(t, stderr, "warning: watch pods: v1 has no built-in kind "+kind+"; "+want)
	}

	_, stderr = call(t, 0, "validate", testengine.SpecFile(t, strings.Replace(podSpec, "kind: Pod", `kind: Pod, when: "object.metadata.labels.a == 'b'"`, 1)))
	contains(t, stderr, "warning: watch pods: when only saves work and selects nothing", "use labelSelector")
}

func TestSettingsReachRequiredFlags(t *testing.T) {
	file := filepath.Join(t.TempDir(), "settings.yaml")
	cluster.Must(t, os.WriteFile(file, []byte("leader-elect: true\nlog-level: debug\nspec: "+testengine.SpecFile(t, podSpec)), 0o600))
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

// The program is asked through shell completion, so that the commands which it adds are covered too.
func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	page, err := os.ReadFile(cluster.Path("docs", "command-line.md"))
	cluster.Must(t, err)
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	output := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), binary, args...).Output()
		cluster.Must(t, err)
		return string(out)
	}
	complete := func(args ...string) []string {
		words := strings.Fields(output(append([]string{cobra.ShellCompNoDescRequestCmd}, args...)...))
		return words[:len(words)-1] // The last is a directive for the shell.
	}
	commands := complete("")
	contains(t, strings.Join(commands, " "), "render", "run")
	for _, name := range commands {
		if name == "help" || name == "completion" {
			continue
		}
		help := output(name, "--help")
		contains(t, help, "Examples:")
		if !bytes.Contains(page, []byte("`"+name)) {
			t.Errorf("the page lacks %s", name)
		}
		_, flags, found := strings.Cut(help, "\nFlags:")
		if !found {
			t.Errorf("the help of %s lists no flags", name)
		}
		for _, flag := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`).FindAllStringSubmatch(flags, -1) {
			if flag[1] != "--help" && !bytes.Contains(page, []byte("`"+flag[1]+"`")) {
				t.Errorf("the page lacks %s of %s", flag[1], name)
			}
		}
	}
}

func TestAProgramOfYourOwn(t *testing.T) {
	var registry engine.Registry
	registry.Register("mine", log.New)
	root := func() *cobra.Command {
		return rootCommand("greeter", &registry, WithVersion("v1.2.3"), func(root *cobra.Command, _ *engine.Registry) {
			greet := &cobra.Command{Use: "greet", Args: cobra.NoArgs}
			whom := greet.Flags().String("whom", "", "")
			greet.RunE = func(*cobra.Command, []string) error { return errors.New("cannot find " + *whom) }
			root.AddCommand(greet)
		})
	}
	t.Setenv("WATCHWRIGHT_WHOM", "anyone")
	for _, tc := range []struct {
		status int
		args   []string
		want   string
	}{
		{0, []string{"validate", testengine.SpecFile(t, strings.Replace(podSpec, "log", "mine", 1))}, "valid"},
		{1, []string{"validate", testengine.SpecFile(t, podSpec)}, `unknown handler "log"`},
		{0, []string{"--version"}, "greeter version v1.2.3 (go"},
		{0, []string{"plan", "--help"}, "Examples: greeter plan --spec"},
		{1, []string{"greet"}, "cannot find anyone"},
		{2, []string{"greet", "twice"}, `See "greeter greet --help"`},
		{2, []string{"render"}, "unknown command"},
	} {
		stdout, stderr := callRoot(t, root(), tc.status, tc.args...)
		contains(t, stdout+stderr, tc.want)
	}
}

func TestLinksNoHandler(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	cluster.Must(t, err)
	contains(t, string(deps), "watchwright/engine")
	if found := regexp.MustCompile(`.*(watchwright/handlers|kustomize).*`).Find(deps); found != nil {
		t.Errorf("package cli imports %s", found)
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
	stdout, _ := call(t, 0, "trainjob", "render", job, files["deepspeed-distributed"], "--spec", spec)
	contains(t, stdout, "kind: JobSet", "kind: Secret", "slots=2")
	if objects, err := cluster.Decode(stdout); err != nil || len(objects) != 4 {
		t.Errorf("got %d objects, %v; want a snapshot, a Secret, a hostfile and a JobSet", len(objects), err)
	}
	text, err := os.ReadFile(job)
	cluster.Must(t, err)
	_, stderr := call(t, 0, "trainjob", "render", testengine.SpecFile(t, strings.Replace(string(text), "numNodes: 3", "numNodes: 0", 1)), files["deepspeed-distributed"])
	contains(t, stderr, "Warning: spec.trainer.numNodes is 0")
	_, stderr = call(t, 1, "trainjob", "render", job, files["torch-distributed"])
	contains(t, stderr, "spec.runtimeRef")
	_, stderr = call(t, 1, "trainjob", "render", job, job, "--spec", testengine.SpecFile(t, podSpec))
	contains(t, stderr, "has no trainjob handler")
}
