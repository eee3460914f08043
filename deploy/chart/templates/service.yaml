apiVersion: v1
kind: Service
{{ include "watchwright.metadata" (list "watchwright-metrics" .) }}
spec:
  selector:
    app.kubernetes.io/name: watchwright
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
