apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: watchwright
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: watchwright
  # The alerts and the dashboard expect job="watchwright", which is this label's value.
  jobLabel: app.kubernetes.io/name
  endpoints:
    - port: metrics
      interval: 30s
      # A gauge about an object keeps the object's namespace. Watchwright's own series have none, and get the Pod's.
      honorLabels: true
