apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: pools
    apiVersion: example.com/v1
    kind: WorkerPool
    labelSelector: tier=batch
    resync: 90s
    handlers: [pools]
  - name: pools-2
    apiVersion: apps/v1
    kind: StatefulSet
    annotationSelector: expose=yes,!paused
    handlers: [pools-2]
  - name: pools-2-2
    apiVersion: v1
    kind: Secret
    labelSelector: copy
    handlers: [pools-2]
handlers:
  - name: pools
    type: hook
    timeout: 2m30s
    config:
      takeOver: pools
      url: https://pools.tools/sync
      finalizeURL: http://pools.tools:80/finalize
      version: v2
      finalizeVersion: v1
      timeout: 45s
      generateSelector: true
      children:
        - apiVersion: v1
          kind: Pod
          updateStrategy: RollingRecreate
          statusChecks:
            conditions:
              - type: Ready
                status: "True"
        - apiVersion: networking.k8s.io/v1
          kind: NetworkPolicy
  - name: pools-2
    type: hook
    config:
      takeOver: pools
      mode: decorator
      url: http://expose.tools/sync
      customizeURL: http://expose.tools/customize
      allowSecrets: true
      children:
        - apiVersion: v1
          kind: Service
          updateStrategy: InPlace
