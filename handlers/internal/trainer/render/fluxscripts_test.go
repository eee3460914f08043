package render

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"
)

// standIn records each call in a file of its own, with a NUL after every argument. "flux start" fails
// $FAILURES times, and then runs what follows "flux run" and its options.
const standIn = `#!/bin/bash
n=0; while [[ -e $ROOT/call-$n ]]; do n=$((n + 1)); done
printf '%s\0' "$@" >"$ROOT/call" && mv "$ROOT/call" "$ROOT/call-$n"
if [[ $1 == R ]]; then echo resources; exit; fi
if ((n <= ${FAILURES:-0})); then exit 1; fi
shift; while [[ $1 == --broker-opts=* ]]; do shift; done
if (($# == 0)); then exec ${IDLE:-true}; fi
shift 2; while [[ $1 == -* ]]; do shift 2; done
exec "$@"
`

var base = fluxJob{Name: "train", Namespace: "team", Nodes: 3, TasksPerNode: 2}

// pod is a folder laid out as a pod's mounts are, in which init.sh has run.
type pod struct {
	t    *testing.T
	root string
}

func newPod(t *testing.T, job fluxJob) pod {
	t.Helper()
	p := pod{t, t.TempDir()}
	initSh, entrypointSh := fluxScripts(p.root, job)
	for name, text := range map[string]string{
		"init.sh": initSh, "entrypoint.sh": entrypointSh, "curve/curve.cert": "the key",
		"opt/software/flux-core/flux":                            standIn,
		"opt/views/._view/abc/lib/python3.11/site-packages/a.py": "",
		"opt/views/._view/abc/bin/other":                         "",
		"bin/sleep":                                              "#!/bin/sh\n",
	} {
		p.must(os.MkdirAll(filepath.Dir(p.path(name)), 0o755))
		p.must(os.WriteFile(p.path(name), []byte(text), 0o755))
	}
	p.must(os.Symlink(p.path("opt/software/flux-core/flux"), p.path("opt/views/._view/abc/bin/flux")))
	if out, err := exec.CommandContext(t.Context(), "/bin/bash", p.path("init.sh")).CombinedOutput(); err != nil {
		t.Fatalf("init.sh: %v\n%s", err, out)
	}
	// The trainer container has none of the first image.
	p.must(errors.Join(os.RemoveAll(p.path("opt/views")), os.RemoveAll(p.path("opt/software/flux-core"))))
	return p
}

func (p pod) path(name string) string { return filepath.Join(p.root, name) }

func (p pod) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p pod) read(name string) string {
	p.t.Helper()
	data, err := os.ReadFile(p.path(name))
	p.must(err)
	return string(data)
}

func (p pod) call(n string) []string {
	p.t.Helper()
	return strings.Split(strings.TrimSuffix(p.read("call-"+n), "\x00"), "\x00")
}

func (p pod) command(host string, argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	p.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "/bin/bash", append([]string{p.path("entrypoint.sh")}, argv...)...)
	cmd.Dir, cmd.Stderr = p.root, p.t.Output()
	cmd.Env = []string{"HOSTNAME=" + host, "ROOT=" + p.root, "PATH=" + p.path("bin") + ":/usr/bin:/bin"}
	return cmd
}

func (p pod) run(host string, argv ...string) string {
	p.t.Helper()
	out, err := p.command(host, argv...).Output()
	p.must(err)
	return string(out)
}

// initialProgram is what the first broker was told to run.
func (p pod) initialProgram() []string {
	return slices.DeleteFunc(p.call("1")[1:], func(s string) bool { return strings.HasPrefix(s, "--broker-opts=") })
}

func TestArgumentsArriveWordForWord(t *testing.T) {
	words := []string{"two words", "", "it's", `"quoted"`, "$HOME", "$(touch made)", "`touch made`", "a;b", "*", "line\nbreak", `\`, "-n"}
	got := newPod(t, base).run("train-node-0-0", append([]string{"printf", `%s\0`}, words...)...)
	if want := strings.Join(words, "\x00") + "\x00"; got != want {
		t.Errorf("the command got %q, want %q", got, want)
	}
}

func TestFailedTrainingFailsThePod(t *testing.T) {
	cmd := newPod(t, base).command("train-node-0-0", "bash", "-c", "true\nexit 42")
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != 42 {
		t.Errorf("got %v, want exit status 42", err)
	}
}

func TestFluxResourcesAndTasks(t *testing.T) {
	for name, tc := range map[string]struct {
		job                  fluxJob
		lead, resources, run string
	}{
		"CPUs": {base, "train-node-0-0", "--hosts=train-node-0-[0-2] --cores=0-1", "-N 3 -n 6"},
		"one of everything": {
			fluxJob{Name: "a", Namespace: "b", JobName: "fit", Nodes: 1, TasksPerNode: 1, GPUsPerNode: 1},
			"a-fit-0-0.a.b.svc.example", "--hosts=a-fit-0-[0] --cores=0 --gpus=0", "-N 1 -n 1 -g 1",
		},
		"GPUs are divided": {
			fluxJob{Name: "a", Namespace: "b", Nodes: 2, TasksPerNode: 4, GPUsPerNode: 8},
			"a-node-0-0", "--hosts=a-node-0-[0-1] --cores=0-3 --gpus=0-7", "-N 2 -n 8 -g 2",
		},
		"too few GPUs are shared": {
			fluxJob{Name: "a", Namespace: "b", Nodes: 2, TasksPerNode: 4, GPUsPerNode: 2},
			"a-node-0-0", "--hosts=a-node-0-[0-1] --cores=0-3 --gpus=0-1", "-N 2 -n 8 -o gpu-affinity=off",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, tc.job)
			p.run(tc.lead, "true")
			got := []string{strings.Join(p.call("0"), " "), strings.Join(p.initialProgram(), " ")}
			if diff := cmp.Diff([]string{"R encode " + tc.resources, "flux run " + tc.run + " true"}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestNoCommandLeavesABareBroker(t *testing.T) {
	p := newPod(t, base)
	p.run("train-node-0-0")
	if got := p.initialProgram(); len(got) > 0 {
		t.Errorf("the broker runs %q", got)
	}
}

func TestOtherPodsRetryAndRunNoCommand(t *testing.T) {
	p := newPod(t, base)
	cmd := p.command("train-node-0-1", "echo", "ran")
	cmd.Env = append(cmd.Env, "FAILURES=2")
	out, err := cmd.Output()
	p.must(err)
	if calls, _ := filepath.Glob(p.path("call-*")); len(calls) != 4 || len(out) > 0 {
		t.Errorf("got calls %v and output %q, want one to encode, three to start and no output", calls, out)
	}
}

func TestOtherPodsStopWhenAsked(t *testing.T) {
	p := newPod(t, base)
	cmd := p.command("train-node-0-1")
	cmd.Env = append(cmd.Env, "IDLE=/bin/sleep 120")
	p.must(cmd.Start())
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(p.path("call-1")); err == nil {
			break
		}
	}
	p.must(cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 143 {
		t.Errorf("got %v, want exit status 143", err)
	}
}

func TestEnvironmentAndCertificate(t *testing.T) {
	p := newPod(t, base)
	p.run("train-node-0-0", "true") // A restarted container finds what the last one left.
	if got, want := p.run("train-node-0-0", "printenv", "PYTHONPATH"), p.path("mnt/flux/view/lib/python3.11/site-packages\n"); got != want {
		t.Errorf("PYTHONPATH is %q, want %q", got, want)
	}
	const cert = "mnt/flux/config/etc/curve/curve.cert"
	info, err := os.Stat(p.path(cert))
	p.must(err)
	if info.Mode() != 0o600 || p.read(cert) != "the key" {
		t.Errorf("the certificate has mode %v and holds %q", info.Mode(), p.read(cert))
	}
}

func TestSettingsStayText(t *testing.T) {
	job := base
	job.Subdomain = "ring"
	job.NetworkDevice = `eth0'; touch made; '$(touch made)\`
	job.QueuePolicy = "easy\"\n[access]\nEOF\n\x00é"
	var got struct {
		Bootstrap struct {
			Bind    string `toml:"default_bind"`
			Connect string `toml:"default_connect"`
			Hosts   []struct{ Host string }
		}
		Scheduler map[string]string `toml:"sched-fluxion-qmanager"`
	}
	p := newPod(t, job)
	p.must(toml.Unmarshal([]byte(p.read("mnt/flux/config/etc/flux/config/broker.toml")), &got))
	want := []string{"tcp://" + job.NetworkDevice + ":%p", "tcp://%h.ring.team.svc:%p", "train-node-0-[0-2]", job.QueuePolicy}
	b := got.Bootstrap
	if diff := cmp.Diff(want, []string{b.Bind, b.Connect, b.Hosts[0].Host, got.Scheduler["queue-policy"]}); diff != "" {
		t.Error(diff)
	}
}
