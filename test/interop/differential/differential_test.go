//go:build interop

// Package differential gives the same generated TrainJobs to the released Trainer controller and to ours,
// and allows only the differences that docs/trainer-differences.md lists.
package differential

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/handlers/trainjob"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

const (
	defaultSeed       = 1
	trainerCertParent = "/tmp/k8s-webhook-server"
)

var (
	seed     = flag.Uint64("seed", defaultSeed, "seed of the generated runtimes and TrainJobs")
	jobCount = flag.Int("jobs", 320, "number of generated TrainJobs")

	c       *cluster.Cluster
	install []cluster.Manifests
)

// priorityClass is named by some of the generated runtimes.
const priorityClass = `
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 10
`

func TestMain(m *testing.M) {
	const trainer = "github.com/kubeflow/trainer/v2"
	install = append(slices.Clone(cluster.Trainer),
		cluster.Manifests{Tool: "trainer", Module: trainer, Path: "manifests/base/runtimes/data-cache"},
		cluster.Manifests{Tool: "trainer", Module: trainer, Path: "examples/flux/*runtime*.yaml"},
		cluster.Manifests{Tool: "trainer", Module: "sigs.k8s.io/scheduler-plugins", Path: "config/crd/bases/*_podgroups.yaml"})
	if err := isolateNetwork(append(slices.Clone(install), cluster.TrainerWebhooks, cluster.JobSetWebhooks)); err != nil {
		fmt.Fprintln(os.Stderr, "moving into a network namespace, which needs Linux, unshare and ip:", err)
		os.Exit(1)
	}
	cluster.Main(m, &c, cluster.Options{Install: install}, prepare)
}

func prepare(ctx context.Context, c *cluster.Cluster) error {
	if _, err := c.Apply(ctx, "", priorityClass); err != nil {
		return err
	}
	if err := idleMostJobSets(ctx, c); err != nil {
		return err
	}
	if err := c.ApplyFiles(ctx, "", cluster.Path("handlers", "internal", "trainer", "reconcile", "testdata", "volcano-crd.yaml")); err != nil {
		return err
	}
	_, err := c.StartJobSet(ctx)
	return err
}

// isolateNetwork runs this program again in a network namespace that has only loopback, because Trainer's status
// server can only listen on every interface. That server also has a fixed folder for its certificate, which becomes a
// private mount. isolateNetwork first fetches all that needs the network.
func isolateNetwork(manifests []cluster.Manifests) error {
	const isolated = "TEST_NETWORK_ISOLATED"
	if os.Getenv(isolated) != "" {
		return nil
	}
	ctx := context.Background()
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "jobset", "trainer-controller-manager"} {
		if _, err := cluster.Program(ctx, name); err != nil {
			return err
		}
	}
	for _, m := range manifests {
		if _, err := cluster.ModuleDir(ctx, m.Tool, m.Module); err != nil {
			return err
		}
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return err
	}
	const script = `ip link set lo up && mkdir -p "$0" && mount -t tmpfs tmpfs "$0" && exec "$@"`
	args := append([]string{unshare, "--map-root-user", "--net", "--mount", "sh", "-c", script, trainerCertParent}, os.Args...)
	return syscall.Exec(unshare, args, append(os.Environ(), isolated+"=1", "GOPROXY=off"))
}

// startTrainer runs the released controller, which serves every namespace.
func (g *scenario) startTrainer(config string) *cluster.Controller {
	address, err := cluster.FreeAddress()
	cluster.Must(g.T, err)
	trainer, err := c.StartTrainer(g.Context(), cluster.TrainerOptions{Webhooks: true, QPS: 1000, MetricsAddress: address, Config: config})
	cluster.Must(g.T, err)
	trainer.EndWith(g.T)
	g.ours, g.waitIdle = false, func() {
		cluster.Must(g.T, cluster.Poll(g.Context(), 5*cluster.Patience, func() error { return cluster.TrainerIdle(g.Context(), address) }))
	}
	return trainer
}

// startOurs runs the shipped spec on the TrainJobs of one namespace, with its webhooks in place of Trainer's.
func (g *scenario) startOurs(config string) *testengine.Engine {
	t := g.T
	text, err := os.ReadFile(cluster.Path("examples", "trainer", "spec.yaml"))
	cluster.Must(t, err)
	if strings.Contains(config, workloadGate) {
		text, err = os.ReadFile(cluster.Path("deploy", "overlays", "trainer-workloads", "spec.yaml"))
		cluster.Must(t, err)
	}
	watches, _, _ := strings.Cut(string(text), "\nhandlers:")
	spec := watches + "\nhandlers:\n  - name: trainjob\n    config: {diagnoseAfterSeconds: 0, " + config + "}\n"
	for _, kind := range []string{"TrainJob", "JobSet", "ConfigMap", "Secret", "PodGroup", "Workload"} {
		line := "    kind: " + kind + "\n"
		spec = strings.ReplaceAll(spec, line, line+"    namespaces: ["+g.namespace+"]\n")
	}
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	e := testengine.Start(t, spec, engine.Options{
		Config:   c.Config,
		Registry: testengine.Registry(map[string]engine.Factory{"trainjob": trainjob.New, "mpi": mpi.New}),
		Webhooks: engine.WebhookOptions{BindAddress: address, CertDir: c.Cert.Dir},
	})
	cluster.Eventually(t, e.Ready)
	e.WaitSynced()
	hooks, err := cluster.TrainerWebhooks.Objects(t.Context())
	cluster.Must(t, err)
	_, err = c.RegisterWebhooks(t.Context(), "https://"+address, c.Cert.CA, hooks...)
	cluster.Must(t, err)
	g.ours, g.waitIdle = true, e.WaitIdle
	return e
}

func keepOnFailure(t *testing.T, jobs []trainJob) {
	t.Cleanup(func() {
		if t.Failed() {
			var text strings.Builder
			for _, job := range jobs {
				fmt.Fprintf(&text, "%s\n  job: %s\n  edit: %s\n  runtime: %s\n", job.name, job.text, job.edit, job.runtime.text)
			}
			path := filepath.Join(os.TempDir(), fmt.Sprintf("watchwright-%s-%d.txt", t.Name(), *seed))
			cluster.Must(t, os.WriteFile(path, []byte(text.String()), 0o600))
			t.Logf("the generated objects are in %s", path)
		}
	})
}

func TestAgainstTheReleasedController(t *testing.T) {
	ourRuntimes, jobs := generate(*seed, *jobCount/5+3, *jobCount, false)
	keepOnFailure(t, jobs)
	j := &comparison{T: t, table: readTable(t)}

	theirs := newScenario(t, "trainer")
	trainer := theirs.startTrainer("")
	theirs.run(ourRuntimes, jobs)
	trainer.Kill()

	ours := newScenario(t, "watchwright")
	e := ours.startOurs("")
	ours.run(ourRuntimes, jobs)
	e.Stop()
	j.compare(theirs, ours, jobs)
	checkPodTemplates(t, ours)
	t.Logf("%d TrainJobs, %d admitted: %d verdicts and %d JobSets compared, %d of those identical", len(jobs), len(ours.created.states), j.verdicts, j.jobSets, j.identical)
	if j.identical < len(jobs)/2 {
		t.Errorf("only %d JobSets were identical, which shows too little", j.identical)
	}

	counted := slices.DeleteFunc(slices.Clone(jobs[:len(jobs)/3]), func(job trainJob) bool { return job.runtime.policy != "mpi" && job.runtime.policy != "absent" })
	exact := newScenario(t, "exact-counts")
	e = exact.startOurs("exactCounts: true")
	exact.run(ourRuntimes, counted)
	e.Stop()
	j.compare(theirs, exact, counted)

	for _, name := range slices.Sorted(maps.Keys(j.table)) {
		if row := j.table[name]; *seed == defaultSeed && row.seen == 0 && name != gangSize && name != refusedGroup && len(row.fields)+len(row.phrases) > 0 {
			t.Errorf("no generated job shows the difference %q", name)
		}
	}
	takeOver(t, theirs, "")
}

var (
	jobSetSlots   = regexp.MustCompile(`"name":"OMPI_MCA_orte_set_default_slots","value":"(\d+)"`)
	hostfileSlots = regexp.MustCompile(`slots=\d+`)
)

// withSlotsOf gives a hostfile the JobSet's slots. Trainer's can have others: where several resources look like
// GPUs it picks one at random in each reconcile, and rewrites only the hostfile.
func withSlotsOf(t *testing.T, jobSet *unstructured.Unstructured, hostfile string) string {
	text, err := jobSet.MarshalJSON()
	cluster.Must(t, err)
	slots := jobSetSlots.FindSubmatch(text)
	if slots == nil {
		return hostfile
	}
	return hostfileSlots.ReplaceAllString(hostfile, "slots="+string(slots[1]))
}

// takeOver runs us on all that Trainer made. Nothing may change but a hostfile that contradicts its JobSet, and
// each job whose JobSet we would have rendered otherwise must still suspend and resume.
func takeOver(t *testing.T, theirs *scenario, config string) {
	before := theirs.observe()
	e := theirs.startOurs(config)
	defer e.Stop()
	cluster.Must(t, cluster.Poll(t.Context(), 5*cluster.Patience, func() error {
		for _, w := range e.Status().Watches {
			if w.Backfill != "" && w.Backfill != "Done" {
				return fmt.Errorf("backfill of %s: %s %s", w.Name, w.Backfill, w.BackfillError)
			}
		}
		return nil
	}))
	flips := map[string]string{}
	for name, after := range theirs.waitUntilStable() {
		was := before[name]
		if was.jobSet() == nil || strings.Contains(after.stuck, "InvalidTrainJob") {
			continue // Trainer admitted a job that cannot run.
		}
		flips[name] = fmt.Sprintf("{spec: {suspend: %v}}", !suspended(was.job))
		if !was.done() || was.stuck != "" {
			continue // We carry out what Trainer could not.
		}
		for key, child := range was.children {
			now := after.children[key]
			if now == nil || now.GetUID() != child.GetUID() || now.GetGeneration() != child.GetGeneration() {
				t.Errorf("%s: taking over changed %s", name, key)
				continue
			}
			switch a, b := fmt.Sprint(child.Object["data"]), fmt.Sprint(now.Object["data"]); {
			case a == b:
			case strings.HasSuffix(key, "-mpi-hostfile") && b == withSlotsOf(t, was.jobSet(), a):
				t.Logf("%s: Trainer's hostfile disagreed with its JobSet: %q is now %q", name, a, b)
			default:
				t.Errorf("%s: taking over changed %s from %q to %q", name, key, a, b)
			}
		}
		if a, b := conditions(was.job), conditions(after.job); a != b {
			t.Errorf("%s: taking over changed the conditions from %s to %s", name, a, b)
		}
	}
	t.Logf("took over %d JobSets", len(flips))
	verdicts := theirs.send(trainJobs, flips, true)
	for name, after := range theirs.waitUntilStable() {
		refused := strings.Contains(after.stuck, noPriorityClass) // Its Pods would be refused too.
		if _, flipped := flips[name]; flipped && (verdicts[name].refusal != "" || !after.done() && !refused) {
			t.Errorf("%s: cannot be suspended or resumed after taking over: %s%s", name, verdicts[name].refusal, conditions(after.job))
		}
	}
}
