package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/watchwright/watchwright/test/cluster"
)

// job is one TrainJob's script, and what should be true of it.
type job struct {
	cluster         *cluster.Cluster
	random          *rand.Rand
	namespace, name string
	steps           []string

	uid                               types.UID
	mpi, suspended, finished, deleted bool
	nodes                             int
	// jobSetGone says that the finished job's JobSet was removed, as its time to live would.
	jobSetGone bool
	// pending says that suspend has changed since the job last converged, and withdrawn that it once changed back by then.
	pending, withdrawn bool
	// jobSetUID and key are as first seen.
	jobSetUID types.UID
	key       string
}

type jobError struct {
	job *job
	err error
}

func (e jobError) Error() string {
	return fmt.Sprintf("TrainJob %s/%s, after %v: %v", e.job.namespace, e.job.name, e.job.steps, e.err)
}

type step struct {
	name string
	do   func(context.Context) error
}

// live runs a random script. Each step is repeated until the server takes it, so each must bear repeating.
func (j *job) live(ctx context.Context, mustDelete bool) error {
	for _, s := range j.script(mustDelete) {
		if err := cluster.Poll(ctx, patience, func() error {
			err := s.do(ctx)
			if err != nil {
				_ = sleep(ctx, 400*time.Millisecond) // at Poll's own pace, the jobs would keep the server from the controller
			}
			return err
		}); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		j.steps = append(j.steps, s.name)
	}
	return nil
}

func (j *job) script(mustDelete bool) []step {
	chance := func(percent int) bool { return j.random.IntN(100) < percent }
	converge, remove := step{"converge", j.converge}, step{"delete", j.remove}
	j.mpi, j.suspended, j.nodes = chance(80), chance(30), 2+j.random.IntN(4)

	steps := []step{{"create", j.create}}
	if chance(10) { // a new job with the same name, which must not inherit the first one's objects
		if chance(50) {
			steps = append(steps, converge)
		}
		steps = append(steps, remove, step{"create", j.create})
	}
	steps = append(steps, converge)
	suspended := j.suspended
	for range j.random.IntN(4) {
		suspended = !suspended
		if steps = append(steps, j.suspend(suspended)); chance(70) {
			steps = append(steps, converge)
		}
	}
	if j.mpi && chance(10) {
		steps = append(steps, step{"unlabel the key", j.unlabelKey})
	}
	if j.mpi && chance(10) {
		steps = append(steps, step{"delete the hostfile", func(ctx context.Context) error { return j.delete(ctx, j.hostfile()) }})
	}
	steps = append(steps, converge)
	if chance(35) {
		steps = append(steps, j.suspend(false), converge, step{"finish", j.finish}, converge)
		if chance(70) {
			steps = append(steps, step{"expire the JobSet", j.expire}, converge)
		}
	}
	if chance(30) || mustDelete {
		steps = append(steps, remove)
	}
	return steps
}

func (j *job) client(a address) dynamic.ResourceInterface {
	return j.cluster.Dynamic.Resource(a.resource).Namespace(a.namespace)
}

func (j *job) patch(ctx context.Context, a address, patch string, subresource ...string) error {
	_, err := j.client(a).Patch(ctx, a.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	return err
}

func (j *job) delete(ctx context.Context, a address) error {
	if err := j.client(a).Delete(ctx, a.name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (j *job) create(ctx context.Context) error {
	runtime := "torch-distributed"
	if j.mpi {
		runtime = "deepspeed-distributed"
	}
	made, err := j.cluster.Apply(ctx, j.namespace, fmt.Sprintf(`
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: %s}
spec: {runtimeRef: {name: %s}, suspend: %t, trainer: {numNodes: %d}}`, j.name, runtime, j.suspended, j.nodes))
	if err == nil {
		j.uid, j.deleted, j.jobSetUID, j.key = made[0].GetUID(), false, "", ""
	}
	return err
}

func (j *job) remove(ctx context.Context) error {
	j.deleted = true
	return j.delete(ctx, j.trainJob())
}

func (j *job) suspend(suspended bool) step {
	return step{fmt.Sprint("suspend=", suspended), func(ctx context.Context) error {
		if j.suspended != suspended {
			j.suspended, j.pending, j.withdrawn = suspended, true, j.withdrawn || j.pending
		}
		return j.patch(ctx, j.trainJob(), fmt.Sprintf(`{"spec":{"suspend":%t}}`, suspended))
	}}
}

func (j *job) unlabelKey(ctx context.Context) error {
	return j.patch(ctx, j.secret(), `{"metadata":{"labels":{"`+jobLabel+`":null}}}`)
}

func (j *job) finish(ctx context.Context) error {
	j.finished = true
	return j.patch(ctx, j.jobSet(), `{"status":{"conditions":[
		{"type":"Completed","status":"True","reason":"AllJobsCompleted","message":"done","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`, "status")
}

func (j *job) expire(ctx context.Context) error {
	j.jobSetGone = true
	return j.delete(ctx, j.jobSet())
}

// converge succeeds once the controller has caught up with the script.
func (j *job) converge(ctx context.Context) error {
	found := objects{}
	addresses := j.wanted()
	if j.jobSetGone {
		addresses = append(addresses, j.jobSet())
	}
	for _, a := range addresses {
		obj, err := j.client(a).Get(ctx, a.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && j.jobSetGone && a == j.jobSet() {
			continue
		} else if err != nil {
			return err
		}
		found[a] = obj
	}
	err := j.check(found)
	j.pending = j.pending && err != nil
	return err
}
