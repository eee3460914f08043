apiVersion: v1
kind: ServiceAccount
metadata:
  name: watchwright
  namespace: watchwright-system
