apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.example.com
spec:
  group: example.com
  names:
    kind: WorkerPool
    plural: workerpools
---
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: pools
spec:
  generateSelector: true
  resyncPeriodSeconds: 90
  parentResource:
    apiVersion: example.com/v1
    resource: workerpools
    labelSelector:
      matchLabels:
        tier: batch
    revisionHistory:
      fieldPaths: [spec.template]
  childResources:
    - apiVersion: v1
      resource: pods
      updateStrategy:
        method: RollingRecreate
        statusChecks:
          conditions:
            - type: Ready
              status: "True"
    - apiVersion: networking.k8s.io/v1
      resource: networkpolicies
  hooks:
    sync:
      version: v2
      webhook:
        url: https://pools.tools/sync
        timeout: 45s
        clientTLS:
          secretRef: {name: client, namespace: tools}
    finalize:
      webhook:
        service: {name: pools, namespace: tools}
        path: /finalize
---
apiVersion: v1
kind: Service
metadata:
  name: pools
---
apiVersion: v1
kind: List
items:
  - apiVersion: metacontroller.k8s.io/v1alpha1
    kind: DecoratorController
    metadata:
      name: pools
    spec:
      resources:
        - apiVersion: v1
          resource: secrets
        - apiVersion: apps/v1
          resource: statefulsets
          annotationSelector:
            matchAnnotations:
              expose: "yes"
            matchExpressions:
              - {key: paused, operator: DoesNotExist}
        - apiVersion: v1
          resource: secrets
          labelSelector:
            matchExpressions:
              - {key: copy, operator: Exists}
      attachments:
        - apiVersion: v1
          resource: services
          updateStrategy:
            method: InPlace
      hooks:
        sync:
          webhook:
            url: http://expose.tools/sync
        customize:
          webhook:
            url: http://expose.tools/customize
