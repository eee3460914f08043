# Whoever has the built-in role "edit" in a namespace can already act as its service accounts, so this grants no new power.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchwright-watchspecs-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [watchwright.dev]
    resources: [watchspecs]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchwright-watchspecs-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [watchwright.dev]
    resources: [watchspecs]
    verbs: [get, list, watch]
