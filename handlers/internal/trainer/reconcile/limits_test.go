package reconcile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
)

const endlessLimit = "{limits: {memory: '1e-1000000000'}}"

func TestAnEndlessQuantityStallsOnlyItsOwnJob(t *testing.T) {
	r := newTrainerEngine(t)
	const moreThanTheWorkers = 17
	for i := range moreThanTheWorkers {
		r.submit(fmt.Sprint("bad", i), []string{onTorch, onMPI}[i%2]+", trainer: {resourcesPerNode: "+endlessLimit+"}")
	}
	c.MustApply(t, r.ns, strings.Replace(runtimeYAML("mlPolicy: {}"), "containers:", "volumes: [{name: v, emptyDir: {sizeLimit: '1e-1000000000'}}], containers:", 1))
	r.submit("runtime", onOwn)
	r.submit("good", onMPI)
	r.jobSet("good")
	for name, field := range map[string]string{"bad0": "resourcesPerNode.limits.memory", "bad1": "resourcesPerNode.limits.memory", "runtime": "emptyDir.sizeLimit"} {
		if message := r.conditions(name, "Stalled=True/InvalidTrainJob").Status.Conditions[0].Message; !strings.Contains(message, field) {
			t.Errorf("%s: the message does not name %s: %s", name, field, message)
		}
		cluster.Must(t, r.absent(api.JobSetKind, name)())
	}

	create := r.request(r.toJSON(jobYAML("j", onTorch+", trainer: {resourcesPerNode: "+endlessLimit+"}")), nil)
	_, err := r.handler.(engine.Defaulter).Default(t.Context(), create)
	cluster.Must(t, err)
	r.verdict(create, `refused: spec.trainer.resourcesPerNode.limits.memory: Invalid value: "1e-1000000000"`)
	r.verdict(r.request(r.toJSON(strings.Replace(runtimeYAML("mlPolicy: {}"), "{requests: {cpu: 2}}", endlessLimit, 1)), nil), "exponent")
	r.verdict(r.update("bad0", "{spec: {suspend: true}}"), "")
}

func TestAnEndlessQuantityDoesNotHarmARunningJob(t *testing.T) {
	r := newTrainerEngine(t)
	r.submit("j", onMPI)
	before := r.jobSet("j")
	r.edit("j", podPatch("spec: {containers: [{name: node, resources: "+endlessLimit+"}]}"))
	r.conditions("j", "Stalled=True/InvalidTrainJob")
	r.report("j", 1, "")
	r.active("j", 1)
	r.equal("the JobSet's generation", r.jobSet("j").Generation, before.Generation)
	r.edit("j", "suspend: true")
	r.jobSet("j", suspended(true))
	r.report("j", 0, "Completed")
	r.conditions("j", "Suspended=True/Suspended", "Complete=True/Done")
}
