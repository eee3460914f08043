apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: watchwright
  namespace: watchwright-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: watchwright
