apiVersion: v1
kind: Namespace
metadata:
  name: infra
---
apiVersion: v1
kind: Secret
metadata:
  name: registry
  namespace: infra
stringData:
  token: not-a-real-token
---
apiVersion: v1
kind: Namespace
metadata:
  name: search
  labels: {team: search}
