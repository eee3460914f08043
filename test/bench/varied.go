package main

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// vary gives an app's Pod a shape of its own, as on a small cluster where each app comes from another chart.
func vary(pod *corev1.Pod, d dice) {
	for range d.IntN(6) {
		pod.Labels[d.Word()+".io/"+d.Word()] = d.Word()
		pod.Annotations[d.Word()+".io/"+d.Word()] = d.phrase(1+d.IntN(8), " ")
	}
	for range d.IntN(3) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: d.Word() + ".io/" + d.Word(), Operator: corev1.TolerationOpExists})
	}
	for range d.IntN(3) {
		sidecar := corev1.Container{Name: d.Word(), Image: fmt.Sprintf("%s.io/%s:v%d", d.Word(), d.phrase(2, "/"), d.IntN(30))}
		status := *pod.Status.ContainerStatuses[0].DeepCopy()
		status.Name, status.Image, status.ImageID, status.VolumeMounts = sidecar.Name, sidecar.Image, sidecar.Image+"@sha256:"+d.Hex(64), nil
		pod.Spec.Containers, pod.Status.ContainerStatuses = append(pod.Spec.Containers, sidecar), append(pod.Status.ContainerStatuses, status)
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		for range d.IntN(8) {
			c.Args = append(c.Args, "--"+d.phrase(2, "-")+"="+d.Word())
		}
		for range d.IntN(10) {
			c.Env = append(c.Env, corev1.EnvVar{Name: strings.ToUpper(d.phrase(2, "_")), Value: d.phrase(1+d.IntN(3), ".")})
		}
		for range d.IntN(4) {
			volume := corev1.Volume{Name: d.phrase(2, "-")}
			if d.IntN(2) == 0 {
				volume.HostPath = &corev1.HostPathVolumeSource{Path: "/" + d.phrase(3, "/")}
			} else {
				volume.Secret = &corev1.SecretVolumeSource{SecretName: d.phrase(2, "-")}
			}
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/" + d.phrase(3, "/")})
		}
		if d.IntN(2) == 0 {
			c.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(1 + d.Int32N(9999))}}}
		}
		if d.IntN(2) == 0 {
			c.SecurityContext = &corev1.SecurityContext{RunAsUser: new(d.Int64N(65535)), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
		}
	}
}

func (d dice) phrase(words int, separator string) string {
	all := make([]string, words)
	for i := range all {
		all[i] = d.Word()
	}
	return strings.Join(all, separator)
}
