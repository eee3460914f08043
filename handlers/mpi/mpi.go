// Package mpi repairs what an MPI TrainJob needs besides its JobSet: an SSH key pair and a hostfile.
//
// The trainjob handler creates both. Once the JobSet exists, this handler reverts edits to the hostfile, and restores
// either object or its label. Its only setting is trainerNamespace: the runtime snapshot records
// the options that the job started with.
package mpi

import (
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/reconcile"
)

// New builds the handler.
func New(setup engine.Setup) (engine.Handler, error) { return reconcile.NewMPIHandler(setup) }
