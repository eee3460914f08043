# Caches only the ReplicaSets and Pods that carry our label, and gives it to those that belong to a Deployment.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: deployments
    apiVersion: apps/v1
    kind: Deployment
    namespaces: [backfill-example]
    metadataOnly: true
    handlers: [log]
  - name: replicasets
    apiVersion: apps/v1
    kind: ReplicaSet
    namespaces: [backfill-example]
    labelSelector: example.com/deployment
    metadataOnly: true
    owner: {apiVersion: apps/v1, kind: Deployment}
    backfill: {label: example.com/deployment}
    handlers: [log]
  - name: pods
    apiVersion: v1
    kind: Pod
    namespaces: [backfill-example]
    labelSelector: example.com/deployment
    fields: [status.phase]
    owner:
      apiVersion: apps/v1
      kind: Deployment
      through:
        - {apiVersion: apps/v1, kind: ReplicaSet}
    backfill: {label: example.com/deployment}
    handlers: [log]
