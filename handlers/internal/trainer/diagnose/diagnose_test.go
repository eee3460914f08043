package diagnose_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/diagnose"
)

// These tests cover the choice between causes. test/interop/dropin and test/node produce them with real controllers.

// objects holds YAML by kind. Events are under the UID of their object.
type objects map[string][]string

func (o objects) list(_ context.Context, q engine.Query) iter.Seq2[json.RawMessage, error] {
	key := q.Kind.Kind
	if uid, isEvents := strings.CutPrefix(q.FieldSelector, "involvedObject.uid="); isEvents {
		key = uid
	} else if key == "Event" {
		key = "Pods' Events"
	}
	return func(yield func(json.RawMessage, error) bool) {
		for _, text := range o[key] {
			if text == "forbidden" {
				yield(nil, errors.New(text))
				return
			}
			if !yield(yaml.YAMLToJSON([]byte(text))) {
				return
			}
		}
	}
}

func owned(name, owner, members string) string {
	return fmt.Sprintf("{metadata: {name: %s, uid: %[1]s-uid, labels: {jobset.sigs.k8s.io/replicatedjob-name: node}, ownerReferences: [{uid: %s, controller: true}]}, %s}", name, owner, members)
}

func pod(name, status string) string {
	return owned(name, "j-node-0-uid", "spec: {nodeName: n1}, status: {"+status+"}")
}

func event(kind, reason string, second int) string {
	return fmt.Sprintf("{type: %s, reason: %s, message: it says %[2]s, lastTimestamp: '2026-01-01T00:00:%02[3]dZ'}", kind, reason, second)
}

func ended(reason string, code, second int) string {
	return fmt.Sprintf("phase: Running, containerStatuses: [{name: node, state: {waiting: {reason: CrashLoopBackOff}}, "+
		"lastState: {terminated: {reason: %s, exitCode: %d, finishedAt: '2026-01-01T00:00:%02dZ'}}}]", reason, code, second)
}

const ready = "phase: Running, conditions: [{type: Ready, status: 'True'}]"

func jobSet(status string) []string {
	return []string{owned("j", "trainjob", "spec: {replicatedJobs: [{name: node}, {name: export, dependsOn: [{name: node, status: Complete}]}]}, status: {"+status+"}")}
}

func with(changes objects) objects {
	all := objects{
		"TrainJob": {"{metadata: {name: j, uid: trainjob}}"},
		"JobSet":   jobSet(""),
		"Job":      {owned("j-node-0", "j-uid", "spec: {parallelism: 2}, status: {active: 2}")},
	}
	for key, list := range changes {
		all[key] = list
	}
	return all
}

func TestWhatAJobWaitsFor(t *testing.T) {
	halfCreated := []string{owned("j-node-0", "j-uid", "spec: {parallelism: 2}, status: {active: 1}")}
	for want, o := range map[string]objects{
		"nothing: its Pods are ready": {"JobSet": jobSet("replicatedJobsStatus: [{name: node, ready: 1}]"), "Pod": {pod("a", ready)}},
		"nothing: it has completed":   {"TrainJob": {"{metadata: {uid: trainjob}, status: {conditions: [{type: Complete, status: 'True'}]}}"}},
		`nothing: it has failed: over. Pod a: container "node" exited with code 3 (Error)`: {
			"TrainJob": {"{metadata: {uid: trainjob}, status: {conditions: [{type: Failed, status: 'True', message: over}]}}"}, "Pod": {pod("a", ended("Error", 3, 0))},
		},
		"RuntimeNotFound: gone":                                   {"TrainJob": {"{status: {conditions: [{type: Stalled, status: 'True', reason: RuntimeNotFound, message: gone}]}}"}, "JobSet": nil},
		"someone to resume it":                                    {"TrainJob": {"{metadata: {uid: trainjob}, spec: {suspend: true}}"}},
		"the controller kueue.x-k8s.io/multikueue":                {"TrainJob": {"{spec: {managedBy: kueue.x-k8s.io/multikueue}}"}},
		"the TrainJob controller":                                 {"JobSet": {owned("j", "an-earlier-job", "")}},
		"it says TrainJobResourcesCreationFailed":                 {"JobSet": nil, "trainjob": {event("Warning", "TrainJobResourcesCreationFailed", 0)}},
		`has not created the Jobs of "node"`:                      {"Job": {owned("j-node-0", "an-earlier-jobset", "")}},
		"JobSet j: it says JobCreationFailed":                     {"Job": nil, "j-uid": {event("Warning", "JobCreationFailed", 0)}},
		"Job j-node-0: the Job controller has created 1 of its 2": {"Job": halfCreated, "Pod": {pod("a", ready)}},
		`in the queue "q": no quota`: {
			"TrainJob": {"{metadata: {uid: trainjob, labels: {kueue.x-k8s.io/queue-name: q}}, spec: {suspend: true}}"},
			"Workload": {"{status: {conditions: [{type: QuotaReserved, status: 'False', message: no quota}]}}"},
		},
		// A worker crashes because its peer has no Pod.
		"Job j-node-0: it says FailedCreate": {
			"Job": halfCreated, "Pod": {pod("a", ended("Error", 1, 0))}, "j-node-0-uid": {event("Warning", "FailedCreate", 1), event("Normal", "SuccessfulCreate", 1)},
		},
		"Pod b: 0/3 nodes":                        {"Pod": {pod("a", ready), pod("b", "phase: Pending, conditions: [{type: PodScheduled, status: 'False', message: 0/3 nodes}]")}},
		`Pod a: container "fetch": no such image`: {"Pod": {pod("a", "initContainerStatuses: [{name: fetch, state: {waiting: {reason: ErrImagePull, message: no such image}}}]")}},
		"Pod b: it says FailedMount":              {"Pod": {pod("a", ended("Error", 1, 0)), pod("b", "phase: Pending")}, "b-uid": {event("Warning", "FailedMount", 2)}},
		"Pod a: it is starting on node n1": {
			"Pod": {pod("a", "phase: Pending")}, "a-uid": {event("Normal", "Pulling", 3), event("Warning", "FailedMount", 2), event("Warning", "FailedScheduling", 3)},
		},
		`Pod b: container "node" was killed for using too much memory`: {"Pod": {pod("a", ended("Error", 1, 0)), pod("b", ended("OOMKilled", 137, 5))}},
		`Pod b: container "node" exited with code 2`:                   {"Pod": {pod("a", ended("Error", 1, 9)), pod("b", ended("Error", 2, 5))}},
		"Pod a: low on disk": {"Pod": {pod("a", "phase: Failed, reason: Evicted, message: low on disk")}},
		"Pod a: it is running and not ready yet": {
			"Pod": {pod("a", "phase: Running"), owned("stranger", "another-job", "status: {"+ended("OOMKilled", 137, 0)+"}")},
		},
	} {
		if got, err := diagnose.Explain(t.Context(), with(o).list, "ns", "j"); err != nil || !strings.Contains(got.WaitingFor, want) {
			t.Errorf("got %q, %v, want %q", got.WaitingFor, err, want)
		}
	}
}

func TestTheChainShowsTheWorstPodsFirst(t *testing.T) {
	pods := append(slices.Repeat([]string{pod("a", ready)}, 500), pod("z", ended("OOMKilled", 137, 0)))
	got, err := diagnose.Explain(t.Context(), with(objects{"Pod": pods}).list, "ns", "j")
	want := "[{0 TrainJob j Created} {1 JobSet j Pods not ready} {2 Job j-node-0 2 of 2 Pods exist, 0 ready} {3 Pod z Running: OOMKilled} " +
		strings.Repeat("{3 Pod a Ready} ", 9) + "{3 Pod ... and 491 more} {2 Job j-export not created until node is Complete}]"
	if err != nil || fmt.Sprint(got.Chain) != want {
		t.Errorf("got %v, %v\nwant %s", got.Chain, err, want)
	}
}

func TestARefusedListKeepsTheChainSoFar(t *testing.T) {
	got, err := diagnose.Explain(t.Context(), with(objects{"Pod": {"forbidden"}}).list, "ns", "j")
	if fmt.Sprint(err) != "listing Pods: forbidden" || len(got.Chain) != 2 || got.WaitingFor != "" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func ago(d time.Duration) string { return "'" + time.Now().Add(-d).UTC().Format(time.RFC3339) + "'" }

// recovered is a ready Pod whose container has been restarted twice.
func recovered(code int, message string, age time.Duration) string {
	return fmt.Sprintf("%s, containerStatuses: [{name: node, ready: true, restartCount: 2, lastState: {terminated: {reason: Error, exitCode: %d, message: %q, finishedAt: %s}}}]",
		ready, code, message, ago(age))
}

func deleting(pod string) string {
	return strings.Replace(pod, "metadata: {", "metadata: {deletionGracePeriodSeconds: 30, deletionTimestamp: "+ago(-20*time.Second)+", ", 1)
}

func TestWhatStoppedAJob(t *testing.T) {
	const (
		unready   = "phase: Running, conditions: [{type: Ready, status: 'False', reason: ContainersNotReady}], containerStatuses: [{name: node, state: {running: {}}}]"
		preempted = "phase: Running, conditions: [{type: DisruptionTarget, status: 'True', reason: PreemptionByScheduler, message: preempting}]"
	)
	crash := func(code int, age time.Duration) string {
		return fmt.Sprintf("phase: Running, containerStatuses: [{name: node, state: {terminated: {reason: Error, exitCode: %d, finishedAt: %s}}}]", code, ago(age))
	}
	probe := func(kind string, count int) []string {
		return []string{fmt.Sprintf("{type: Warning, reason: Unhealthy, count: %d, message: %s probe failed, lastTimestamp: %s}", count, kind, ago(0))}
	}
	trace := func(pod, reason, message, host string) string {
		return fmt.Sprintf("{involvedObject: {name: %s}, reason: %s, message: %s, source: {host: %q}, lastTimestamp: %s}", pod, reason, message, host, ago(time.Second))
	}
	lostOne := []string{owned("j-node-0", "j-uid", "spec: {parallelism: 2}, status: {active: 2, failed: 1}")}
	starting := pod("z", "phase: Pending")
	for _, test := range []struct {
		name string
		objects
		want string
	}{
		{"a lost node outranks its peers' crashes", objects{"Pod": {pod("a", crash(1, 0)), pod("b", "phase: Running, conditions: [{type: Ready, status: 'False'}]")}},
			`Pod b: its node n1 is not ready or has stopped answering. Pod a: container "node" exited with code 1 (Error)`},
		{"preemption", objects{"Pod": {pod("a", crash(1, 0)), deleting(pod("b", preempted))}}, "Pod b: it was stopped on node n1: preempting"},
		{"a preemption that did not happen", objects{"Pod": {pod("b", preempted)}}, "Pod b: it is running and not ready yet"},
		{"no room for the replacement", objects{"Pod": {deleting(pod("a", preempted)), pod("b", "conditions: [{type: PodScheduled, status: 'False', message: full}]")}},
			"Pod b: full. Pod a: it was stopped on node n1: preempting"},
		{"room is being made", objects{"Pod": {owned("a", "j-node-0-uid", "status: {nominatedNodeName: n2, conditions: [{type: PodScheduled, status: 'False', message: full}]}")}},
			"Pod a: the scheduler is making room for it on node n2"},
		{"a preempted Pod is gone", objects{"Job": lostOne, "Pod": {starting}, "Pods' Events": {
			trace("j-node-0-1-abcde", "Preempted", "by p", ""), trace("j-node-0-1-abcde", "Killing", "Stopping container node", "n7"),
			trace("j-node-0-node-0-0-abcde", "Preempted", "another job", ""),
		}}, "Pod j-node-0-1-abcde: it was stopped on node n7: by p. JobSet j: a Pod was replaced once"},
		{"a drained Pod is gone", objects{"Job": lostOne, "Pod": {starting}, "Pods' Events": {trace("j-node-0-1-abcde", "Killing", "Stopping container node", "n7")}},
			"Pod j-node-0-1-abcde: it was stopped on node n7: someone deleted or evicted it, as a drain does. JobSet j: a Pod was replaced once"},
		{"a readiness probe keeps failing", objects{"Pod": {pod("a", unready)}, "a-uid": probe("Readiness", 3)}, "Pod a: Readiness probe failed"},
		{"a readiness probe came early", objects{"Pod": {pod("a", unready)}, "a-uid": probe("Readiness", 1)}, "Pod a: it is running and not ready yet"},
		{"a startup probe is waiting", objects{"Pod": {pod("a", unready)}, "a-uid": probe("Startup", 30)}, "Pod a: it is running and not ready yet"},
		{"a liveness probe kills", objects{"Pod": {pod("a", crash(137, 0))}, "a-uid": {trace("a", "Killing", "Container node failed liveness probe", "")}},
			`Pod a: container "node" exited with code 137 (Error). Container node failed liveness probe`},
		{"warnings that block nothing", objects{"Pod": {starting}, "z-uid": {
			event("Normal", "Pulling", 1), event("Warning", "DNSConfigForming", 2), event("Warning", "FailedToRetrieveImagePullSecret", 3),
		}}, "Pod z: it is starting on node n1"},
		{"nor do they hide one that does", objects{"Pod": {starting}, "z-uid": {event("Warning", "FailedMount", 1), event("Warning", "DNSConfigForming", 2)}}, "Pod z: it says FailedMount"},
		{"the first to fail is running again", objects{"Pod": {pod("a", crash(1, 0)), pod("b", recovered(2, strings.Repeat("frame ", 600)+"CUDA error", time.Minute))}},
			`Pod b: container "node" exited with code 2 (Error): ...e ` + strings.Repeat("frame ", 98) + "CUDA error. JobSet j: a container was restarted 2 times"},
		{"yesterday's crash is not today's cause", objects{"Pod": {pod("a", crash(1, 0)), pod("b", recovered(2, "", 24*time.Hour))}},
			`Pod a: container "node" exited with code 1 (Error). JobSet j: a container was restarted 2 times`},
		{"nor does it block", objects{"Pod": {starting, pod("b", recovered(2, "", 24*time.Hour))}},
			`Pod z: it is starting on node n1. JobSet j: a container was restarted 2 times. The last cause: Pod b: container "node" exited with code 2 (Error)`},
		{"a restart deletes the Pod that failed", objects{
			"JobSet": jobSet("restarts: 1"), "Job": {deleting(lostOne[0])}, "Pod": {deleting(pod("a", crash(1, 0))), deleting(pod("b", crash(2, time.Minute)))},
		}, `Pod b: container "node" exited with code 2 (Error). JobSet j: it was restarted once`},
		{"a restart has left only its Event", objects{"JobSet": jobSet("restarts: 3"), "Job": nil, "j-uid": {event("Warning", "RestartJobSetFailurePolicyAction", 0)}},
			`JobSet j: the JobSet controller has not created the Jobs of "node". JobSet j: it was restarted 3 times. it says RestartJobSetFailurePolicyAction`},
	} {
		if got, err := diagnose.Explain(t.Context(), with(test.objects).list, "ns", "j"); err != nil || got.WaitingFor != test.want {
			t.Errorf("%s:\n got %q, %v\nwant %q", test.name, got.WaitingFor, err, test.want)
		}
	}
}
