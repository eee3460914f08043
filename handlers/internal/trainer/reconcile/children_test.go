package reconcile_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
)

func hostfileIs(text string) func(*corev1.ConfigMap) bool {
	return func(cm *corev1.ConfigMap) bool { return cm.Data["hostfile"] == text }
}

func readyJob(name string) string {
	return "{name: " + name + ", active: 1, ready: 1, succeeded: 0, failed: 0, suspended: 0}"
}

func TestTheExampleCostsFourWrites(t *testing.T) {
	bothWays(t, func(r *trainerEngine) {
		cluster.Must(r.T, c.ApplyFiles(r.Context(), r.ns, cluster.Path("examples", "trainer", "trainjob.yaml")))
		set := r.jobSet("hello-mpi")
		r.wantWrites("apply jobsets", "create configmaps", "create configmaps", "create secrets")

		r.equal("managers", fmt.Sprint(len(set.ManagedFields), set.ManagedFields[0].Manager, set.ManagedFields[0].Operation), "1trainerApply")
		r.equal("workers", set.Spec.Job("node").Pods(), 2)
		hostfile := r.configMap("hello-mpi-mpi-hostfile", hostfileIs(
			"hello-mpi-node-0-0.hello-mpi slots=2\nhello-mpi-node-0-1.hello-mpi slots=2\nhello-mpi-launcher-0-0.hello-mpi slots=2\n"))
		secret := r.secret("hello-mpi-mpi-ssh-auth")
		signer, err := ssh.ParsePrivateKey(secret.Data[corev1.SSHAuthPrivateKey])
		cluster.Must(r.T, err)
		r.equal("public key", string(secret.Data["ssh-publickey"]), string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
		job := r.conditions("hello-mpi")
		for _, child := range []metav1.Object{set, hostfile, secret, r.configMap("hello-mpi-runtime-snapshot")} {
			if !metav1.IsControlledBy(child, job) || child.GetLabels()[api.NameLabel] != job.Name {
				r.Errorf("%s lacks its owner or its label", child.GetName())
			}
		}
		r.counted(1, "state", "Pending")
		r.patch(api.JobSetKind, "hello-mpi", "{status: {replicatedJobsStatus: ["+readyJob("node")+"]}}", "status")
		r.active("hello-mpi", 1)
		r.counted(1, "state", "Pending") // The launcher is not ready yet.
		r.patch(api.JobSetKind, "hello-mpi", "{status: {replicatedJobsStatus: ["+readyJob("node")+", "+readyJob("launcher")+"]}}", "status")
		r.counted(1, "state", "Running")
		r.equal("timed jobs", r.engine.Metrics().Sum("watchwright_trainjob_time_to_jobset_seconds_count"), 1)
		r.remove(api.TrainJobKind, "hello-mpi")
		r.counted(0)
	})
}

func TestAnMPIJobStartsWithoutTheMPIHandler(t *testing.T) {
	r := newTrainerEngine(t, func(spec string) string { return strings.ReplaceAll(spec, ", mpi]", "]") })
	r.submit("j", onMPI)
	r.jobSet("j")
	var order []string
	for _, q := range r.proxy.Requests(cluster.Writes) {
		order = append(order, q.Resource)
	}
	r.equal("the order of writes", order, "[configmaps secrets configmaps jobsets]")
	r.equal("reads of children", r.proxy.Count(cluster.On("get", "configmaps"))+r.proxy.Count(cluster.On("get", "secrets")), 0)

	r.remove(api.SecretKind, "j-mpi-ssh-auth")
	r.remove(api.ConfigMapKind, "j-mpi-hostfile")
	r.secret("j-mpi-ssh-auth")
	r.configMap("j-mpi-hostfile")
}

func TestAJobSetDoesNotStartWithAnEditedHostfile(t *testing.T) {
	r := newTrainerEngine(t)
	allow := r.proxy.Inject(cluster.Fault{Match: cluster.On("apply", "jobsets"), Status: 403})
	r.submit("j", onMPI)
	r.conditions("j", "Stalled=True/RequestFailed")
	right := hostfileIs(r.configMap("j-mpi-hostfile").Data["hostfile"])
	r.engine.Stop()
	r.patch(api.ConfigMapKind, "j-mpi-hostfile", "{metadata: {labels: null}, data: {hostfile: elsewhere}}")
	allow()
	r.spec = noBackfill(strings.ReplaceAll(r.spec, ", mpi]", "]"))
	r.start()
	r.jobSet("j")
	r.equal("the hostfile is right", right(r.configMap("j-mpi-hostfile")), true)
}

func TestARestartCostsNoRequest(t *testing.T) {
	r := newTrainerEngine(t)
	c.MustApply(t, r.ns, runtimeYAML("mlPolicy: {flux: {}}, podGroupPolicy: {volcano: {}}"))
	r.submit("running", onMPI)
	r.submit("held", onMPI+", suspend: true, "+podPatch("metadata: {labels: {a: b}}, spec: {nodeSelector: {zone: a}, tolerations: [{operator: Exists}]}"))
	r.submit("done", onTorch)
	r.submit("flux", onOwn)
	for _, name := range []string{"running", "held", "done", "flux"} {
		r.jobSet(name)
	}
	r.patch(api.JobSetKind, "held", "{metadata: {labels: {someone: else}}}")
	r.report("running", 1, "")
	r.report("done", 0, "Completed")
	r.active("running", 1)
	r.conditions("held", "Suspended=True/Suspended")
	r.conditions("done", "Complete=True/Done")
	r.writes()

	r.engine.Stop()
	r.start()
	r.engine.WaitIdle()
	r.equal("reads", r.proxy.Requests(cluster.On("get", "")), "[]")
	r.wantWrites()
}

func TestChildrenAreRepaired(t *testing.T) {
	bothWays(t, func(r *trainerEngine) {
		r.submit("j", onMPI)
		set, key := r.jobSet("j"), r.secret("j-mpi-ssh-auth")
		right := hostfileIs(r.configMap("j-mpi-hostfile").Data["hostfile"])
		r.patch(api.ConfigMapKind, "j-mpi-hostfile", "{data: {hostfile: elsewhere}}")
		r.configMap("j-mpi-hostfile", right)
		r.remove(api.ConfigMapKind, "j-mpi-hostfile")
		r.configMap("j-mpi-hostfile", right)
		r.remove(api.ConfigMapKind, "j-runtime-snapshot")
		r.configMap("j-runtime-snapshot")
		r.remove(api.JobSetKind, "j")
		r.jobSet("j", func(s *api.JobSet) bool { return s.UID != set.UID })
		r.equal("the key's version", r.secret("j-mpi-ssh-auth").ResourceVersion, key.ResourceVersion)
		r.remove(api.SecretKind, "j-mpi-ssh-auth")
		r.secret("j-mpi-ssh-auth")
	})
}

func TestALostLabelComesBack(t *testing.T) {
	children := map[string]schema.GroupVersionKind{
		"j": api.JobSetKind, "j-runtime-snapshot": api.ConfigMapKind, "j-mpi-hostfile": api.ConfigMapKind, "j-mpi-ssh-auth": api.SecretKind,
	}
	test := func(r *trainerEngine) {
		r.submit("j", onMPI)
		r.jobSet("j")
		key := r.secret("j-mpi-ssh-auth")
		labelled := func(m *metav1.PartialObjectMetadata) bool { return m.Labels[api.NameLabel] == "j" }
		for _, down := range []bool{false, true} {
			if down {
				r.engine.Stop()
			}
			before := map[string]*metav1.PartialObjectMetadata{}
			for name, kind := range children {
				before[name] = await(r, kind, name, labelled)
				r.patch(kind, name, "{metadata: {labels: null}}")
			}
			if down {
				r.start()
			}
			for name, kind := range children {
				after := await(r, kind, name, labelled)
				r.equal(name, []any{after.UID, after.Generation}, []any{before[name].UID, before[name].Generation})
			}
			if !bytes.Equal(r.secret("j-mpi-ssh-auth").Data[corev1.SSHAuthPrivateKey], key.Data[corev1.SSHAuthPrivateKey]) {
				r.Error("the key was replaced")
			}
		}
	}
	t.Parallel()
	t.Run("backfill", func(t *testing.T) { test(newTrainerEngine(t)) })
	t.Run("handlers", func(t *testing.T) { bothWays(t, test, noBackfill) })
}

func TestHeldEventsRepeatNoWrite(t *testing.T) {
	bothWays(t, func(r *trainerEngine) {
		// Each kind in turn falls behind the write that makes it, while the job is poked.
		var releases []func()
		for _, resource := range []string{"configmaps", "secrets", "jobsets"} {
			releases = append(releases, r.proxy.HoldEvents(cluster.On("watch", resource)))
		}
		r.submit("j", onMPI)
		r.configMap("j-runtime-snapshot")
		for i, release := range releases {
			for poke := range 4 {
				r.engine.AfterReconcile("trainjob", func() {
					r.patch(api.TrainJobKind, "j", fmt.Sprintf("{metadata: {labels: {poke: p%d-%d}}}", i, poke))
				})
			}
			release()
		}
		r.jobSet("j")
		r.wantWrites("apply jobsets", "create configmaps", "create configmaps", "create secrets")

		// The cache still shows a running job when its finished JobSet goes.
		release := r.proxy.HoldEvents(cluster.On("watch", "trainjobs"))
		r.report("j", 1, "")
		r.active("j", 1)
		r.report("j", 0, "Completed")
		r.conditions("j", "Complete=True/Done")
		r.engine.WaitIdle()
		r.engine.AfterReconcile("trainjob", func() { r.remove(api.JobSetKind, "j") })
		r.engine.WaitIdle()
		cluster.Must(r.T, r.absent(api.JobSetKind, "j")())
		release()
		r.wantWrites("patch trainjobs/status", "patch trainjobs/status")
		r.conditions("j", "Complete=True/Done")
	})
}

func TestAnObjectWithAnotherOwnerIsLeftAlone(t *testing.T) {
	r := newTrainerEngine(t)
	for job, text := range map[string]string{
		"snap":   "{apiVersion: v1, kind: ConfigMap, metadata: {name: snap-runtime-snapshot}}",
		"hosts":  "{apiVersion: v1, kind: ConfigMap, metadata: {name: hosts-mpi-hostfile}, data: {hostfile: mine}}",
		"secret": "{apiVersion: v1, kind: Secret, metadata: {name: secret-mpi-ssh-auth, labels: {trainer.kubeflow.org/trainjob-name: secret}}}",
	} {
		object := c.MustApply(t, r.ns, "---\n"+text)
		r.submit(job, onMPI)
		r.conditions(job, "Stalled=True/NameTaken")
		cluster.Must(t, r.absent(api.JobSetKind, job)())
		r.equal(job, await[metav1.PartialObjectMetadata](r, object.GroupVersionKind(), object.GetName()).ResourceVersion, object.GetResourceVersion())
		r.remove(object.GroupVersionKind(), object.GetName())
		r.patch(api.TrainJobKind, job, "{metadata: {labels: {skip: back-off}}}")
		r.jobSet(job)
		r.conditions(job)
	}
}

func TestALeftoverJobSetDoesNotEndANewJob(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onTorch)
	r.jobSet("j")
	r.report("j", 0, "Completed")
	r.conditions("j", "Complete=True/Done")
	r.remove(api.TrainJobKind, "j")
	r.remove(api.ConfigMapKind, "j-runtime-snapshot")
	job := r.submit("j", onTorch)
	r.conditions("j", "Stalled=True/NameTaken")
	r.remove(api.JobSetKind, "j")
	r.jobSet("j", func(s *api.JobSet) bool { return metav1.IsControlledBy(s, job) })
	r.conditions("j")
}

func TestNothingReturnsWhileAJobIsDeleted(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onMPI)
	r.jobSet("j")
	r.writes()
	// The cache does not even know that the deletion has begun.
	defer r.proxy.HoldEvents(cluster.On("watch", "trainjobs"))()
	cluster.Must(t, r.client(api.TrainJobKind).Delete(t.Context(), "j", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	r.remove(api.SecretKind, "j-mpi-ssh-auth")
	r.remove(api.ConfigMapKind, "j-mpi-hostfile")
	r.remove(api.JobSetKind, "j")
	r.remove(api.ConfigMapKind, "j-runtime-snapshot")
	r.wantWrites()
}

func TestARefusedSecretStallsTheJob(t *testing.T) {
	r := newTrainerEngine(t)
	allow := r.proxy.Inject(cluster.Fault{Match: cluster.On("create", "secrets"), Status: 403})
	r.submit("j", onMPI)
	if job := r.conditions("j", "Stalled=True/RequestFailed"); !strings.Contains(job.Status.Conditions[0].Message, "j-mpi-ssh-auth") {
		t.Errorf("the message does not name the Secret: %s", job.Status.Conditions[0].Message)
	}
	cluster.Must(t, r.absent(api.JobSetKind, "j")())
	allow()
	r.jobSet("j")
	r.conditions("j")
	_, err := ssh.ParsePrivateKey(r.secret("j-mpi-ssh-auth").Data[corev1.SSHAuthPrivateKey])
	cluster.Must(t, err)
}

func TestOptionsReachOnlyNewJobs(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("old", onMPI)
	r.jobSet("old")
	r.writes()
	r.engine.Stop()
	r.spec = withConfig(`{exactCounts: true, mpiImplementation: MPICH}`)(r.spec)
	r.start()
	r.patch(api.TrainJobKind, "old", "{metadata: {annotations: {watchwright.dev/mpi-implementation: Intel}}}")
	r.submit("new", onMPI)
	r.equal("differences", r.jobSet("new").Differences(), "[mpi-counts mpi-implementation]")
	r.configMap("new-mpi-hostfile", hostfileIs("new-launcher-0-0:1\n"))
	r.wantWrites("apply jobsets", "create configmaps", "create configmaps", "create secrets")

	r.remove(api.ConfigMapKind, "old-mpi-hostfile")
	r.configMap("old-mpi-hostfile", hostfileIs("old-node-0-0.old slots=1\nold-launcher-0-0.old slots=1\n"))
	r.edit("old", "suspend: true")
	set := r.jobSet("old", suspended(true))
	r.equal("the old job's differences", set.Differences(), "[]")
	r.equal("its variable for Intel MPI", set.Spec.Job("launcher").Container("node").Getenv("I_MPI_PERHOST"), "")
}

func TestStockTorchtuneNodesMeetAtTheFirstNode(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", "runtimeRef: {name: torchtune-llama3.2-1b}, trainer: {numNodes: 2}")
	r.equal("the flag", r.jobSet("j").Spec.Job("node").Container("node").Command[2], "--rdzv_endpoint=j-node-0-0.j:29500")
}

func TestFluxObjects(t *testing.T) {
	bothWays(t, func(r *trainerEngine) {
		c.MustApply(r.T, r.ns, runtimeYAML("mlPolicy: {flux: {}}"))
		r.submit("j", onOwn)
		r.jobSet("j")
		certificate, script := r.secret("j-flux-curve"), r.configMap("j-flux-entrypoint").Data["entrypoint.sh"]
		r.patch(api.ConfigMapKind, "j-flux-entrypoint", "{data: {entrypoint.sh: edited}}")
		r.configMap("j-flux-entrypoint", func(cm *corev1.ConfigMap) bool { return cm.Data["entrypoint.sh"] == script })
		r.equal("the certificate's version", r.secret("j-flux-curve").ResourceVersion, certificate.ResourceVersion)

		// Without the annotation the JobSet is Trainer's, and so are the scripts that it calls.
		r.patch(api.JobSetKind, "j", "{metadata: {annotations: null}}")
		r.writes()
		r.patch(api.ConfigMapKind, "j-flux-entrypoint", "{data: {entrypoint.sh: theirs}}")
		r.wantWrites()
	})
}

// Backfill may reach a job's snapshot and PodGroup before its JobSet.
func TestAPodGroupIsNotChangedUnderAJobSetThatIsNotCached(t *testing.T) {
	r := newTrainerEngine(t, noBackfill)
	c.MustApply(t, r.ns, runtimeYAML("podGroupPolicy: {volcano: {}}"))
	r.submit("j", onOwn)
	r.jobSet("j")
	r.engine.Stop()
	r.patch(api.VolcanoGroupKind, "j", "{spec: {minMember: 7}}")
	r.patch(api.JobSetKind, "j", "{metadata: {labels: null}}")
	r.start()
	r.jobSet("j", func(set *api.JobSet) bool { return len(set.Labels) > 0 })
	r.equal("minMember", await[api.PodGroup](r, api.VolcanoGroupKind, "j").Spec.MinMember, 7)
}

func TestVolcanoGroupExistsOnlyWhileTheJobRuns(t *testing.T) {
	r := newTrainerEngine(t)
	c.MustApply(t, r.ns, runtimeYAML("mlPolicy: {numNodes: 3}, podGroupPolicy: {volcano: {}}"))
	r.submit("j", onOwn+", suspend: true")
	r.jobSet("j")
	cluster.Must(t, r.absent(api.VolcanoGroupKind, "j")())
	for _, end := range []func(){func() { r.edit("j", "suspend: true") }, func() { r.report("j", 0, "Failed") }} {
		r.edit("j", "suspend: false")
		r.jobSet("j", suspended(false))
		if r.absent(api.VolcanoGroupKind, "j")() == nil {
			t.Fatal("the JobSet was resumed before its PodGroup existed")
		}
		group := await[api.PodGroup](r, api.VolcanoGroupKind, "j")
		r.equal("members and CPUs", []any{group.Spec.MinMember, group.Spec.MinResources.Cpu()}, "[3 6]")
		end()
		cluster.Eventually(t, r.absent(api.VolcanoGroupKind, "j"))
	}
}

func TestASchedulerMayBeInstalledLater(t *testing.T) {
	r := newTrainerEngine(t)
	c.MustApply(t, r.ns, runtimeYAML("podGroupPolicy: {coscheduling: {}}"))
	r.submit("j", onOwn)
	r.conditions("j", "Stalled=True/KindNotServed")
	cluster.Must(t, r.absent(api.JobSetKind, "j")())
	cluster.Must(t, c.Install(t.Context(), cluster.Manifests{
		Tool: "trainer", Module: "sigs.k8s.io/scheduler-plugins", Path: "config/crd/bases/*_podgroups.yaml",
	}))
	r.jobSet("j")
	r.conditions("j")
	r.engine.WaitState("coscheduling-podgroups", engine.Synced)
	r.remove(api.CoschedulingGroupKind, "j")
	r.equal("timeout", *await[api.PodGroup](r, api.CoschedulingGroupKind, "j").Spec.ScheduleTimeoutSeconds, 60)
}
