// Package reconcile holds the two handlers that run TrainJobs, and their admission webhooks.
//
// The trainjob handler starts in handler.go. One reconcile (reconcile.go) reads the JobSet, creates or updates the
// children in order, and writes the status. The mpi handler (mpirepair.go) repairs an MPI job's SSH Secret and
// hostfile once the job has a JobSet. Both get the content of every object from package render.
//
// The caches select children by a label that anyone can set or remove. An object therefore counts as a child only
// if its controller reference has the TrainJob's UID, and a missing child is created by a write that cannot overwrite.
package reconcile
