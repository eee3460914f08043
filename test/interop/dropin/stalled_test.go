//go:build interop

package dropin

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestTheManualsScriptClearsStalled(t *testing.T) {
	ours, ns := startWatchwright(t), c.Namespace(t)
	for name, suspend := range map[string]string{"only": "false", "second": "true"} {
		// A ConfigMap with the hostfile's name stalls an MPI job.
		c.MustApply(t, ns, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"-mpi-hostfile}}")
		j := submit(t, ns, name, "runtimeRef: "+stockMPI+", suspend: "+suspend)
		j.waitCondition("Stalled", metav1.ConditionTrue)
	}
	cluster.Must(t, ours.Stop())

	runManualsScript(t, "Remove the `Stalled` conditions")
	got := map[string]string{}
	for _, obj := range list(t, job{t, ns, ""}.trainJobs()) {
		got[obj.GetName()] = cluster.Conditions(&obj)
	}
	equal(t, "conditions", map[string]string{"only": "", "second": "Suspended=True"}, got)
}

func TestTheManualsScriptRestoresTheTimeOfResumption(t *testing.T) {
	startWatchwright(t)
	j := submit(t, c.Namespace(t), "j", "runtimeRef: "+torch+", activeDeadlineSeconds: 3600, suspend: true")
	j.waitCondition("Suspended", metav1.ConditionTrue)
	cluster.Must(t, j.patchSpec(`{"suspend": false}`))
	await(j, j.trainJobs(), func(got trainJob) error { return differ("conditions", 0, len(got.Status.Conditions)) })
	runManualsScript(t, "Trainer counts a resumed job")

	// Watchwright leaves the condition alone when it next writes the status.
	j.waitPods("node", 1)
	snapshot, err := c.Kube.CoreV1().ConfigMaps(j.namespace).Get(t.Context(), "j-runtime-snapshot", metav1.GetOptions{})
	cluster.Must(t, err)
	setPhase(t, j.pods("")[0], corev1.PodSucceeded)
	j.waitCondition("Complete", metav1.ConditionTrue)
	await(j, j.trainJobs(), func(got trainJob) error {
		first := got.Status.Conditions[0]
		return differ("the first condition", "Resumed "+snapshot.Annotations["watchwright.dev/resumed-at"], first.Reason+" "+first.LastTransitionTime.UTC().Format(time.RFC3339))
	})
}

// runManualsScript runs the first script that follows some words in the migration page.
func runManualsScript(t *testing.T, after string) {
	page, err := os.ReadFile(cluster.Path("docs", "trainer-migration.md"))
	cluster.Must(t, err)
	script := regexp.MustCompile("(?s)" + regexp.QuoteMeta(after) + ".*?```sh\n(.*?)```").FindSubmatch(page)
	if script == nil {
		t.Fatalf("the manual has no script after %q", after)
	}
	kubectl, err := cluster.Program(t.Context(), "kubectl")
	cluster.Must(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-e", "-c", string(script[1]))
	cmd.Env = []string{"PATH=" + filepath.Dir(kubectl), "KUBECONFIG=" + c.Kubeconfig, "HOME=" + t.TempDir()}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}
