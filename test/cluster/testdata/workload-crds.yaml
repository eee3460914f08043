# Stand-ins for two built-in kinds, which Kubernetes serves only from 1.37 and behind a feature gate. Of their rules,
# these have only that a gang has members.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.scheduling.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, only for tests"}
spec:
  group: scheduling.k8s.io
  names: {kind: Workload, plural: workloads}
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, only for tests"}
spec:
  group: scheduling.k8s.io
  names: {kind: PodGroup, plural: podgroups}
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                schedulingPolicy:
                  type: object
                  properties:
                    basic: {type: object}
                    gang: {type: object, required: [minCount], properties: {minCount: {type: integer, minimum: 1}}}
---
# The built-in kind, which is turned off with the rest of its group.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: priorityclasses.scheduling.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, only for tests"}
spec:
  group: scheduling.k8s.io
  names: {kind: PriorityClass, plural: priorityclasses}
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
