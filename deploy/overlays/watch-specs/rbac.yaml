# From: watchwright rbac --watch-specs --leader-elect
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchwright
rules:
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - impersonate
- apiGroups:
  - watchwright.dev
  resources:
  - watchspecs
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - watchwright.dev
  resources:
  - watchspecs/status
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
