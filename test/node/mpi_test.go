//go:build node

package node

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// mpiImage has Debian's Open MPI and OpenSSH, laid out as Trainer's stock MPI runtimes expect.
var mpiImage = Image{Name: "images.test/mpi:1", Fill: func(t *Tree) {
	t.Busybox()
	t.Programs("/usr/sbin/sshd", "/usr/bin/ssh", "/usr/bin/orted", "/usr/bin/getent")
	t.Program("/usr/bin/mpirun", "/usr/bin/mpirun.openmpi")
	t.Copy("/usr/share/openmpi", "/usr/share/openmpi")
	plugins, err := filepath.Glob("/usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi3/mca_*.so")
	t.Check(err)
	// Without the plugins for special hardware and file systems, the image is a third of the size.
	t.Programs(slices.DeleteFunc(plugins, regexp.MustCompile(`ucx|ofi|psm|openib|avx|romio|_(atomic|memheap|scoll|sshmem)_`).MatchString)...) //nolint:misspell // These are the names of Open MPI's frameworks.

	program := filepath.Join(t.Dir, "allreduce")
	_, err = output(exec.Command("mpicc.openmpi", "-o", program, cluster.Path("test", "interop", "dropin", "testdata", "allreduce.c")))
	t.Check(err)
	t.Program("/allreduce", program)

	t.Write("/etc/passwd", "root:*:0:0::/root:/bin/sh\nmpiuser:*:1000:1000::/home/mpiuser:/bin/sh\n")
	t.Write("/etc/group", "root:*:0:\nmpiuser:*:1000:\n")
	t.Mkdir(os.ModeSticky|0o777, "/tmp")
	// As in MPI images, any host key is accepted, and so are the modes of a Secret volume.
	t.Write("/etc/ssh/ssh_config", "Port 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nBatchMode yes\n")
	t.Write("/home/mpiuser/.sshd_config", "Port 2222\nStrictModes no\nHostKey /home/mpiuser/.ssh/id_rsa\nPidFile none\n")
	// Ranks that spin while they wait would starve each other of the node's two CPUs.
	t.Write("/etc/openmpi/openmpi-mca-params.conf", "mpi_yield_when_idle = 1\nhwloc_base_binding_policy = none\n")
}}

// The command names no host and no key: they come from the hostfile and the Secret that Watchwright makes.
// It waits for DNS, because the launcher can start before its own name resolves, and mpirun then fails.
const mpiJob = `
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: sum}
spec:
  runtimeRef: {name: deepspeed-distributed}
  trainer:
    image: images.test/mpi:1
    numNodes: 3
    numProcPerNode: 2
    command:
      - sh
      - -c
      - |
        while read -r host slots; do until getent hosts "$host"; do sleep 1; done; done <"$OMPI_MCA_orte_default_hostfile"
        exec mpirun /allreduce
`

func TestMPIJobCompletes(t *testing.T) {
	n.Import(t, mpiImage)
	deployTrainer(t, "overlays/trainer")
	ns := n.Namespace(t)
	n.MustApply(t, ns, mpiJob)

	// JobSet deletes the workers once the launcher has succeeded, so their logs are followed from the start.
	var workers []corev1.Pod
	n.Eventually(t, func() error {
		workers = n.Pods(t, ns, "jobset.sigs.k8s.io/replicatedjob-name=node")
		if len(workers) != 2 || slices.ContainsFunc(workers, func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning }) {
			return errors.New("two workers are not running yet")
		}
		return nil
	})
	var workerLogs []io.Reader
	for _, pod := range workers {
		log, err := n.Kube.CoreV1().Pods(ns).GetLogs(pod.Name, &corev1.PodLogOptions{Follow: true}).Stream(t.Context())
		cluster.Must(t, err)
		defer log.Close()
		workerLogs = append(workerLogs, log)
	}
	waitForCondition(t, ns, "sum", "Complete=True")

	launchers := n.Pods(t, ns, "jobset.sigs.k8s.io/replicatedjob-name=launcher")
	if len(launchers) != 1 {
		t.Fatalf("the job had %d launchers, want 1", len(launchers))
	}
	if status := launchers[0].Status.ContainerStatuses[0]; status.RestartCount != 0 {
		log, err := n.Kube.CoreV1().Pods(ns).GetLogs(launchers[0].Name, &corev1.PodLogOptions{Previous: true}).DoRaw(t.Context())
		t.Fatalf("the launcher's first attempt failed: %v\nIts log (error: %v):\n%s", status.LastTerminationState.Terminated, err, log)
	}
	// Six ranks add up 1 to 6.
	var want []string
	for _, host := range []string{"sum-launcher-0-0", "sum-node-0-0", "sum-node-0-1"} {
		want = append(want, "result: "+host+" has 21", "result: "+host+" has 21")
	}
	got := regexp.MustCompile(`result: .*`).FindAllString(n.Log(t, launchers[0]), -1)
	if diff := cmp.Diff(want, slices.Sorted(slices.Values(got))); diff != "" {
		t.Errorf("the ranks' results (-want +got):\n%s", diff)
	}

	secret, err := n.Kube.CoreV1().Secrets(ns).Get(t.Context(), "sum-mpi-ssh-auth", metav1.GetOptions{})
	cluster.Must(t, err)
	key, _, _, _, err := ssh.ParseAuthorizedKey(secret.Data["ssh-publickey"])
	cluster.Must(t, err)
	login := regexp.MustCompile(`Accepted publickey for mpiuser from .* ` + regexp.QuoteMeta(ssh.FingerprintSHA256(key)))
	for i, log := range workerLogs {
		if !login.MatchReader(bufio.NewReader(log)) {
			t.Errorf("%s logged no login with the job's key", workers[i].Name)
		}
	}
}
