# The Role from: watchwright rbac --spec spec.yaml --leader-elect --shard 0/4
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchwright
  namespace: watchwright-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [watchwright-0-of-4, watchwright-1-of-4, watchwright-2-of-4, watchwright-3-of-4]
    verbs: [get, update]
