apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchwright-workloads
rules:
  - {apiGroups: [scheduling.k8s.io], resources: [workloads, podgroups], verbs: [get, list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: watchwright-workloads
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: watchwright-workloads}
subjects:
  - {kind: ServiceAccount, name: watchwright, namespace: kubeflow-system}
