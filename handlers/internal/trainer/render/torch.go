package render

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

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
	if r := resourcesOf(b.container); len(r.Claims) > 0 && b.overrides.NumProcPerNode == nil && sizeOf(r).gpus == 0 {
		b.warn("%s is not set, and the devices of a resource claim are not counted, so torchrun will start a process for each CPU", trainerPath.Child("numProcPerNode"))
	}
	if words := slices.Concat(b.overrides.Command, b.overrides.Args); b.nodes > 1 && localRendezvous.MatchString(strings.Join(words, " ")) {
		b.warn("%s: the command tells each of %d nodes to meet at localhost, so they will not find each other. Use $(PET_MASTER_ADDR)", trainerPath, b.nodes)
	}
	return slices.Concat(b.oneReplica("torch", b.trainer), b.reserved(torchEnv(0, "", "")), missing)
}

func (t torch) apply(b *builder) *field.Error {
	setEnv(b.container, b.overrides.Env...)
	b.imposeEnv(byMLPolicy, b.container, torchEnv(b.nodes, fromNodeSize(b, b.torchProcs), b.firstHost())...)
	b.openPort()
	// The stock torchtune runtimes have such a flag, and a flag overrides the variables.
	if c := b.container; c != nil && b.nodes > 1 {
		if b.overrides.Command == nil {
			c.Command = b.withFirstHost(c.Command)
		}
		if b.overrides.Args == nil {
			c.Args = b.withFirstHost(c.Args)
		}
	}
	return t.inject(b)
}

// localRendezvous matches a torchrun flag that works only on one node. The last group is what follows the host.
var localRendezvous = regexp.MustCompile(`(--(?:rdzv[_-]endpoint|master[_-]addr)[=\s\x00]+)(?:localhost|127\.0\.0\.1)([:\s\x00]|$)`)

// withFirstHost replaces localhost with the first node in the rendezvous flags of a command.
func (b *builder) withFirstHost(words []string) []string {
	// A flag's value may be the next word. No word of a command can contain NUL.
	line := strings.Join(words, "\x00")
	if !localRendezvous.MatchString(line) {
		return words
	}
	b.recordDifference(diffLocalRendezvous)
	return strings.Split(localRendezvous.ReplaceAllString(line, "${1}"+b.firstHost()+"${2}"), "\x00")
}

// inject gives the policy's other containers the whole environment.
func (t torch) inject(b *builder) *field.Error {
	targets, missing := t.targets(b)
	if len(missing) > 0 {
		return missing[0]
	}
	for _, c := range targets {
		b.imposeEnv(byMLPolicy, c, torchEnv(b.nodes, fromNodeSize(b, b.torchProcs), b.firstHost())...)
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
