package render

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// overrideTrainer applies the image, command and arguments of spec.trainer. Its variables are left to the
// policy, which has its own order for them, except in a further job of the same step.
func (b *builder) overrideTrainer() {
	for _, j := range b.spec.Steps(api.StepTrainer) {
		c := j.Container(api.Node)
		if c == nil {
			continue
		}
		b.setImage(c)
		// An empty list clears the template's.
		if b.overrides.Command != nil {
			c.Command = slices.Clone(b.overrides.Command)
		}
		if b.overrides.Args != nil {
			c.Args = slices.Clone(b.overrides.Args)
		}
		if j != b.trainer {
			setEnv(c, b.overrides.Env...)
		}
	}
}

func (b *builder) setImage(c *api.Container) {
	if c != nil && b.overrides.Image != nil {
		c.Image = *b.overrides.Image
	}
}

const storageURI = "STORAGE_URI"

// initializer is one half of spec.initializer.
type initializer struct {
	field, step string
	*api.Source
}

func (b *builder) initializers() []initializer {
	spec := b.job.Spec.Initializer
	if spec == nil {
		return nil
	}
	both := []initializer{{"dataset", api.StepDataset, spec.Dataset}, {"model", api.StepModel, spec.Model}}
	return slices.DeleteFunc(both, func(i initializer) bool { return i.Source == nil })
}

func (b *builder) overrideInitializers() {
	for _, init := range b.initializers() {
		for _, j := range b.spec.Steps(init.step) {
			c := j.Container(init.step)
			if c == nil {
				continue
			}
			if init.StorageURI != nil {
				setEnv(c, literal(storageURI, *init.StorageURI))
			}
			setEnv(c, init.Env...)
			if init.SecretRef != nil {
				c.EnvFrom = append(c.EnvFrom, raw(corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: *init.SecretRef}}))
			}
		}
	}
}
