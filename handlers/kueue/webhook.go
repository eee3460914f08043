package kueue

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/restjson"
)

// MutatingWebhooks implements [engine.Defaulter].
func (h *handler) MutatingWebhooks() []engine.Webhook { return h.ValidatingWebhooks() }

// ValidatingWebhooks implements [engine.Validator].
func (h *handler) ValidatingWebhooks() []engine.Webhook {
	var hooks []engine.Webhook
	for _, k := range h.kinds {
		hooks = append(hooks, engine.Webhook{
			Configuration: "watchwright-" + h.name,
			Name:          strings.ToLower(k.gvk.GroupKind().String()) + ".kueue.watchwright.dev",
			Kind:          k.gvk,
		})
	}
	return hooks
}

// decode returns a job on which readSpec and readStatus have not been called.
func (h *handler) decode(req *admissionv1.AdmissionRequest, object runtime.RawExtension) (*job, error) {
	j := &job{Unstructured: &unstructured.Unstructured{}, kind: h.kind(req.Kind.Group, req.Kind.Kind)}
	if j.kind == nil {
		return nil, fmt.Errorf("handler %s does not queue the kind %s", h.name, req.Kind.Kind)
	}
	return j, j.UnmarshalJSON(object.Raw)
}

// Default suspends a job that is created with a queue, unless it is part of a job that is admitted. As under Kueue, a
// job that names no queue joins its namespace's default one, unless it is part of another job.
func (h *handler) Default(ctx context.Context, req *admissionv1.AdmissionRequest) ([]byte, error) {
	if req.Operation != admissionv1.Create {
		return nil, nil
	}
	j, err := h.decode(req, req.Object)
	if err != nil || j.queue() != "" && j.field(j.kind.suspend) == true {
		return nil, err
	}
	patch := []restjson.PatchOp{j.add(j.kind.suspend, true)}
	if j.queue() == "" {
		if owner := metav1.GetControllerOfNoCopy(j); owner != nil && h.makesJobs(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)) {
			return nil, nil // The larger job is queued whole or not at all.
		}
		_, err := h.client.GetMetadata(ctx, engine.Ref{Kind: localQueueKind, Namespace: req.Namespace, Name: defaultQueue})
		if isOutOfReach(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("looking for the default LocalQueue: %w", err)
		}
		patch = append(patch, j.add([]string{"metadata", "labels", queueLabel}, defaultQueue))
	}
	if a, err := h.findAncestor(ctx, req.Namespace, j, engine.Live()); err != nil || a != nil && (a.admitted || j.queue() == "") {
		return nil, err
	}
	return json.Marshal(patch)
}

// add sets a field. A JSON patch cannot add one whose parent is missing, so it adds the missing parents too.
func (j *job) add(path []string, value any) restjson.PatchOp {
	for len(path) > 1 && j.field(path[:len(path)-1]) == nil {
		path, value = path[:len(path)-1], map[string]any{path[len(path)-1]: value}
	}
	var pointer jsontext.Pointer
	for _, key := range path {
		pointer = pointer.AppendToken(key)
	}
	return restjson.PatchOp{Op: "add", Path: string(pointer), Value: value}
}

// Validate protects the two annotations, and refuses edits that a restore would silently undo. It checks only what an
// update changes, so a job that was damaged while the webhook was off can still be stopped or deleted.
func (h *handler) Validate(_ context.Context, req *admissionv1.AdmissionRequest) ([]string, error) {
	if req.Operation != admissionv1.Create && req.Operation != admissionv1.Update {
		return nil, nil
	}
	j, err := h.decode(req, req.Object)
	if err != nil {
		return nil, err
	}
	specErr := j.readSpec()
	if req.Operation == admissionv1.Create {
		if err := checkSyntax(nil, j); err != nil || j.queue() == "" {
			return nil, err
		}
		if specErr == nil {
			_, specErr = j.options()
		}
		return nil, specErr
	}
	old, err := h.decode(req, req.OldObject)
	if err != nil {
		return nil, err
	}
	if old.readSpec() == nil && specErr != nil && (j.queue() != "" || old.needsRestore()) {
		return nil, specErr
	}
	if err := checkSyntax(old.GetAnnotations(), j); err != nil {
		return nil, err
	}
	return nil, checkUpdate(old, j)
}

// checkSyntax refuses a new value of either annotation that does not parse.
func checkSyntax(before map[string]string, j *job) error {
	for _, key := range []string{originalsKey, addedKey} {
		if text, ok := j.GetAnnotations()[key]; ok && text != nothingAdded && differ(before, j.GetAnnotations(), key) {
			if _, err := j.readRecord(key); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkUpdate(old, j *job) error {
	before, after := old.GetAnnotations(), j.GetAnnotations()
	if old.suspended == j.suspended && differ(before, after, originalsKey) {
		return fmt.Errorf("annotation %s may change only in an update that also changes %s", originalsKey, dotted(j.kind.suspend))
	}
	_, damaged := old.readRecord(addedKey)
	starting := old.suspended && !j.suspended && !old.needsRestore()
	switch {
	case starting:
		return nil
	case !old.needsRestore() || damaged != nil || old.recordMayBeOutdated():
		// There is no valid record to protect. Even so, a new one may be written only while the job is suspended.
		if differ(before, after, addedKey) && !j.suspended {
			return fmt.Errorf("annotation %s may not change while the job runs", addedKey)
		}
		if !old.suspended && !j.suspended && old.queue() != "" {
			return checkAdmitted(old, j)
		}
		return nil
	case j.suspended && after[addedKey] == nothingAdded && j.hasPlacements(old.restoration(nil).own):
		return nil
	case differ(before, after, addedKey):
		return fmt.Errorf("annotation %s may change only when the pod templates are restored", addedKey)
	}
	return checkAdmitted(old, j)
}

// checkAdmitted refuses a change to the queue or the node selectors of an admitted job.
func checkAdmitted(old, j *job) error {
	// If a rule fails, the job counts as unfinished and stays protected.
	if _ = old.readStatus(); old.finished {
		return nil
	}
	if old.queue() != j.queue() && old.queue() != "" {
		return fmt.Errorf("label %s may not change while the job is admitted: deactivate its Workload first", queueLabel)
	}
	for _, ps := range j.podSets {
		i := slices.IndexFunc(old.podSets, func(p podSet) bool { return p.name == ps.name })
		if i >= 0 && !maps.Equal(old.podSets[i].pod.Spec.NodeSelector, ps.pod.Spec.NodeSelector) {
			return fmt.Errorf("%s.spec.nodeSelector may not change while the job is admitted: deactivate its Workload first", dotted(ps.template))
		}
	}
	return nil
}

// hasPlacements reports whether every pod set has the given placement.
func (j *job) hasPlacements(placements record) bool {
	return !slices.ContainsFunc(j.podSets, func(ps podSet) bool { return !placementOf(ps.pod).equal(placements[ps.name]) })
}

func differ(a, b map[string]string, key string) bool {
	x, inA := a[key]
	y, inB := b[key]
	return inA != inB || x != y
}
