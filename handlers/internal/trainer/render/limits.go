package render

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/internal/quantity"
)

// These limits bound the time and memory that one TrainJob can take. docs/trainer.md lists them.
const (
	// maxJobs is the most that a TrainJob's status.jobsStatus can hold.
	maxJobs = 100
	// maxHosts is more than the lines that fit in a hostfile's ConfigMap.
	maxHosts = 50_000
	// maxObjectBytes is the API server's limit on a request.
	maxObjectBytes = 3 << 20
	// A strategic merge takes time quadratic in the length of a list. These count the JSON objects in a pod spec and
	// its patch, for one merge and for all merges of a TrainJob.
	maxObjectsPerMerge, maxObjectsMerged = 2000, 20_000
)

// checkLimits refuses the inputs that would make rendering slow or its result huge.
func (b *builder) checkLimits() *field.Error {
	if bad := b.job.BadQuantity; bad != nil {
		return invalidQuantity(nil, bad)[0]
	}
	if n := len(b.spec.ReplicatedJobs); n > maxJobs {
		return b.badRuntime(fmt.Sprintf("the runtime has %d replicated jobs, and may have at most %d", n, maxJobs))
	}
	if network := b.spec.Network; network != nil && len(network.Subdomain) > validation.DNS1035LabelMaxLength {
		return b.badRuntime("the runtime's network.subdomain may have at most 63 characters")
	}
	// Each job of a step gets its own copy of the TrainJob's settings for that step.
	overrides := map[string]any{api.StepTrainer: b.overrides}
	for _, init := range b.initializers() {
		overrides[init.step] = init.Source
	}
	for step, override := range overrides {
		if n := len(b.spec.Steps(step)); n > 1 && n*len(raw(override)) > maxObjectBytes {
			return b.badRuntime("the JobSet would exceed 3 MiB, because several of the runtime's jobs have the same step")
		}
	}
	return nil
}

// checkJobQuantities finds a bad quantity in the variables of a TrainJob, which rendering only copies.
// JobSet's webhook would hang on it.
func checkJobQuantities(job *api.TrainJob) field.ErrorList {
	type container struct {
		Env []corev1.EnvVar `json:"env"`
	}
	var typed struct {
		Trainer     container            `json:"trainer"`
		Initializer map[string]container `json:"initializer"`
	}
	return invalidQuantity(specPath, api.Convert(api.TrainJobSpec{Trainer: job.Spec.Trainer, Initializer: job.Spec.Initializer}, &typed))
}

// checkRuntimeQuantities does the same for a runtime's template, which has quantities in places such as volumes.
func checkRuntimeQuantities(runtime *api.Runtime) field.ErrorList {
	var typed struct {
		ReplicatedJobs      []api.JobPatch `json:"replicatedJobs"`
		VolumeClaimPolicies []struct {
			Templates []corev1.PersistentVolumeClaim `json:"templates"`
		} `json:"volumeClaimPolicies"`
	}
	return invalidQuantity(templatePath, api.Decode(runtime.Spec.Template.Spec, &typed))
}

// invalidQuantity turns a [quantity.Error] from the value at path into a field error. It ignores other errors.
func invalidQuantity(path *field.Path, err error) field.ErrorList {
	bad, found := errors.AsType[*quantity.Error](err)
	if !found {
		return nil
	}
	for token := range bad.Path.Tokens() {
		if index, err := strconv.Atoi(token); err == nil {
			path = path.Index(index)
		} else {
			path = path.Child(token)
		}
	}
	return field.ErrorList{field.Invalid(path, bad.Value, bad.Err.Error())}
}

// countObjects returns the number of objects in valid JSON.
func countObjects(data []byte) (n int) {
	for decoder := jsontext.NewDecoder(bytes.NewBuffer(data)); ; {
		token, err := decoder.ReadToken()
		if err != nil {
			return n
		}
		if token.Kind() == '{' {
			n++
		}
	}
}
