package render

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// maxEnvSources bounds how many ConfigMaps and Secrets admission reads for one job.
const maxEnvSources = 10

// EnvSource is a ConfigMap or a Secret that a container names in envFrom. A container's env wins over it.
type EnvSource struct {
	Kind schema.GroupVersionKind
	Name string
	// Shadows are the keys that a policy or a gate would hide, if the object has them.
	Shadows []Shadow
}

// Shadow is the warning for an [EnvSource] that has Key.
type Shadow struct {
	Key, Warning string
	// Value is what the container gets instead, or nil if that is known only when it starts.
	Value *string
}

// shadow records that a variable hides any of the same name from the container's envFrom.
func (b *builder) shadow(by origin, c *api.Container, name string, value *string) {
	for _, entry := range c.EnvFrom[:min(len(c.EnvFrom), maxEnvSources)] {
		var from corev1.EnvFromSource
		_ = api.Decode(entry, &from) // The CRD has checked its types.
		key, possible := strings.CutPrefix(name, from.Prefix)
		var source *EnvSource
		switch {
		case possible && from.ConfigMapRef != nil:
			source = b.envSource(api.ConfigMapKind, from.ConfigMapRef.Name)
		case possible && from.SecretRef != nil:
			source = b.envSource(api.SecretKind, from.SecretRef.Name)
		}
		if source != nil {
			warning := fmt.Sprintf("%s also sets %s in %s. The value from %s %q is replaced", by, name, b.placeOf(c), source.Kind.Kind, source.Name)
			source.Shadows = append(source.Shadows, Shadow{key, warning, value})
		}
	}
}

// envSource finds or adds a source. It returns nil if there are too many.
func (b *builder) envSource(kind schema.GroupVersionKind, name string) *EnvSource {
	for _, s := range b.envSources {
		if s.Kind == kind && s.Name == name {
			return s
		}
	}
	if len(b.envSources) == maxEnvSources {
		return nil
	}
	s := &EnvSource{Kind: kind, Name: name}
	b.envSources = append(b.envSources, s)
	return s
}
