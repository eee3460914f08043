package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/test/cluster"
)

// controller is a contender that runs TrainJobs.
type controller struct {
	name  string
	start func(context.Context, *server) (*cluster.Process, error)
	// throttled says that its own rate limit sets its time. It is slow and steady, so job-speed runs it only once.
	throttled bool
}

var (
	watchwright   = controller{name: "Watchwright", start: startWatchwright}
	trainer       = controller{name: "Trainer", start: startTrainer(0), throttled: true}
	trainerLifted = controller{name: "Trainer, rate limit lifted", start: startTrainer(10_000)}
)

func startWatchwright(ctx context.Context, s *server) (*cluster.Process, error) {
	w, err := s.StartWatchwright(ctx, cluster.WatchwrightOptions{Spec: cluster.Path("examples", "trainer", "spec.yaml")})
	if err != nil {
		return nil, err
	}
	return w.Process, nil
}

func startTrainer(qps int) func(context.Context, *server) (*cluster.Process, error) {
	return func(ctx context.Context, s *server) (*cluster.Process, error) {
		c, err := s.StartTrainer(ctx, cluster.TrainerOptions{QPS: qps})
		if err != nil {
			return nil, err
		}
		return c.Process, nil
	}
}

const (
	jobNamespace = "jobs"
	jobSetFolder = "jobset.x-k8s.io/jobsets"
	// childrenPerJob are the runtime snapshot, the hostfile, the SSH Secret and the JobSet.
	childrenPerJob = 4
)

var (
	trainJobs  = schema.GroupVersionResource{Group: "trainer.kubeflow.org", Version: "v1alpha1", Resource: "trainjobs"}
	jobSets    = schema.GroupVersionResource{Group: "jobset.x-k8s.io", Version: "v1alpha2", Resource: "jobsets"}
	configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	secrets    = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}

	childFolders = []string{jobSetFolder, "configmaps/" + jobNamespace, "secrets/" + jobNamespace}
)

func jobName(i int) string { return fmt.Sprintf("job-%05d", i) }

// prepareJobs runs a few jobs, so that no contender pays for the API server's first use of a kind.
func (s *server) prepareJobs(ctx context.Context) error {
	if _, err := cluster.Binary(ctx); err != nil {
		return err
	}
	for _, name := range []string{"trainer-controller-manager", "trainer-controller-manager-crcache"} {
		if _, err := cluster.Program(ctx, name); err != nil {
			return err
		}
	}
	if err := s.createNamespace(ctx, jobNamespace); err != nil {
		return err
	}
	_, err := s.runJobs(ctx, watchwright, 5)
	return err
}

// resetJobs removes every job and child, and submits n new jobs.
func (s *server) resetJobs(ctx context.Context, n int) error {
	for _, folder := range append([]string{"trainer.kubeflow.org/trainjobs"}, childFolders...) {
		if err := s.remove(ctx, folder); err != nil {
			return err
		}
	}
	err := inParallel(ctx, n, func(ctx context.Context, i int) error {
		_, err := s.Dynamic.Resource(trainJobs).Namespace(jobNamespace).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": trainJobs.GroupVersion().String(),
			"kind":       "TrainJob",
			"metadata":   map[string]any{"name": jobName(i)},
			"spec": map[string]any{
				"runtimeRef": map[string]any{"name": "deepspeed-distributed"},
				"trainer":    map[string]any{"numNodes": 2 + i%7, "command": []string{"mpirun", "python", "train.py", fmt.Sprint("--seed=", i)}},
			},
		}}, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return s.waitForIdle(ctx)
}

// jobRun is the cost of one controller process, from its start until it has nothing left to do.
type jobRun struct {
	// elapsed ends earlier: when the last JobSet exists. untilIdle is the rest, to the nearest second.
	elapsed, untilIdle, cpu, serverCPU float64
	// anonymous is read once the controller is idle.
	peak, anonymous float64
	requests        requests
}

// runJobs starts a controller on n waiting jobs.
func (s *server) runJobs(ctx context.Context, c controller, n int) (jobRun, error) {
	if err := s.resetJobs(ctx, n); err != nil {
		return jobRun{}, err
	}
	return s.runController(ctx, c, n)
}

func (s *server) runController(ctx context.Context, c controller, jobs int) (run jobRun, err error) {
	before, err := s.requests(ctx)
	if err != nil {
		return run, err
	}
	serverBefore, err := cpuTime(s.APIServer())
	if err != nil {
		return run, err
	}
	began := time.Now()
	p, err := c.start(ctx, s)
	if err != nil {
		return run, err
	}
	defer p.Kill()
	if err := s.waitForCount(ctx, p, jobSetFolder, jobs); err != nil {
		return run, err
	}
	run.elapsed = time.Since(began).Seconds()
	after, idleSince, err := s.timeRest(ctx, p)
	if err != nil {
		return run, err
	}
	run.requests, run.untilIdle = after.since(before), max(idleSince.Sub(began).Seconds()-run.elapsed, 0)
	cpu, cpuErr := cpuTime(p)
	serverAfter, serverErr := cpuTime(s.APIServer())
	peak, peakErr := p.PeakRSS()
	anonymous, anonymousErr := p.AnonymousRSS()
	run.cpu, run.serverCPU = cpu.Seconds(), (serverAfter - serverBefore).Seconds()
	run.peak, run.anonymous = float64(peak), float64(anonymous)
	log.Printf("%s, %d jobs: %s, CPU %s, server CPU %s, peak %s, anonymous %s, requests %v",
		c.name, jobs, seconds(run.elapsed), seconds(run.cpu), seconds(run.serverCPU), mebibytes(run.peak), mebibytes(run.anonymous), run.requests)
	return run, errors.Join(cpuErr, serverErr, peakErr, anonymousErr, s.checkChildren(ctx, jobs))
}

// waitForCount returns once a folder of the registry holds this many objects.
func (s *server) waitForCount(ctx context.Context, p *cluster.Process, folder string, want int) error {
	progress := time.Now()
	for last := 0; ; {
		n, err := s.count(ctx, folder)
		if err != nil || n >= want {
			return err
		}
		if n > last {
			last, progress = n, time.Now()
		}
		if p.Exited() || time.Since(progress) > 5*time.Minute {
			return fmt.Errorf("the controller stopped at %d of %d %s:\n%s", n, want, folder, p.Tail(20))
		}
		// Counting costs etcd more as keys are added, so a long run is polled less often.
		if err := sleep(ctx, 25*time.Millisecond+time.Duration(want)*25*time.Microsecond); err != nil {
			return err
		}
	}
}

// waitForRest returns the request counters once the controller and the server are both idle.
func (s *server) waitForRest(ctx context.Context, p *cluster.Process) (requests, error) {
	after, _, err := s.timeRest(ctx, p)
	return after, err
}

// timeRest is waitForRest, and also returns since when the controller has been idle.
func (s *server) timeRest(ctx context.Context, p *cluster.Process) (after requests, idleSince time.Time, err error) {
	for {
		// With no JobSet controller every job is late, and Watchwright keeps diagnosing one of them a second.
		if err := waitIdle(ctx, p, 50*time.Millisecond); err != nil {
			return nil, idleSince, err
		}
		idleSince = time.Now().Add(-time.Second) // That is how long waitIdle has seen it idle.
		before, err := s.requests(ctx)
		if err == nil {
			err = s.waitForIdle(ctx)
		}
		if err == nil {
			after, err = s.requests(ctx)
		}
		if err != nil || after.since(before).writes() == 0 {
			return after, idleSince, err
		}
	}
}

// checkChildren makes sure that a contender did all of the work.
func (s *server) checkChildren(ctx context.Context, jobs int) error {
	total := 0
	for _, folder := range childFolders {
		n, err := s.count(ctx, folder)
		if err != nil {
			return err
		}
		total += n
	}
	if total != jobs*childrenPerJob {
		return fmt.Errorf("%d jobs have %d children, want %d each", jobs, total, childrenPerJob)
	}
	return nil
}

// sampleChild is one child of the first job, as JSON that can be posted.
type sampleChild struct {
	resource     schema.GroupVersionResource
	suffix, body string
}

// sampleChildren reads the children that prepareJobs left.
func (s *server) sampleChildren(ctx context.Context) ([]sampleChild, error) {
	children := []sampleChild{{configMaps, "-runtime-snapshot", ""}, {configMaps, "-mpi-hostfile", ""}, {secrets, "-mpi-ssh-auth", ""}, {jobSets, "", ""}}
	for i, child := range children {
		obj, err := s.Dynamic.Resource(child.resource).Namespace(jobNamespace).Get(ctx, jobName(0)+child.suffix, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		obj.SetManagedFields(nil)
		obj.SetResourceVersion("")
		body, err := obj.MarshalJSON()
		if err != nil {
			return nil, err
		}
		children[i].body = string(body)
	}
	return children, nil
}

// runBare is the floor that the API server sets: with no controller and no watch, it posts copies of the children
// for n jobs.
func (s *server) runBare(ctx context.Context, children []sampleChild, n int) (jobRun, error) {
	if err := s.resetJobs(ctx, 0); err != nil {
		return jobRun{}, err
	}
	began := time.Now()
	err := inParallel(ctx, n*len(children), func(ctx context.Context, i int) error {
		child := children[i%len(children)]
		prefix := "/apis/"
		if child.resource.Group == "" {
			prefix = "/api/"
		}
		return s.Kube.Discovery().RESTClient().Post().
			AbsPath(prefix+child.resource.GroupVersion().String(), "namespaces", jobNamespace, child.resource.Resource).
			SetHeader("Content-Type", "application/json").
			Body([]byte(strings.ReplaceAll(child.body, jobName(0), jobName(i/len(children))))).Do(ctx).Error()
	})
	run := jobRun{elapsed: time.Since(began).Seconds()}
	log.Printf("bare POSTs, %d jobs: %s", n, seconds(run.elapsed))
	return run, errors.Join(err, s.checkChildren(ctx, n))
}
