package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// Hostfile returns the hostfile for an MPI job's JobSet. Hosts, slots and format are that JobSet's, so a
// job keeps its hostfile whoever rendered it and whatever options have changed since.
func (p *Plan) Hostfile(set *api.JobSet) *corev1.ConfigMap {
	launcher := set.Spec.Job(api.Launcher).Container(api.Node)
	slots := strconv.FormatInt(p.slots, 10)
	hydra := slices.Contains(set.Differences(), diffMPIImplementation) || launcher.Getenv(openMPISlots) == "" &&
		(launcher.Getenv(intelSlots) != "" || launcher.Getenv(mpichHostfile) != "")
	separator, slotsEnv := " slots=", openMPISlots
	if hydra {
		separator, slotsEnv = ":", intelSlots
	}
	if _, err := strconv.ParseUint(launcher.Getenv(slotsEnv), 10, 63); err == nil {
		slots = launcher.Getenv(slotsEnv)
	}

	var jobs []*api.ReplicatedJob
	for i := range set.Spec.ReplicatedJobs {
		switch j := &set.Spec.ReplicatedJobs[i]; {
		case j.Name == api.Launcher && !p.runtime.Policy().MPI.RunLauncherAsNode:
		case j.Name == api.Launcher && hydra:
			jobs = slices.Insert(jobs, 0, j)
		case j.Name == api.Launcher || j.Name == api.Node:
			jobs = append(jobs, j)
		}
	}
	var text strings.Builder
	for _, j := range jobs {
		// The API server refuses a ConfigMap above this size, so there is no point in building more of it.
		for i := int64(0); i < j.Pods() && text.Len() <= corev1.MaxSecretSize; i++ {
			host := hostName(set, j.Name, i)
			if hydra && j.Name == api.Launcher && i == 0 {
				// Hydra knows its own host only by the bare name, and would otherwise wait for an sshd there.
				host, _, _ = strings.Cut(host, ".")
			}
			fmt.Fprintf(&text, "%s%s%s\n", host, separator, slots)
		}
	}
	return p.job.ConfigMap(p.job.HostfileName(), map[string]string{hostfileKey: text.String()})
}
