package render

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

const (
	statusVolume = "kubeflow-trainer-token"
	statusDir    = "/var/run/secrets/kubeflow/trainer"
	caFile       = "ca.crt"
)

// setStatusEnv tells a container where the status server is, if the job is to use one. The user's variables win.
func (b *builder) setStatusEnv(c *api.Container) {
	if b.options.StatusServerURL == "" {
		return
	}
	env := []api.EnvVar{
		literal("KUBEFLOW_TRAINER_SERVER_URL", b.options.StatusServerURL+"/apis/"+api.StatusAudience(b.job.Namespace, b.job.Name)),
		literal("KUBEFLOW_TRAINER_SERVER_CA_CERT", statusDir+"/"+caFile),
		literal("KUBEFLOW_TRAINER_SERVER_TOKEN", statusDir+"/token"),
	}
	b.imposeEnv(byStatusGate, c, env...)
	if c == b.container {
		setEnv(c, slices.DeleteFunc(slices.Clone(b.overrides.Env), func(e api.EnvVar) bool { return !hasEnv(env, e.Name) })...)
	}
}

// addStatusServer gives every container of the job that trains the server's URL, its CA and a token for this job.
func (b *builder) addStatusServer() {
	if b.options.StatusServerURL == "" || b.trainer == nil {
		return
	}
	containers := b.trainer.Pod().Spec.Containers
	for i := range containers {
		b.setStatusEnv(&containers[i])
		b.imposeMounts(byStatusGate, &containers[i], api.VolumeMount{Name: statusVolume, MountPath: statusDir, ReadOnly: true})
	}
	b.imposeVolumes(byStatusGate, b.trainer, volume(statusVolume, "projected", corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
			Audience: api.StatusAudience(b.job.Namespace, b.job.Name), ExpirationSeconds: new(int64(3600)), Path: "token",
		}},
		{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: b.job.StatusCAName()},
			Items:                []corev1.KeyToPath{{Key: caFile, Path: caFile}},
		}},
	}}))
}

// StatusCA returns the ConfigMap from which a job's Pods learn to trust the status server.
func StatusCA(job *api.TrainJob, ca string) *corev1.ConfigMap {
	return job.ConfigMap(job.StatusCAName(), map[string]string{caFile: ca})
}
