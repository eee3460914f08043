package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// incidentLength is how long one failure goes on causing others. NCCL's peers give up after ten minutes by default.
const incidentLength = 15 * time.Minute

// jobRestartsLabel counts the times that JobSet has restarted one Job on its own.
const jobRestartsLabel = "jobset.sigs.k8s.io/job-restart-attempt"

const lastCause = "The last cause: "

// firstFailure returns the failure that began the latest incident, and whether that incident is long over. In a
// distributed job, all the other Pods fail because one has.
func (in *inspection) firstFailure(ctx context.Context, jobs []*batchJob) (first Cause, past bool, err error) {
	var failures []Cause
	if slices.ContainsFunc(jobs, (*batchJob).lostPods) {
		failures, err = in.deletedPods(ctx, jobs)
	}
	for _, job := range jobs {
		for _, p := range job.pods {
			// Once a Job has completed, what it overcame on the way stops nothing.
			if p.failure.Severity != none && !job.complete() {
				failures = append(failures, p.failure)
			}
		}
	}
	var latest time.Time
	for _, f := range failures {
		if f.at.After(latest) {
			latest = f.at
		}
	}
	past = true
	for _, f := range failures {
		if f.overBy(latest) {
			continue
		}
		past = past && f.overBy(time.Now())
		first = worse(first, f)
	}
	if err == nil && first.eventsOf != "" {
		var kill corev1.Event
		kill, err = in.latestEvent(ctx, first.eventsOf, func(e *corev1.Event) bool { return e.Reason == "Killing" })
		if strings.Contains(kill.Message, " probe") && first.at.Sub(time.Unix(lastSeen(&kill), 0)) < incidentLength {
			first.Message += ". " + kill.Message
		}
	}
	first.eventsOf = ""
	return first, past, err
}

// overBy reports whether a failure had stopped mattering by some time.
func (c Cause) overBy(t time.Time) bool {
	return c.over && !c.at.IsZero() && t.Sub(c.at) > incidentLength
}

// lostPods reports whether the Job has counted more failed Pods than still exist.
func (j *batchJob) lostPods() bool {
	lost := int(j.Status.Failed) + len(j.Status.Uncounted.Failed)
	for _, p := range j.pods {
		if p.ended {
			lost--
		}
	}
	return lost > 0
}

// restarts says how often the job or a part of it was started again, and why. Its Severity is none if it never was.
func (in *inspection) restarts(ctx context.Context, set *api.JobSetState, jobs []*batchJob, why Cause) (_ Cause, err error) {
	var ofJobs, ofPods, ofContainers int
	for _, job := range jobs {
		if job.DeletionTimestamp != nil {
			continue
		}
		n, _ := strconv.Atoi(job.Labels[jobRestartsLabel]) // It is absent unless that feature of JobSet is on.
		ofJobs += n
		if job.failed() == nil {
			ofPods += int(job.Status.Failed)
		}
		for _, p := range job.pods {
			ofContainers += p.restarts
		}
	}
	var counts []string
	count := func(n int, what string) {
		if n == 1 {
			counts = append(counts, what+" once")
		} else if n > 1 {
			counts = append(counts, fmt.Sprintf("%s %d times", what, n))
		}
	}
	count(int(set.Status.Restarts), "it was restarted")
	count(ofJobs, "a Job was restarted")
	count(ofPods, "a Pod was replaced")
	count(ofContainers, "a container was restarted")
	if len(counts) == 0 {
		return Cause{}, nil
	}
	restarts := Cause{Severity: crashed, Reason: "Restarted", Object: "JobSet " + set.Name, Message: strings.Join(counts, ", ")}
	if why.Severity != none {
		restarts.detail = lastCause + why.String()
	} else if int(set.Status.Restarts)+ofJobs > 0 {
		// JobSet has deleted the Job that failed, with its Pods.
		var e corev1.Event
		e, err = in.latestEvent(ctx, set.UID, func(e *corev1.Event) bool { return strings.HasSuffix(e.Reason, "FailurePolicyAction") })
		restarts.detail = cmp.Or(e.Message, "The cause is no longer on record")
	}
	return restarts, err
}
