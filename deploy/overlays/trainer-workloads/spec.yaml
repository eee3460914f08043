# Runs Kubeflow Trainer's TrainJobs. Of the kinds that a cluster is full of, only objects that belong to
# a TrainJob are cached. Backfill gives the label to those that another controller made.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: trainjobs
    apiVersion: trainer.kubeflow.org/v1alpha1
    kind: TrainJob
    handlers: [trainjob, mpi]
  - name: trainingruntimes
    apiVersion: trainer.kubeflow.org/v1alpha1
    kind: TrainingRuntime
    handlers: [trainjob]
  - name: clustertrainingruntimes
    apiVersion: trainer.kubeflow.org/v1alpha1
    kind: ClusterTrainingRuntime
    handlers: [trainjob]
  - name: jobsets
    apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet
    labelSelector: trainer.kubeflow.org/trainjob-name
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
    handlers: [trainjob, mpi]
  # Runtime snapshots, MPI hostfiles and Flux scripts.
  - name: configmaps
    apiVersion: v1
    kind: ConfigMap
    labelSelector: trainer.kubeflow.org/trainjob-name
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
    handlers: [trainjob, mpi]
  # SSH keys and Flux certificates. Their data is never read.
  - name: secrets
    apiVersion: v1
    kind: Secret
    labelSelector: trainer.kubeflow.org/trainjob-name
    metadataOnly: true
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
    handlers: [trainjob, mpi]
  # Gang scheduling. Either scheduler may be installed later, or never.
  - name: coscheduling-podgroups
    apiVersion: scheduling.x-k8s.io/v1alpha1
    kind: PodGroup
    optional: true
    labelSelector: trainer.kubeflow.org/trainjob-name
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
    handlers: [trainjob]
  - name: volcano-podgroups
    apiVersion: scheduling.volcano.sh/v1beta1
    kind: PodGroup
    optional: true
    labelSelector: trainer.kubeflow.org/trainjob-name
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
    handlers: [trainjob]
  # Kubernetes' own gang scheduling.
  - name: workloads
    apiVersion: scheduling.k8s.io/v1beta1
    kind: Workload
    optional: true
    labelSelector: trainer.kubeflow.org/trainjob-name
    metadataOnly: true
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
    handlers: [trainjob]
  - name: podgroups
    apiVersion: scheduling.k8s.io/v1beta1
    kind: PodGroup
    optional: true
    labelSelector: trainer.kubeflow.org/trainjob-name
    metadataOnly: true
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
    handlers: [trainjob]
handlers:
  - name: trainjob
    config:
      featureGates: {TrainJobWorkloadAwareScheduling: true}
