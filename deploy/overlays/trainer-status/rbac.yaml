# The status server checks each token, and that its Pod belongs to the TrainJob.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchwright-status-server
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: watchwright-status-server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: watchwright-status-server}
subjects:
  - {kind: ServiceAccount, name: watchwright, namespace: kubeflow-system}
