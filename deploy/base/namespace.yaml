apiVersion: v1
kind: Namespace
metadata:
  name: watchwright-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
