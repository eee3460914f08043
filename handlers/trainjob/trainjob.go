// Package trainjob runs Kubeflow Trainer's TrainJobs, in place of Trainer's own controller.
//
// It writes a job's runtime snapshot, JobSet, PodGroup, Flux objects and status, and serves Trainer's
// admission webhooks. The mpi handler repairs the hostfiles of MPI jobs. docs/trainer.md is the manual.
package trainjob

import (
	"encoding/json"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/reconcile"
)

// New builds the handler.
func New(setup engine.Setup) (engine.Handler, error) { return reconcile.NewJobHandler(setup) }

// Render returns the objects that the handler would create for a TrainJob, in order,
// or the errors that admission would report. It needs no cluster.
//
// trainJob and runtime are each one document of YAML or JSON. config is the handler's, and may be empty.
// Secrets hold placeholders, and fields that the API server would default are left out.
func Render(trainJob, runtime []byte, config json.RawMessage) ([]json.RawMessage, error) {
	objects, _, err := reconcile.RenderFiles(trainJob, runtime, config)
	return objects, err
}

// Warnings returns the warnings that admission would give for inputs that [Render] accepts.
func Warnings(trainJob, runtime []byte, config json.RawMessage) []string {
	_, warnings, _ := reconcile.RenderFiles(trainJob, runtime, config)
	return warnings
}
