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
