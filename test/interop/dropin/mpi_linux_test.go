//go:build interop

package dropin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// rootRuntime is shaped like the stock one, but runs as root, and its launcher takes no ranks.
const rootRuntime = `
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: as-root}
spec:
  mlPolicy: {mpi: {}}
  template:
    spec:
      successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
      replicatedJobs:
        - name: node
          template: {spec: {template: {spec: {containers: [{name: node, image: mpi, command: [/usr/sbin/sshd, -De]}]}}}}
        - name: launcher
          dependsOn: [{name: node, status: Ready}]
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec: {template: {spec: {containers: [{name: node, image: mpi}]}}}
---`

type implementation struct {
	name, version, annotation string
	mpicc, mpirun, prefix     string
	// options keep ranks on TCP, as hosts that share a kernel could be taken for one. They name no host.
	options string
}

// environment finds one of the conda environments that .ci/install makes.
func environment(t *testing.T, name string) string {
	variable := "TEST_" + strings.ToUpper(name)
	prefix, err := filepath.EvalSymlinks(cmp.Or(os.Getenv(variable), cmp.Or(os.Getenv("CI_PREFIX"), "/opt/watchwright-ci")+"-"+name))
	if err != nil {
		t.Fatalf("%v: run .ci/install, or set %s to a conda environment like the one it makes", err, variable)
	}
	return prefix
}

func implementations(t *testing.T) []implementation {
	five, mpich := environment(t, "openmpi5"), environment(t, "mpich")
	const open = "--allow-run-as-root --bind-to none --mca pml ob1 --mca btl tcp,self --mca mpi_yield_when_idle 1"
	return []implementation{
		{"Open MPI 4", ") 4.", "", "/usr/bin/mpicc.openmpi", "/usr/bin/mpirun.openmpi", "", open},
		{"Open MPI 5", ") 5.", "", five + "/bin/mpicc", five + "/bin/mpirun", five, open},
		{"MPICH", "HYDRA", "watchwright.dev/mpi-implementation: MPICH,", mpich + "/bin/mpicc", mpich + "/bin/mpirun", mpich, "-genv UCX_TLS tcp,self"},
	}
}

func (m implementation) compile(t *testing.T) string {
	if out, err := exec.CommandContext(t.Context(), m.mpirun, "--version").Output(); !strings.Contains(string(out), m.version) {
		t.Fatalf("%s is not %s (%q, %v): run .ci/install", m.mpirun, m.name, out, err)
	}
	program := filepath.Join(t.TempDir(), "allreduce")
	cmd := exec.CommandContext(t.Context(), m.mpicc, "-o", program, "testdata/allreduce.c")
	if m.prefix != "" {
		cmd.Args = append(cmd.Args, "-Wl,-rpath,"+m.prefix+"/lib")
	}
	cmd.Env = append(os.Environ(), "OMPI_CC=gcc", "MPICH_CC=gcc")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: run .ci/install\n%s", m.mpicc, err, out)
	}
	return program
}

// launch runs a TrainJob of three hosts with two slots each, and returns its launcher once that has ended.
func (m implementation) launch(t *testing.T, program, runtime, annotations string, workers int) (job, *container) {
	command, err := json.Marshal(strings.Fields("mpirun " + m.options + " /usr/bin/allreduce"))
	cluster.Must(t, err)
	j := job{t, c.Namespace(t), "sum"}
	c.MustApply(t, j.namespace, rootRuntime+fmt.Sprintf(`
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: sum, annotations: {%s}}
spec:
  runtimeRef: %s
  trainer: {numNodes: 3, numProcPerNode: 2, command: %s}
`, m.annotation+annotations, runtime, command))

	n := newNode(t, m.mpirun, program, m.prefix)
	for _, pod := range j.waitPods("node", workers) {
		worker := n.start(pod)
		cluster.Eventually(t, func() error {
			if !strings.Contains(worker.output(), "Server listening") {
				return errors.New("sshd is not listening")
			}
			return nil
		})
		setPhase(t, pod, corev1.PodRunning)
	}
	launcher := n.start(j.waitPods("launcher", 1)[0])
	select {
	case <-launcher.done:
	case <-time.After(cluster.Patience):
		t.Fatal("mpirun has not ended")
	}
	return j, launcher
}

func TestRealMPI(t *testing.T) {
	startWatchwright(t)
	const stock, asRoot = "{name: deepspeed-distributed}", "{name: as-root, kind: TrainingRuntime}"
	for _, m := range implementations(t) {
		program := m.compile(t)
		for name, tc := range map[string]struct {
			runtime, annotations, third string
			workers                     int
		}{
			"stock runtime": {stock, "", "sum-launcher-0-0", 2},
			"root":          {asRoot, `watchwright.dev/ssh-key-mode: "0600"`, "sum-node-0-2", 3},
		} {
			t.Run(m.name+" "+name, func(t *testing.T) {
				j, launcher := m.launch(t, program, tc.runtime, tc.annotations, tc.workers)
				cluster.Must(t, launcher.err)
				var want []string
				for _, host := range []string{"sum-node-0-0", "sum-node-0-1", tc.third} {
					want = append(want, "result: "+host+" has 21", "result: "+host+" has 21")
				}
				got := regexp.MustCompile(`result: .*`).FindAllString(launcher.output(), -1)
				equal(t, "the ranks' results", slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))

				setPhase(t, launcher.pod, corev1.PodSucceeded)
				j.waitCondition("Complete", "True")
			})
		}
		if m.name == "Open MPI 4" {
			t.Run("ssh refuses root the default key mode", func(t *testing.T) {
				_, launcher := m.launch(t, program, asRoot, "", 3)
				if launcher.err == nil || !strings.Contains(launcher.output(), "UNPROTECTED PRIVATE KEY FILE") {
					t.Errorf("mpirun ended with %v", launcher.err)
				}
			})
		}
	}
}
