# Queues Jobs, and MPIJobs where that kind is installed, with Kueue. Both kinds have a preset, so the
# handler needs no config. Only jobs that name a queue, and their Workloads, are cached.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: jobs
    apiVersion: batch/v1
    kind: Job
    labelSelector: kueue.x-k8s.io/queue-name
    handlers: [kueue]
  - name: mpijobs
    apiVersion: kubeflow.org/v2beta1
    kind: MPIJob
    optional: true
    labelSelector: kueue.x-k8s.io/queue-name
    handlers: [kueue]
  # These two share one cache.
  - name: job-workloads
    apiVersion: kueue.x-k8s.io/v1beta2
    kind: Workload
    labelSelector: watchwright.dev/kueue-job
    owner: {apiVersion: batch/v1, kind: Job}
    handlers: [kueue]
  - name: mpijob-workloads
    apiVersion: kueue.x-k8s.io/v1beta2
    kind: Workload
    labelSelector: watchwright.dev/kueue-job
    owner: {apiVersion: kubeflow.org/v2beta1, kind: MPIJob}
    handlers: [kueue]
