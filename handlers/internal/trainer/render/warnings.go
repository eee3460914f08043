package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/internal/suggest"
)

// warn records something that Trainer admits and that is probably a mistake.
func (b *builder) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(b.warnings, text) {
		b.warnings = append(b.warnings, text)
	}
}

// ownAnnotations are those that a user may set. otherAnnotations are written by Watchwright's other handlers, which
// can create TrainJobs and runtimes.
var (
	ownAnnotations   = []string{api.MPIImplementationAnnotation, api.SSHKeyModeAnnotation, api.TTLAnnotation}
	otherAnnotations = []string{"desired", "handler", "keep", "parent", "parent-kind", "parent-uid"}
)

// AnnotationWarnings names the annotations of a TrainJob or a runtime that look like Watchwright's and have no effect.
func AnnotationWarnings(annotations map[string]string) (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		name, hasPrefix := strings.CutPrefix(key, "watchwright.dev/")
		if slices.Contains(ownAnnotations, key) || hasPrefix && slices.Contains(otherAnnotations, name) {
			continue
		}
		if strings.HasPrefix(strings.ToLower(key), "watchwright") || suggest.Closest(key, ownAnnotations) != "" {
			warnings = append(warnings, fmt.Sprintf("metadata.annotations[%s] is unknown and has no effect; %s", key, suggest.Hint(key, ownAnnotations)))
		}
	}
	return warnings
}

func (b *builder) warnOfZeroNodes() {
	if n := b.overrides.NumNodes; n != nil && *n == 0 {
		b.warn("%s is 0, so the job asks for no nodes to train on", nodesPath)
	}
}

// InvalidPods starts a message that reports the result of [CheckPods].
const InvalidPods = "the job will get no Pods, because Kubernetes will refuse its pod template"

func (b *builder) warnOfInvalidPods() {
	for i := range b.spec.ReplicatedJobs {
		if errs := CheckPods(b.spec, &b.spec.ReplicatedJobs[i]); len(errs) > 0 {
			b.warn("%s: %v", InvalidPods, errs.ToAggregate())
		}
	}
}
