# From: watchwright rbac --spec spec.yaml --leader-elect
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchwright
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - list
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - watch
- apiGroups:
  - apiregistration.k8s.io
  resources:
  - apiservices
  verbs:
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - trainer.kubeflow.org
  resources:
  - leases
  verbs:
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - get
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - clustertrainingruntimes
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - delete
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/finalizers
  verbs:
  - update
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: watchwright
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: watchwright
subjects:
- kind: ServiceAccount
  name: watchwright
  namespace: watchwright-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchwright
  namespace: watchwright-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - list
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - watchwright
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: watchwright
  namespace: watchwright-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watchwright
subjects:
- kind: ServiceAccount
  name: watchwright
  namespace: watchwright-system
