package engine

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/restjson"
	"github.com/watchwright/watchwright/watchconfig"
)

// The types of a WatchSpec's conditions. The first three follow kstatus, and the last three are present only while they are true.
const (
	conditionReady       = "Ready"
	conditionReconciling = "Reconciling"
	conditionStalled     = "Stalled"
	conditionThrottled   = "Throttled"
)

// throttledFor is how long after its last wait a spec still counts as throttled.
const throttledFor = 30 * time.Second

// reporter is what a tenant remembers in order to write its status, and the rest that only a leader writes.
type reporter struct {
	// caughtUpIn is the term in which the running version has been seen to catch up, or nil.
	caughtUpIn context.Context
	review     permissionReview
	// former holds the former versions, oldest first. freedIn is the term in which their parents have been freed since the last edit.
	former  []version
	freedIn context.Context
	// witnessIn is the term in which the witness was found in place.
	witnessIn context.Context
	// writes limits the status writes that no edit has caused, because they are made as the process itself.
	writes *rate.Limiter
	// failingSince is when the release of a deleted spec first failed.
	failingSince time.Time
}

func newReporter() reporter { return reporter{writes: rate.NewLimiter(rate.Every(5*time.Second), 5)} }

// report writes the status if it has changed. It returns when that may next change with no event, or zero.
func (t *tenant) report(ctx, term context.Context) (again time.Duration, err error) {
	var h health
	var problems []problem
	if t.refusal != nil {
		problems = append(problems, t.refusalProblem())
	}
	if x := t.executor.Load(); x != nil {
		if h = x.health(); h.caughtUp {
			t.caughtUpIn = term
		}
		if err = t.reviewPermissions(ctx, x, h.watches); err == nil && len(t.review.missing) == 0 {
			err = t.placeWitness(ctx, term, x)
		}
		problems = slices.Concat(problems, h.blocking, t.review.problems(x.account))
		if clash := t.trusted.exportClash(x); clash != nil {
			problems = append(problems, problem{reasonRefused, "its gauges are not exported: " + clash.Error()})
		}
	}
	settled := len(problems) > 0 || t.caughtUpIn == term && t.review.answered
	if t.caughtUpIn == term {
		problems = append(problems, h.others...)
	}
	old := t.object.Status
	current := old.ObservedGeneration == t.object.Generation
	// After a restart or a failover, the status that is there stands until a full pass has confirmed or changed it.
	status := old
	if status.Conditions = slices.Clone(old.Conditions); !current || settled && !h.syncing {
		t.describe(&status, h, problems, settled)
	}
	throttled := t.throttled()
	t.setCondition(&status, conditionThrottled, len(throttled) > 0, sumUp(throttled))
	t.summarize(status)
	changed := !reflect.DeepEqual(status, old)
	switch {
	case !settled:
		again = settlingPeriod
	case changed, len(throttled) > 0, len(t.review.missing) > 0, h.working, !t.retryAt.IsZero():
		again = restingPeriod
	}
	if !changed || current && !t.writes.Allow() {
		return again, err
	}
	if err := t.patch(ctx, "status", types.JSONPatchType, []restjson.PatchOp{{Op: "test", Path: "/metadata/uid", Value: t.object.UID}, {Op: "add", Path: "/status", Value: status}}); err != nil {
		return again, fmt.Errorf("writing the status: %w", err)
	}
	t.object.Status = status
	return again, err
}

func (t *tenant) refusalProblem() problem {
	outcome := "No version is running"
	if t.executor.Load() != nil {
		outcome = fmt.Sprintf("Generation %d is still running", t.running.generation)
	}
	return problem{reasonRefused, fmt.Sprintf("%.3000s\n%s", t.refusal.Error(), outcome)}
}

func (t *tenant) describe(status *watchconfig.Status, h health, problems []problem, settled bool) {
	status.ObservedGeneration, status.Objects = t.object.Generation, int64(h.objects)
	// The same objects pack to another size after a restart.
	if status.Bytes == nil || math.Abs(float64(status.Bytes.Value()-h.bytes)) > float64(h.bytes)/4+1024 {
		status.Bytes = new(resource.MustParse(fmt.Sprintf("%dKi", (h.bytes+1023)>>10)))
	}
	// A restore from a backup keeps the status and starts the generations again.
	if t.refusal == nil || t.running.generation > status.LastGoodGeneration {
		status.LastGood, status.LastGoodGeneration = t.running.document, t.running.generation
	}
	if t.executor.Load() != nil {
		status.Former = t.formerDocuments()
	}
	ready := problem{reasonReady, "Every object has been reconciled"}
	if len(problems) > 0 {
		ready = sumUp(problems)
	} else if !settled {
		ready = problem{reasonProgressing, "The watches are syncing, or the handlers have not been through every object yet"}
	}
	t.setCondition(status, conditionReady, ready.reason == reasonReady, ready)
	t.setCondition(status, conditionReconciling, ready.reason == reasonProgressing, ready)
	t.setCondition(status, conditionStalled, t.refusal != nil, problem{reasonRefused, "The spec is refused"})
}

func (t *tenant) setCondition(status *watchconfig.Status, conditionType string, holds bool, p problem) {
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, ObservedGeneration: t.object.Generation, Reason: p.reason, Message: p.message}
	switch {
	case holds:
	case conditionType == conditionReady:
		condition.Status = metav1.ConditionFalse
	default:
		meta.RemoveStatusCondition(&status.Conditions, conditionType)
		return
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}

func (t *tenant) throttled() (problems []problem) {
	if time.Since(time.Unix(0, t.requests.waited.Load())) < throttledFor {
		problems = append(problems, problem{"RequestRate", fmt.Sprintf("requests wait for the budget of %v a second", t.limits.QPS)})
	}
	if time.Since(t.meter.Waited()) < throttledFor {
		problems = append(problems, problem{"ExpressionCPU", fmt.Sprintf("expressions wait for the budget of %v of a CPU", t.limits.CPU)})
	}
	return problems
}

// sumUp gives the first problem's reason, and a line for each.
func sumUp(problems []problem) (sum problem) {
	var lines []string
	for _, p := range slices.Backward(problems[:min(len(problems), 20)]) {
		sum.reason, lines = p.reason, append([]string{fmt.Sprintf("%.3100s", p.message)}, lines...)
	}
	sum.message = strings.Join(lines, "\n")
	return sum
}

// summarize publishes a status's Ready condition for [Engine.Status].
func (t *tenant) summarize(status watchconfig.Status) {
	if ready := meta.FindStatusCondition(status.Conditions, conditionReady); ready != nil {
		t.summary.Store(&WatchSpecStatus{t.name.Namespace, t.name.Name, ready.Status == metav1.ConditionTrue, ready.Reason, ready.Message})
	}
}
