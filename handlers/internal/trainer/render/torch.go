package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// torch sets the variables that replace torchrun's flags.
type torch struct{ *api.TorchPolicy }

// autoProcs has torchrun start a process for each GPU.
const autoProcs = "auto"

// torchShape is the part of the environment that does not name a host.
func torchShape(nodes int64, procs string) []api.EnvVar {
	return []api.EnvVar{literal("PET_NNODES", nodes), literal("PET_NPROC_PER_NODE", procs), podIndex("PET_NODE_RANK")}
}

func torchEnv(nodes int64, procs, master string) []api.EnvVar {
	return append(torchShape(nodes, procs), literal("PET_MASTER_ADDR", master), literal("PET_MASTER_PORT", trainerPort))
}

func (b *builder) torchProcs(s size) string {
	switch {
	case b.overrides.NumProcPerNode != nil:
		return strconv.Itoa(int(*b.overrides.NumProcPerNode))
	case s.gpus > 0:
		return autoProcs
	}
	return strconv.FormatInt(max(s.cpus, 1), 10)
}

func (t torch) check(b *builder) field.ErrorList {
	_, missing := t.targets(b)
	return slices.Concat(b.oneReplica("torch", b.trainer), b.reserved(torchEnv(0, "", "")), missing)
}

func (t torch) apply(b *builder) *field.Error {
	setEnv(b.container, b.overrides.Env...)
	setEnv(b.container, torchEnv(b.nodes, fromNodeSize(b, b.torchProcs), b.firstHost())...)
	b.openPort()
	return t.inject(b)
}

// inject gives the policy's other containers the whole environment.
func (t torch) inject(b *builder) *field.Error {
	targets, missing := t.targets(b)
	if len(missing) > 0 {
		return missing[0]
	}
	for _, c := range targets {
		setEnv(c, torchEnv(b.nodes, fromNodeSize(b, b.torchProcs), b.firstHost())...)
	}
	return nil
}

func (t torch) targets(b *builder) (found []*api.Container, missing field.ErrorList) {
	for _, target := range t.EnvInjection.Targets {
		j := b.spec.Job(target.JobName)
		for _, name := range target.ContainerNames {
			if c := cmp.Or(j.Container(name), j.InitContainer(name)); c != nil {
				found = append(found, c)
			} else {
				missing = append(missing, b.badRuntime(fmt.Sprintf("envInjection names container %q of job %q, which does not exist", name, target.JobName)))
			}
		}
	}
	return found, missing
}
