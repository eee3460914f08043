# Queues a kind that has no preset, by describing its fields.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: simulations
    apiVersion: example.com/v1
    kind: Simulation
    labelSelector: kueue.x-k8s.io/queue-name
    handlers: [kueue]
  - name: workloads
    apiVersion: kueue.x-k8s.io/v1beta2
    kind: Workload
    labelSelector: watchwright.dev/kueue-job
    owner: {apiVersion: example.com/v1, kind: Simulation}
    handlers: [kueue]
handlers:
  - name: kueue
    config:
      kinds:
        - apiVersion: example.com/v1
          kind: Simulation
          suspend: spec.control.paused
          podSets:
            - name: coordinator
              template: spec.coordinator
            - name: solvers
              template: spec.solvers.pod
              count: spec.solvers.size
          active: has(object.status) && has(object.status.pods) && object.status.pods > 0
          finished: has(object.status) && has(object.status.phase) && object.status.phase in ['Converged', 'Diverged']
          failed: object.status.phase == 'Diverged'
