package render

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// jax sets what jax.distributed.initialize reads. The user's variables win.
type jax struct{}

func (jax) check(*builder) field.ErrorList { return nil }

func (jax) apply(b *builder) *field.Error {
	// With several replicas a pod's index is not its rank, so the runtime has to set these.
	if b.trainer != nil && b.trainer.NumReplicas() == 1 {
		setEnv(b.container,
			literal("JAX_NUM_PROCESSES", b.nodes),
			podIndex("JAX_PROCESS_ID"),
			literal("JAX_COORDINATOR_ADDRESS", fmt.Sprintf("%s:%d", b.firstHost(), trainerPort)))
	}
	setEnv(b.container, b.overrides.Env...)
	b.openPort()
	return nil
}
