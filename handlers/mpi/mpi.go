// Package mpi creates what an MPI TrainJob needs besides its JobSet: an SSH key pair and a hostfile.
//
// It works from the runtime snapshot that the trainjob handler writes, and that handler creates the JobSet
// once both objects exist. It has no config: the snapshot records the options that the job started with.
package mpi

import (
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/reconcile"
)

// New builds the handler.
func New(setup engine.Setup) (engine.Handler, error) { return reconcile.NewMPIHandler(setup), nil }
