package render

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// fluxPolicy installs Flux from another image and runs the command in an instance of it.
type fluxPolicy struct{ *api.FluxPolicy }

const (
	fluxInstaller    = "flux-installer"
	fluxRC           = "FLUX_RC_EXTRA"
	fluxScriptsDir   = "/etc/flux-config"
	defaultViewImage = "ghcr.io/converged-computing/flux-view-ubuntu:tag-jammy"
)

func (fluxPolicy) check(b *builder) field.ErrorList {
	if c := b.container; c != nil && (hasEnv(c.Env, fluxRC) || hasEnv(b.overrides.Env, fluxRC)) {
		b.collide(byMLPolicy, fluxRC, b.placeOf(c), userLoses+" when the container starts")
	} else if c != nil {
		b.shadow(byMLPolicy, c, fluxRC, nil)
	}
	errs := b.oneReplica("Flux", b.trainer)
	if b.trainer.InitContainer(fluxInstaller) != nil {
		errs = append(errs, field.Invalid(trainerPath.Child("initContainers"), fluxInstaller, "the name is reserved for the container that installs Flux"))
	}
	return errs
}

func (f fluxPolicy) apply(b *builder) *field.Error {
	c := b.container
	if c == nil {
		return b.badRuntime(`Flux needs a job of step "trainer" with a container "node"`)
	}
	b.recordDifference(diffFlux)
	setEnv(c, b.overrides.Env...)
	b.flux = fluxJob{
		Name: b.job.Name, Namespace: b.job.Namespace, Subdomain: b.JobSet.Subdomain(), JobName: b.trainer.Name,
		Nodes:         int(b.nodes),
		TasksPerNode:  int(max(ptr.Deref(b.overrides.NumProcPerNode, f.NumProcPerNode), 1)),
		GPUsPerNode:   int(sizeOf(c.Resources).gpus),
		NetworkDevice: c.Getenv("FLUX_NETWORK_DEVICE"),
		QueuePolicy:   c.Getenv("FLUX_QUEUE_POLICY"),
	}

	scripts := b.job.FluxScriptsName()
	b.imposeVolumes(byMLPolicy, b.trainer,
		volume("spack-install", "emptyDir", corev1.EmptyDirVolumeSource{}),
		volume("flux-install", "emptyDir", corev1.EmptyDirVolumeSource{}),
		volume(scripts, "configMap", corev1.ConfigMapVolumeSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: scripts}, DefaultMode: ptr.To[int32](0o755),
		}),
		volume("shared-memory", "emptyDir", corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}),
		volume("flux-curve", "secret", corev1.SecretVolumeSource{SecretName: b.job.FluxSecretName(), DefaultMode: ptr.To[int32](0o400)}))
	install := api.VolumeMount{Name: "flux-install", MountPath: "/mnt/flux"}
	config := api.VolumeMount{Name: scripts, MountPath: fluxScriptsDir, ReadOnly: true}
	upsert(&b.trainer.Pod().Spec.InitContainers, func(c api.Container) string { return c.Name }, api.Container{
		Name:         fluxInstaller,
		Image:        cmp.Or(c.Getenv("FLUX_VIEW_IMAGE"), defaultViewImage),
		Command:      []string{"/bin/bash", fluxScriptsDir + "/init.sh"},
		VolumeMounts: []api.VolumeMount{install, config},
	})
	b.imposeMounts(byMLPolicy, c, install,
		api.VolumeMount{Name: "spack-install", MountPath: "/opt/software"},
		config,
		api.VolumeMount{Name: "flux-curve", MountPath: "/curve", ReadOnly: true},
		api.VolumeMount{Name: "shared-memory", MountPath: "/dev/shm"})
	c.Command = append([]string{"/bin/bash", fluxScriptsDir + "/entrypoint.sh"}, c.Command...)
	return nil
}

// RenderedByTrainer reports whether a Flux job's JobSet was rendered by Trainer, whose scripts must then be kept.
func RenderedByTrainer(set *api.JobSet) bool { return !slices.Contains(set.Differences(), diffFlux) }

// FluxScripts returns the scripts for a Flux job's JobSet.
func (p *Plan) FluxScripts(set *api.JobSet) *corev1.ConfigMap {
	initSh, entrypoint := fluxScripts("", p.flux)
	if RenderedByTrainer(set) {
		// Trainer passes the whole command as one string.
		shebang, body, _ := strings.Cut(entrypoint, "\n")
		entrypoint = shebang + "\nset -f; set -- $*; set +f\n" + body
	}
	return p.job.ConfigMap(p.job.FluxScriptsName(), map[string]string{"init.sh": initSh, "entrypoint.sh": entrypoint})
}

// FluxSecret returns a Flux job's Secret for a certificate.
func FluxSecret(job *api.TrainJob, certificate []byte) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta:   api.TypeMeta(api.SecretKind),
		ObjectMeta: job.ChildMeta(job.FluxSecretName()),
		Type:       corev1.SecretTypeOpaque,
		Data:       map[string][]byte{"curve.cert": certificate},
	}
}
