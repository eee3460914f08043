apiVersion: v1
kind: Namespace
metadata:
  name: greeter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: greeter-reader
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
