package reconcile

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/progress"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

// Serve implements [engine.Server].
func (h *jobHandler) Serve(ctx context.Context) error {
	if !h.config.FeatureGates.Status {
		return nil
	}
	if err := progress.NewServer(h.client, h.log).Serve(ctx, h.config.statusServerAddress(), h.tls, h.certificate); err != nil {
		return fmt.Errorf("the status server cannot listen: %w", err)
	}
	return nil
}

// spreadCA brings the status server's new CA to the jobs that use it, until ctx ends.
func (h *jobHandler) spreadCA(ctx context.Context) {
	var last string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		_, ca, err := h.certificate.Get(ctx)
		if err != nil && ctx.Err() == nil {
			h.log.Error("The status server has no certificate", "error", err)
		}
		if err != nil || ca == last {
			return
		}
		last = ca
		for key, state := range h.states.Snapshot() {
			if state.statusCA != nil {
				h.client.Enqueue(key)
			}
		}
	}, progress.RefreshInterval)
}

// usesStatusServer reports whether the job's Pods mount the server's CA. The snapshot of a job that Trainer started
// does not say, but its JobSet has the token's audience.
func (r *jobReconcile) usesStatusServer() bool {
	return r.state.needs.statusServer ||
		r.h.config.FeatureGates.Status && bytes.Contains(r.jobSetJSON, []byte(api.StatusAudience(r.job.Namespace, r.job.Name)))
}

// ensureStatusCA keeps the job's copy of the status server's CA up to date.
func (r *jobReconcile) ensureStatusCA(ctx context.Context) error {
	if !r.usesStatusServer() {
		return nil
	}
	ref := r.ref(api.ConfigMapKind, r.job.StatusCAName())
	found, err := r.findAndLabel(ctx, ref)
	if err != nil {
		return err
	}
	_, ca, err := r.h.certificate.Get(ctx)
	want, checked := render.StatusCA(r.job, ca), r.state.statusCA
	r.state.statusCA = new(uint32)
	switch {
	case found == nil && err == nil:
		_, err = r.create(ctx, ref, want)
		return err
	case found == nil:
		return err
	case err != nil:
		return nil // The Pods can start with the copy that they have.
	}
	checksum := crc32.ChecksumIEEE([]byte(found.ResourceVersion + ca))
	if checked == nil || *checked != checksum {
		var have corev1.ConfigMap
		if raw, err := r.read(ctx, ref, &have); raw == nil {
			return err
		}
		if !hasData(&have, want) {
			return r.patch(ctx, ref, have.UID, mergePatch{Data: want.Data})
		}
	}
	r.state.statusCA = &checksum
	return nil
}

// recordProgress remembers what an unfinished job last reported, for the metrics and the status page.
func (r *jobReconcile) recordProgress() {
	r.state.progress = nil
	var reported api.TrainerStatus
	if raw := r.job.Status.TrainerStatus; len(raw) > 0 && r.status.Outcome() == nil && api.Decode(raw, &reported) == nil {
		reported.Metrics = nil
		r.state.progress = &reported
	}
}

// Progress implements [engine.ProgressReporter].
func (h *jobHandler) Progress() (all []engine.Progress) {
	for key, state := range h.currentStates() {
		if p := state.progress; p != nil {
			all = append(all, engine.Progress{Object: key.Namespace + "/" + key.Name, Percent: p.ProgressPercentage, RemainingSeconds: p.EstimatedRemainingSeconds})
		}
	}
	slices.SortFunc(all, func(a, b engine.Progress) int { return strings.Compare(a.Object, b.Object) })
	return all
}
