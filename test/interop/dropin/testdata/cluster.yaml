apiVersion: v1
kind: Namespace
metadata: {name: kubeflow-system}
---
# A stand-in for the coscheduling plugin's CRD.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  annotations: {api-approved.kubernetes.io: unapproved}
spec:
  group: scheduling.x-k8s.io
  names: {kind: PodGroup, plural: podgroups}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
