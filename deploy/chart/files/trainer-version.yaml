# The Kubeflow SDK reads this, as any user, to learn which Trainer release it talks to.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubeflow-trainer-public
data:
  kubeflow_trainer_version: v2.4.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeflow-trainer-public
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeflow-trainer-public], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubeflow-trainer-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubeflow-trainer-public}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
