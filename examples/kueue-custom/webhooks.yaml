apiVersion: v1
kind: Service
metadata:
  name: watchwright-webhook
  namespace: watchwright-system
spec:
  selector:
    app.kubernetes.io/name: watchwright
  ports:
    - {name: webhook, port: 443, targetPort: 9443}
---
# Each selector must choose the same jobs as the spec's watch: a job that is suspended here and not
# watched there would never start. Watchwright fills in each caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: watchwright-kueue
webhooks:
  - name: simulation.example.com.kueue.watchwright.dev
    clientConfig:
      service: {namespace: watchwright-system, name: watchwright-webhook, path: /mutate-example-com-v1-simulation}
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [simulations], operations: [CREATE]}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: watchwright-kueue
webhooks:
  - name: simulation.example.com.kueue.watchwright.dev
    clientConfig:
      service: {namespace: watchwright-system, name: watchwright-webhook, path: /validate-example-com-v1-simulation}
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [simulations], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
