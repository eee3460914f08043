# Restarts a workload that has the label restart-on-change=true, or Reloader's annotations, when the data that it uses in a
# ConfigMap or Secret changes. Adding the label restarts nothing.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: restartable-deployments, apiVersion: apps/v1, kind: Deployment, handlers: [restart-on-change]}
  - {name: restartable-statefulsets, apiVersion: apps/v1, kind: StatefulSet, handlers: [restart-on-change]}
  - {name: restartable-daemonsets, apiVersion: apps/v1, kind: DaemonSet, handlers: [restart-on-change]}
handlers:
  - {name: restart-on-change, type: restart}
