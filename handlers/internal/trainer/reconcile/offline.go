package reconcile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
	"github.com/watchwright/watchwright/watchconfig"
)

// placeholder replaces the keys and certificates in an object that is not going to be stored.
const placeholder = "generated in the cluster"

// RenderFiles implements trainjob.Render and trainjob.Warnings.
func RenderFiles(trainJob, runtime []byte, written json.RawMessage) (out []json.RawMessage, warnings []string, err error) {
	var settings config
	if err := (watchconfig.Handler{Config: written}).DecodeConfig(&settings); err != nil {
		return nil, nil, err
	} else if err := settings.validate(); err != nil {
		return nil, nil, fmt.Errorf("config: %w", err)
	}
	job, snapshot, err := decodeInputs(trainJob, runtime, settings.renderOptions())
	if err != nil {
		return nil, nil, err
	}
	if errs := render.CheckRuntime(snapshot.Runtime, settings.FeatureGates); len(errs) > 0 {
		return nil, nil, fmt.Errorf("runtime %q: %w", snapshot.Runtime.Name, errs.ToAggregate())
	}
	result := render.Check(job, snapshot.Runtime, snapshot.Options, settings.FeatureGates)
	if len(result.Errors) > 0 {
		return nil, nil, fmt.Errorf("TrainJob %q: %w", job.Name, result.Errors.ToAggregate())
	}
	objects, err := renderChildren(job, snapshot, result.Plan)
	if err != nil {
		return nil, nil, err
	}
	out = make([]json.RawMessage, len(objects))
	for i, object := range objects {
		if job.UID == "" {
			object.SetOwnerReferences(nil)
		}
		if out[i], err = api.Encode(object); err != nil {
			return nil, nil, err
		}
	}
	return out, append(render.AnnotationWarnings(snapshot.Runtime.Annotations), result.Warnings...), nil
}

func decodeInputs(trainJob, runtime []byte, options api.Options) (*api.TrainJob, *runtimeSnapshot, error) {
	var job api.TrainJob
	data, err := oneDocument(trainJob, api.TrainJobKind.Kind)
	if err == nil {
		err = api.Decode(data, &job)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading the TrainJob: %w", err)
	}
	job.Namespace = cmp.Or(job.Namespace, metav1.NamespaceDefault)
	if data, err = oneDocument(runtime, api.ClusterRuntimeKind.Kind, api.RuntimeKind.Kind); err != nil {
		return nil, nil, fmt.Errorf("reading the runtime: %w", err)
	}
	snapshot, err := newSnapshotCache().fromJSON(data, options)
	if err != nil {
		return nil, nil, err
	}
	if ref, got := job.Spec.RuntimeRef, snapshot.Runtime; ref.Name != got.Name || ref.GroupKind() != got.GroupVersionKind().GroupKind() {
		return nil, nil, fmt.Errorf("TrainJob %q: spec.runtimeRef names %s %q, but the runtime is %s %q", job.Name, ref.GroupKind().Kind, ref.Name, got.Kind, got.Name)
	}
	return &job, snapshot, nil
}

// oneDocument returns the only object of a file as JSON, if it is of one of the kinds.
func oneDocument(text []byte, kinds ...string) ([]byte, error) {
	var documents []json.RawMessage
	for decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		var document json.RawMessage
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document) > 0 && string(document) != "null" {
			documents = append(documents, document)
		}
	}
	if len(documents) != 1 {
		return nil, fmt.Errorf("found %d documents, want one", len(documents))
	}
	var head metav1.PartialObjectMetadata
	if err := api.Decode(documents[0], &head); err != nil {
		return nil, err
	}
	if want := api.TrainJobKind.GroupVersion().String(); head.APIVersion != want || !slices.Contains(kinds, head.Kind) {
		return nil, fmt.Errorf("found kind %q of %q, want %s of %s", head.Kind, head.APIVersion, kinds[0], want)
	}
	if head.Name == "" {
		return nil, errors.New("metadata.name is missing")
	}
	return documents[0], nil
}

func renderChildren(job *api.TrainJob, snapshot *runtimeSnapshot, plan *render.Plan) ([]metav1.Object, error) {
	cm, err := snapshot.configMap(job)
	if err != nil {
		return nil, err
	}
	objects := []metav1.Object{cm}
	switch policy := snapshot.Runtime.Policy(); {
	case policy.MPI != nil:
		objects = append(objects, render.SSHSecret(job, []byte(placeholder), []byte(placeholder)), plan.Hostfile(plan.JobSet))
	case policy.Flux != nil:
		objects = append(objects, plan.FluxScripts(plan.JobSet), render.FluxSecret(job, []byte(placeholder)))
	}
	if snapshot.Options.StatusServerURL != "" {
		objects = append(objects, render.StatusCA(job, placeholder))
	}
	group, err := plan.PodGroup(plan.JobSet)
	if err != nil {
		return nil, err
	}
	if group != nil && (snapshot.Runtime.Spec.PodGroupPolicy.Volcano == nil || !job.Spec.Suspend) {
		objects = append(objects, group)
	}
	if !job.Spec.Suspend {
		objects = append(objects, plan.Workload(plan.JobSet)...)
	}
	return append(objects, plan.JobSet), nil
}
