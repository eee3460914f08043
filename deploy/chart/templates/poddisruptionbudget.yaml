apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "watchwright.metadata" (list "watchwright" .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: watchwright
