package reconcile_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

const withVolcano = "mlPolicy: {}, podGroupPolicy: {volcano: {}}"

// saw waits for a request of the handlers'.
func (r *trainerEngine) saw(verb, resource string) {
	r.Helper()
	cluster.Eventually(r.T, func() error {
		if r.proxy.Count(cluster.On(verb, resource)) == 0 {
			return fmt.Errorf("no request to %s %s", verb, resource)
		}
		return nil
	})
}

// block holds the next such request. reached waits for it, and letGo sends it on.
func (r *trainerEngine) block(verb, resource string) (reached, letGo func()) {
	r.writes()
	proceed := make(chan struct{})
	r.proxy.Inject(cluster.Fault{Match: cluster.On(verb, resource), Times: 1, Before: func(cluster.Request) { <-proceed }})
	letGo = sync.OnceFunc(func() { close(proceed) })
	r.Cleanup(letGo)
	return func() { r.saw(verb, resource) }, letGo
}

func TestOnlyTheLeaderCountsAndOnlyWhatIsLeft(t *testing.T) {
	r := newTrainerEngine(t)
	r.engine.Stop()
	r.proxy = c.Proxy(t, c.Config)
	r.engine = testengine.Start(t, r.spec, engine.Options{Config: r.proxy.Config, Registry: r.registry(), LeaderElection: testengine.Election(r.ns, "only", 4*time.Second)})
	r.submit("stays", onMPI)
	r.submit("goes", onMPI)
	r.jobSet("stays")
	r.jobSet("goes")
	r.counted(2, "state", "Pending")

	r.engine.WhileDeposed(r.proxy, func() {
		r.counted(0)
		r.remove(api.TrainJobKind, "goes")
		// Without its children, nothing in the next term leads to the job.
		r.remove(api.JobSetKind, "goes")
		its := metav1.ListOptions{LabelSelector: api.NameLabel + "=goes"}
		cluster.Must(t, r.client(api.ConfigMapKind).DeleteCollection(t.Context(), metav1.DeleteOptions{}, its))
		cluster.Must(t, r.client(api.SecretKind).DeleteCollection(t.Context(), metav1.DeleteOptions{}, its))
		for watch, left := range map[string]int{"trainjobs": 1, "jobsets": 1, "configmaps": 2, "secrets": 1} {
			r.engine.WaitObjects(watch, left)
		}
	})
	r.engine.WaitIdle()
	r.counted(1)
}

func (r *trainerEngine) runWithTTL(name string) {
	c.MustApply(r.T, r.ns, strings.Replace(runtimeYAML("mlPolicy: {}"), "{replicatedJobs:", "{ttlSecondsAfterFinished: 0, replicatedJobs:", 1))
	r.submit(name, onOwn)
	r.jobSet(name)
	r.report(name, 1, "")
	r.active(name, 1)
}

func TestFaultAnOutcomeOutlivesItsJobSet(t *testing.T) {
	r := newTrainerEngine(t)
	r.runWithTTL("j")
	r.writes()
	allow := r.proxy.Inject(cluster.Fault{Match: cluster.On("patch", "trainjobs/status"), Status: 409})
	r.report("j", 0, "Completed")
	r.saw("patch", "trainjobs/status")
	r.remove(api.JobSetKind, "j")
	r.writes()
	allow()
	r.patch(api.TrainJobKind, "j", "{metadata: {labels: {the: conflict}}}")
	r.conditions("j", "Complete=True/Done")
	r.active("j", 0)
	cluster.Must(t, r.absent(api.JobSetKind, "j")())
}

func TestFaultAJobSetThatWentUnseenIsNotRunAgain(t *testing.T) {
	r := newTrainerEngine(t)
	r.runWithTTL("j")
	r.engine.Stop()
	r.remove(api.JobSetKind, "j")
	r.start()
	r.conditions("j", "Stalled=True/JobSetGone")
	cluster.Must(t, r.absent(api.JobSetKind, "j")())
	r.edit("j", "suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	r.edit("j", "suspend: false")
	r.jobSet("j", suspended(false))
}

func TestFaultARefusedLabelBlocksNothing(t *testing.T) {
	r := newTrainerEngine(t, noBackfill)
	r.submit("j", onTorch)
	r.jobSet("j")
	r.proxy.Inject(cluster.Fault{Match: cluster.On("patch", "jobsets"), Status: 403})
	r.patch(api.JobSetKind, "j", "{metadata: {labels: null}}")
	r.saw("patch", "jobsets")
	r.report("j", 0, "Completed")
	r.conditions("j", "Complete=True/Done")
}

func TestFaultAnOvertakenSuspensionStopsNothing(t *testing.T) {
	r := newTrainerEngine(t)
	c.MustApply(t, r.ns, runtimeYAML(withVolcano))
	r.submit("j", onOwn)
	r.jobSet("j")
	reached, letGo := r.block("get", "trainjobs")
	r.edit("j", "suspend: true")
	reached()
	r.edit("j", "suspend: false")
	letGo()
	r.wantWrites()

	// If the live read keeps failing, the cached TrainJob is used.
	r.proxy.Inject(cluster.Fault{Match: cluster.On("get", "trainjobs"), Status: 403})
	r.edit("j", "suspend: true")
	r.jobSet("j", suspended(true))
	cluster.Eventually(t, r.absent(api.VolcanoGroupKind, "j"))
}

// No write can depend on the TrainJob and change the JobSet, so a suspension that is on its way still lands.
func TestFaultASlowSuspensionIsUndoneUnlessTheJobHasEnded(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch)
	before := r.jobSet("j")
	overtake := func() (letGo func()) {
		reached, letGo := r.block("apply", "jobsets")
		r.edit("j", "suspend: true")
		reached()
		r.edit("j", "suspend: false")
		return letGo
	}
	overtake()()
	r.jobSet("j", suspended(false), func(s *api.JobSet) bool { return s.Generation == before.Generation+2 })

	letGo := overtake()
	r.report("j", 0, "Completed")
	letGo()
	await(r, api.TrainJobKind, "j", func(j *api.TrainJob) bool {
		return j.Status.Outcome() != nil && !meta.IsStatusConditionTrue(j.Status.Conditions, api.Suspended)
	})
	r.writes()
	r.equal("the ended JobSet", r.jobSet("j", suspended(true)).UID, before.UID)
}

func TestFaultAVolcanoGroupGoesWithoutASnapshot(t *testing.T) {
	r := newTrainerEngine(t)
	c.MustApply(t, r.ns, runtimeYAML(withVolcano))
	names := []string{"held", "done"}
	for _, name := range names {
		r.submit(name, onOwn)
		r.jobSet(name)
	}
	r.engine.Stop()
	for _, name := range names {
		await[api.PodGroup](r, api.VolcanoGroupKind, name)
		r.patch(api.ConfigMapKind, name+"-runtime-snapshot", "{data: {runtime: ''}}")
	}
	r.edit("held", "suspend: true")
	r.report("done", 0, "Completed")
	r.start()
	for _, name := range names {
		cluster.Eventually(t, r.absent(api.VolcanoGroupKind, name))
	}
}

func TestFaultAJobKeepsTheUsersOwnKeys(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onMPI)
	r.jobSet("j")
	r.report("j", 1, "")
	r.active("j", 1)
	r.engine.WaitIdle()
	r.engine.Stop()
	r.remove(api.SecretKind, "j-mpi-ssh-auth")
	own := c.MustApply(t, r.ns, "---\n{apiVersion: v1, kind: Secret, metadata: {name: j-mpi-ssh-auth}}")
	r.proxy.Reset()
	r.start()
	r.wantWrites()
	// Neither handler is retrying.
	r.engine.WaitNothingDue(3 * time.Second)
	r.equal("reads", r.proxy.Requests(cluster.On("get", "")), "[]")
	r.edit("j", "suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	r.edit("j", "suspend: false")
	r.conditions("j")
	r.equal("the Secret's version", r.secret("j-mpi-ssh-auth").ResourceVersion, own.GetResourceVersion())
}

func TestFaultAWatchThatMissesTheChildren(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Secret", "ConfigMap"} {
		t.Run(kind, func(t *testing.T) {
			r := newTrainerEngine(t, noBackfill, func(spec string) string {
				before, after, _ := strings.Cut(spec, "kind: "+kind+"\n")
				return before + "kind: " + kind + "\n" + strings.Replace(after, api.NameLabel, "example.com/other", 1)
			})
			r.submit("j", onMPI)
			r.jobSet("j")
			r.conditions("j")

			// A new process does not even remember having written them.
			r.engine.Stop()
			r.remove(api.JobSetKind, "j")
			r.start()
			r.jobSet("j")
		})
	}
}

func TestFaultASlowResumeGetsTheNewerPatches(t *testing.T) {
	r := newTrainerEngine(t)
	zone := func(want string) func(*api.JobSet) bool {
		return func(s *api.JobSet) bool { return s.Spec.Job("node").Pod().Spec.NodeSelector["zone"] == want }
	}
	r.submit("j", onTorch+", suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	reached, letGo := r.block("apply", "jobsets")
	r.edit("j", "suspend: false, "+podPatch("spec: {nodeSelector: {zone: first}}"))
	reached()
	r.edit("j", "suspend: true")
	r.edit("j", "suspend: false, "+podPatch("spec: {nodeSelector: {zone: second}}"))
	letGo()
	r.jobSet("j", zone("first"), suspended(true))
	r.report("j", 0, "Suspended")
	r.jobSet("j", zone("second"), suspended(false))
	r.conditions("j")

	// A new process does not know why a running JobSet differs.
	r.writes()
	r.engine.Stop()
	r.edit("j", podPatch("spec: {nodeSelector: {zone: third}}"))
	r.start()
	r.wantWrites()
}

func TestFaultAPatchOfAnImmutableFieldIsReported(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch+", suspend: true")
	r.conditions("j", "Suspended=True/Suspended")
	// This is the answer of JobSet's webhook.
	r.proxy.Inject(cluster.Fault{Status: 403, Match: func(req cluster.Request) bool {
		return req.Resource == "jobsets" && strings.Contains(string(req.Body), "affinity")
	}})
	r.edit("j", "suspend: false, "+podPatch("spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}}"))
	r.jobSet("j", suspended(false))
	cluster.Eventually(t, func() error {
		events, err := c.Kube.CoreV1().Events(r.ns).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=RuntimePatchIgnored,type=Warning"})
		if err != nil || len(events.Items) != 1 || !strings.Contains(events.Items[0].Message, "template.spec.affinity") {
			return fmt.Errorf("events: %v (error: %w)", events, err)
		}
		return nil
	})
}
