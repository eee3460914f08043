package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// maxPodErrors keeps a message short enough to read.
const maxPodErrors = 5

// CheckPods returns reasons for which the API server will refuse the Jobs of one replicated job.
//
// It repeats the rules of Kubernetes that a TrainJob is most likely to break, and no rule that depends on the
// cluster's version or settings. It may miss an error, but must never report one that the server would not.
func CheckPods(spec *api.JobSetSpec, j *api.ReplicatedJob) field.ErrorList {
	pod, path := j.Pod(), field.NewPath("replicatedJobs").Key(j.Name)
	errs := slices.Concat(
		metavalidation.ValidateLabels(pod.Metadata.Labels, path.Child("labels")),
		metavalidation.ValidateLabels(pod.Spec.NodeSelector, path.Child("nodeSelector")))
	volumes := claimedVolumes(spec)
	for _, v := range pod.Spec.Volumes {
		volumes.Insert(v.Name)
		if problems := validation.IsDNS1123Label(v.Name); len(problems) > 0 {
			errs = append(errs, field.Invalid(path.Child("volumes").Key(v.Name).Child("name"), v.Name, problems[0]))
		}
		if len(v.Source) > 1 {
			errs = append(errs, field.Forbidden(path.Child("volumes").Key(v.Name), "may have only one source"))
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		if len(claim.Source) != 1 {
			errs = append(errs, field.Invalid(path.Child("resourceClaims"), claim.Name, "needs either resourceClaimName or resourceClaimTemplateName"))
		}
	}
	eachContainer(j, path, func(c *api.Container, path *field.Path) {
		if c.Image == "" {
			errs = append(errs, field.Required(path.Child("image"), ""))
		}
		for _, m := range c.VolumeMounts {
			if !volumes.Has(m.Name) {
				errs = append(errs, field.Invalid(path.Child("volumeMounts").Key(m.MountPath), m.Name, "the Pod has no volume of this name"))
			}
		}
		for _, e := range c.Env {
			if e.Value != "" && len(e.ValueFrom) > 0 || len(e.ValueFrom) > 1 {
				errs = append(errs, field.Forbidden(path.Child("env").Key(e.Name), "may have either a value or one source"))
			}
		}
		errs = append(errs, checkResources(c.Resources, path.Child("resources"))...)
	})
	// Some of the checks follow a map's order, and a condition's message must be stable.
	slices.SortStableFunc(errs, func(a, b *field.Error) int {
		return strings.Compare(a.Field+fmt.Sprint(a.BadValue), b.Field+fmt.Sprint(b.BadValue))
	})
	return errs[:min(len(errs), maxPodErrors)]
}

func eachContainer(j *api.ReplicatedJob, path *field.Path, visit func(*api.Container, *field.Path)) {
	pod := &j.Pod().Spec
	for i, c := range pod.InitContainers {
		visit(&pod.InitContainers[i], path.Child("initContainers").Key(c.Name))
	}
	for i, c := range pod.Containers {
		visit(&pod.Containers[i], path.Child("containers").Key(c.Name))
	}
}

// claimedVolumes returns the names of the volumes that JobSet adds for its volumeClaimPolicies.
func claimedVolumes(spec *api.JobSetSpec) sets.Set[string] {
	var rest struct {
		Policies []struct {
			Templates []metav1.PartialObjectMetadata `json:"templates"`
		} `json:"volumeClaimPolicies"`
	}
	_ = api.Decode(spec.Rest, &rest) // Rest may be empty, and otherwise the CRD has checked its types.
	names := sets.New[string]()
	for _, policy := range rest.Policies {
		for _, template := range policy.Templates {
			names.Insert(template.Name)
		}
	}
	return names
}

func checkResources(r api.Resources, path *field.Path) (errs field.ErrorList) {
	for name := range sets.KeySet(r.Requests).Insert(slices.Collect(maps.Keys(r.Limits))...) {
		request, hasRequest := r.Requests[name]
		limit, hasLimit := r.Limits[name]
		// The server rounds before it validates. The copies keep RoundUp from changing a shared big number.
		request, limit = request.DeepCopy(), limit.DeepCopy()
		request.RoundUp(resource.Milli)
		limit.RoundUp(resource.Milli)
		text, requestPath, limitPath := string(name), path.Child("requests").Key(string(name)), path.Child("limits").Key(string(name))
		extended := strings.Contains(text, "/") && !strings.Contains(text, corev1.ResourceDefaultNamespacePrefix)
		hugePages := strings.HasPrefix(text, corev1.ResourceHugePagesPrefix)
		standard := hugePages || name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
		switch {
		case !standard && !strings.Contains(text, "/"):
			errs = append(errs, field.Invalid(path, text, "is not a standard resource, so it needs a domain, as in nvidia.com/gpu"))
		case request.Sign() < 0 || limit.Sign() < 0:
			errs = append(errs, field.Invalid(path, text, "must not be negative"))
		case (extended || hugePages) && !hasLimit:
			errs = append(errs, field.Required(limitPath, "this resource needs a limit that equals its request"))
		case (extended || hugePages) && hasRequest && request.Cmp(limit) != 0:
			errs = append(errs, field.Invalid(requestPath, request.String(), "must equal the limit of "+limit.String()))
		case extended && limit.MilliValue()%1000 != 0:
			errs = append(errs, field.Invalid(limitPath, limit.String(), "must be a whole number"))
		case hasLimit && request.Cmp(limit) > 0:
			errs = append(errs, field.Invalid(requestPath, request.String(), "must not exceed the limit of "+limit.String()))
		}
	}
	return errs
}

// checkTolerations applies the rules of Kubernetes to the tolerations of a patch.
func checkTolerations(tolerations []corev1.Toleration, path *field.Path) (errs field.ErrorList) {
	operators := []corev1.TolerationOperator{corev1.TolerationOpEqual, corev1.TolerationOpExists, corev1.TolerationOpLt, corev1.TolerationOpGt}
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	for i, t := range tolerations {
		switch path := path.Index(i); {
		case t.Operator != "" && !slices.Contains(operators, t.Operator):
			errs = append(errs, field.NotSupported(path.Child("operator"), t.Operator, operators))
		case t.Effect != "" && !slices.Contains(effects, t.Effect):
			errs = append(errs, field.NotSupported(path.Child("effect"), t.Effect, effects))
		case t.Operator == corev1.TolerationOpExists && t.Value != "":
			errs = append(errs, field.Forbidden(path.Child("value"), "the operator Exists takes no value"))
		case t.Key == "" && t.Operator != corev1.TolerationOpExists:
			errs = append(errs, field.Required(path.Child("key"), "only the operator Exists can do without a key"))
		case t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute:
			errs = append(errs, field.Forbidden(path.Child("tolerationSeconds"), "applies only to the effect NoExecute"))
		}
	}
	return errs
}
