package render

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// A policy or a gate changes a pod only through this file, so that admission can name whatever it collides with.

// origin is what sets something on the user's behalf.
type origin string

const (
	byMLPolicy   origin = "the runtime's ML policy"
	byGangPolicy origin = "the runtime's podGroupPolicy"
	byScheduling origin = "the runtime's spec.scheduling"
	byStatusGate origin = "the feature gate TrainJobStatus"
)

const (
	userWins  = "Your value is used, so it must agree with the rest of the job"
	userLoses = "Your value is replaced"
)

// imposedEnv is a variable that a policy or a gate has set. Whose value stays is known only when rendering ends.
type imposedEnv struct {
	by        origin
	container *api.Container
	value     api.EnvVar
	replaced  bool
}

// replaces reports whether a list has another entry under the same key.
func replaces[T any](list []T, key func(T) string, entry T) bool {
	return slices.ContainsFunc(list, func(e T) bool { return key(e) == key(entry) && !reflect.DeepEqual(e, entry) })
}

func (b *builder) imposeEnv(by origin, c *api.Container, env ...api.EnvVar) {
	if b.admitting && c != nil {
		for _, e := range env {
			b.imposed = append(b.imposed, imposedEnv{by, c, e, replaces(c.Env, envName, e)})
		}
	}
	setEnv(c, env...)
}

func (b *builder) imposeMounts(by origin, c *api.Container, mounts ...api.VolumeMount) {
	if c == nil {
		return
	}
	path := func(m api.VolumeMount) string { return m.MountPath }
	for _, m := range mounts {
		if b.admitting && replaces(c.VolumeMounts, path, m) {
			b.collide(by, "a mount at "+m.MountPath, b.placeOf(c), userLoses)
		}
	}
	upsert(&c.VolumeMounts, path, mounts...)
}

func (b *builder) imposeVolumes(by origin, j *api.ReplicatedJob, volumes ...api.Volume) {
	name := func(v api.Volume) string { return v.Name }
	for _, v := range volumes {
		if b.admitting && replaces(j.Pod().Spec.Volumes, name, v) {
			b.collide(by, fmt.Sprintf("the volume %q", v.Name), fmt.Sprintf("job %q", j.Name), userLoses)
		}
	}
	upsert(&j.Pod().Spec.Volumes, name, volumes...)
}

// imposeKey sets a label or an annotation of a job's pods.
func (b *builder) imposeKey(by origin, j *api.ReplicatedJob, in *map[string]string, key, value string) {
	if was, set := (*in)[key]; set && was != value {
		b.collide(by, key, fmt.Sprintf("job %q", j.Name), userLoses)
	}
	put(in, key, value)
}

func (b *builder) collide(by origin, what, where, consequence string) {
	b.warn("%s also sets %s in %s. %s", by, what, where, consequence)
}

func (b *builder) placeOf(c *api.Container) (place string) {
	for i := range b.spec.ReplicatedJobs {
		if j := &b.spec.ReplicatedJobs[i]; j.Container(c.Name) == c || j.InitContainer(c.Name) == c {
			place = fmt.Sprintf(" of job %q", j.Name)
		}
	}
	return fmt.Sprintf("container %q%s", c.Name, place)
}

// warnOfImposedEnv runs once rendering has ended.
func (b *builder) warnOfImposedEnv() {
	for _, e := range b.imposed {
		name := e.value.Name
		own := slices.IndexFunc(b.overrides.Env, func(o api.EnvVar) bool { return o.Name == name })
		switch overridden := replaces(e.container.Env, envName, e.value); {
		case overridden && own >= 0:
			b.warn("%s: %s also sets %s. %s", trainerPath.Child("env").Index(own), e.by, name, userWins)
		case overridden:
			b.collide(e.by, name, b.placeOf(e.container), userWins)
		case e.replaced:
			b.collide(e.by, name, b.placeOf(e.container), userLoses)
		case len(e.value.ValueFrom) > 0:
			b.shadow(e.by, e.container, name, nil)
		default:
			b.shadow(e.by, e.container, name, &e.value.Value)
		}
	}
}

// trainerPort is where the first node waits for the others.
const trainerPort = 29500

func isTrainerPort(p api.Port) bool {
	return p.ContainerPort == trainerPort && cmp.Or(p.Protocol, "TCP") == "TCP"
}

// openPort adds the ML policy's port, unless the container has it. All the containers of a pod share its ports.
func (b *builder) openPort() {
	if b.container == nil {
		return
	}
	eachContainer(b.trainer, nil, func(c *api.Container, _ *field.Path) {
		if slices.ContainsFunc(c.Ports, func(p api.Port) bool { return isTrainerPort(p) && (c != b.container || len(p.Rest) > 0) }) {
			b.collide(byMLPolicy, fmt.Sprint("port ", trainerPort), b.placeOf(c), "Yours is kept, but training listens on it")
		}
	})
	if i := slices.IndexFunc(b.container.Ports, isTrainerPort); i < 0 {
		b.container.Ports = append(b.container.Ports, api.Port{ContainerPort: trainerPort})
	} else if len(b.container.Ports[i].Rest) > 0 {
		b.recordDifference(diffNamedPort)
	}
}
