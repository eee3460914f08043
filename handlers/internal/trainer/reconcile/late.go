package reconcile

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"iter"
	"regexp"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/diagnose"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

// This file tells a job's owner why its Pods are not ready. No Pods, Jobs or Events are cached: a job that is late
// is polled, and a job that starts in time costs no request.

const (
	diagnosisTimeout = 10 * time.Second
	// repeatEventAfter is how soon an unchanged cause is recorded again. Events expire after an hour by default.
	repeatEventAfter = 15 * time.Minute
	// retryForbiddenAfter is the delay after a list was refused for lack of RBAC permissions.
	retryForbiddenAfter = 10 * time.Minute
)

// lateState is one job's. Times are in Unix nanoseconds.
type lateState struct {
	// due is when to diagnose the job, or zero.
	due int64
	// reported holds the checksums of the last Events, for the three parts of a report. reportedAt is the time of the last.
	reportedAt int64
	reported   [3]uint32
	// restarts is the JobSet's count as of the last reconcile.
	restarts int32
	// succeeded counts the Jobs that have completed. Each completion starts a new stage, which gets its own time.
	succeeded int32
	// ready is as of the last reconcile. interrupted records that the Pods stopped being ready: the job is then
	// diagnosed even if they recover, as they do after a container is killed for memory and restarted.
	ready, interrupted bool
	// repeated records that the job has been diagnosed before, and untouched that its JobSet has no status.
	repeated, untouched bool
}

func (s lateState) isDue(now time.Time) bool { return s.due != 0 && s.due <= now.UnixNano() }

// diagnoseIfLate diagnoses a running job whose Pods have not been ready for a while.
func (r *jobReconcile) diagnoseIfLate(ctx context.Context) {
	s, delay := &r.state.late, r.h.config.diagnoseAfter()
	if delay == 0 || r.jobSet == nil || r.jobSet.Spec.Suspend || r.job.Spec.Suspend {
		*s = lateState{}
		return
	}
	var succeeded int32
	for _, j := range r.jobSet.Status.Jobs {
		succeeded += j.Succeeded
	}
	ready := r.jobSet.Ready()
	stopped := !ready && (s.ready && succeeded == s.succeeded || r.jobSet.Status.Restarts != s.restarts)
	if succeeded != s.succeeded || ready && !s.interrupted {
		*s = lateState{succeeded: succeeded, reported: s.reported, reportedAt: s.reportedAt}
	}
	if !ready && s.due == 0 {
		s.due, s.interrupted = r.now.Add(delay).UnixNano(), s.ready
	}
	s.ready, s.untouched = ready, len(r.jobSet.Status.Jobs)+len(r.jobSet.Status.Conditions) == 0
	s.restarts = r.jobSet.Status.Restarts
	if !r.mayDiagnose || !s.isDue(r.now) {
		// A Pod that was evicted, or whose Job is being restarted, is about to be deleted with all that it can tell.
		if stopped && r.h.diagnoser.stops.Allow() {
			r.diagnose(ctx, diagnose.Report.Stops)
		}
		return
	}
	if forbidden := r.diagnose(ctx, diagnose.Report.All); forbidden {
		delay = retryForbiddenAfter
	}
	s.due, s.repeated, s.interrupted = 0, !ready, false
	if !ready {
		s.due = time.Now().Add(delay).UnixNano()
	}
}

// postponeMissedDiagnosis applies when a reconcile ended before it could use its turn. The job would otherwise get
// another at once, whatever its backoff.
func (r *jobReconcile) postponeMissedDiagnosis() {
	if r.mayDiagnose && r.state.late.isDue(r.now) {
		r.state.late.due = r.now.Add(r.h.config.diagnoseAfter()).UnixNano()
	}
}

// diagnoseFailure diagnoses a job in the reconcile that marks it as Failed, while its Pods may still exist.
func (r *jobReconcile) diagnoseFailure(ctx context.Context) {
	if r.h.config.diagnoseAfter() > 0 && r.jobSet != nil && r.job.Status.Outcome() == nil && r.status.Outcome().Type == api.Failed {
		r.diagnose(ctx, diagnose.Report.All)
	}
}

// refusedPodName matches a Pod's name in the Job controller's errors. It is new on each attempt.
var refusedPodName = regexp.MustCompile(`pods "[^"]*"`)

// diagnose records each cause that pick returns as an Event, unless it is a normal step or has just been recorded.
// An error does not fail the reconcile, because the job's objects are not affected.
func (r *jobReconcile) diagnose(ctx context.Context, pick func(diagnose.Report) [3]diagnose.Cause) (forbidden bool) {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	report, err := diagnose.JobSet(ctx, func(ctx context.Context, q engine.Query) iter.Seq2[json.RawMessage, error] {
		return r.client.List(ctx, q)
	}, r.jobSet)
	d, s := r.h.diagnoser, &r.state.late
	if forbidden = apierrors.IsForbidden(err); forbidden {
		d.warnForbidden.Do(func() {
			r.h.log.Warn("TrainJobs get no Events about their Pods without permission to list Jobs, Pods and Events", "error", err)
		})
	} else if err != nil {
		r.h.log.Warn("Could not find out why a TrainJob's Pods are not ready", "key", r.ref(api.TrainJobKind, r.job.Name).String(), "error", err)
	}
	was := s.reported
	for i, cause := range pick(report) {
		sum := crc32.ChecksumIEEE([]byte(cause.Reason + refusedPodName.ReplaceAllString(cause.Message, "")))
		if cause.Severity <= diagnose.Waiting {
			continue
		}
		s.reported[i] = sum
		if !slices.Contains(was[:], sum) || i == 0 && r.now.Sub(time.Unix(0, s.reportedAt)) >= repeatEventAfter {
			s.reportedAt = r.now.UnixNano()
			r.warn(ctx, cause.Reason, cause.String())
		}
	}
	return forbidden
}

// invalidPodsError lists what the API server will refuse in a JobSet's pod templates.
type invalidPodsError struct{ error }

// checkPods returns an invalidPodsError for a replicated job whose Jobs cannot be created. If the JobSet's status
// shows such a Job anyway, as it can when a mutating webhook repairs it, there is no error.
func (r *jobReconcile) checkPods() error {
	noJobs := func(name string) bool { return r.jobSet.JobStatus(name) == api.JobStatus{Name: name} }
	if r.jobSet == nil || r.state.validPods == r.jobSet.Generation ||
		r.jobSetJSON != nil && !slices.ContainsFunc(r.jobSet.Spec.ReplicatedJobs, func(j api.JobOutline) bool { return noJobs(j.Name) }) {
		return nil
	}
	set := &api.JobSet{}
	if r.jobSetJSON == nil {
		set = r.plan.JobSet // It was created in this reconcile.
	} else if api.Decode(r.jobSetJSON, set) != nil {
		return nil
	}
	for i, j := range set.Spec.ReplicatedJobs {
		if !noJobs(j.Name) {
			continue
		}
		if errs := render.CheckPods(&set.Spec, &set.Spec.ReplicatedJobs[i]); len(errs) > 0 {
			return invalidPodsError{fmt.Errorf("%s: %w", render.InvalidPods, errs.ToAggregate())}
		}
	}
	r.state.validPods = r.jobSet.Generation
	return nil
}
