package render

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// jax sets what jax.distributed.initialize reads. The user's variables win.
type jax struct{}

func (jax) env(b *builder) []api.EnvVar {
	// With several replicas a pod's index is not its rank, so the runtime has to set these.
	if b.trainer == nil || b.trainer.NumReplicas() != 1 {
		return nil
	}
	return []api.EnvVar{
		literal("JAX_NUM_PROCESSES", b.nodes),
		podIndex("JAX_PROCESS_ID"),
		literal("JAX_COORDINATOR_ADDRESS", fmt.Sprintf("%s:%d", b.firstHost(), trainerPort)),
	}
}

func (jax) check(*builder) field.ErrorList { return nil }

func (j jax) apply(b *builder) *field.Error {
	b.imposeEnv(byMLPolicy, b.container, j.env(b)...)
	b.setStatusEnv(b.container) // Trainer puts these before the user's.
	setEnv(b.container, b.overrides.Env...)
	b.openPort()
	return nil
}
