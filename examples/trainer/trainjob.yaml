# Three MPI hosts with two ranks each, on a runtime that Kubeflow Trainer ships.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: hello-mpi
spec:
  runtimeRef:
    name: deepspeed-distributed
  trainer:
    numNodes: 3
    numProcPerNode: 2
    command: [mpirun, hostname]
