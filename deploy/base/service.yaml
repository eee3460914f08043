apiVersion: v1
kind: Service
metadata:
  name: watchwright-metrics
  namespace: watchwright-system
spec:
  selector:
    app.kubernetes.io/name: watchwright
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
