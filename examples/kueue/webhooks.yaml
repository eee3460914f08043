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
  - name: job.batch.kueue.watchwright.dev
    clientConfig:
      service: {namespace: watchwright-system, name: watchwright-webhook, path: /mutate-batch-v1-job}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
  - name: mpijob.kubeflow.org.kueue.watchwright.dev
    clientConfig:
      service: {namespace: watchwright-system, name: watchwright-webhook, path: /mutate-kubeflow-org-v2beta1-mpijob}
    rules:
      - {apiGroups: [kubeflow.org], apiVersions: [v2beta1], resources: [mpijobs], operations: [CREATE]}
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
  - name: job.batch.kueue.watchwright.dev
    clientConfig:
      service: {namespace: watchwright-system, name: watchwright-webhook, path: /validate-batch-v1-job}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
  - name: mpijob.kubeflow.org.kueue.watchwright.dev
    clientConfig:
      service: {namespace: watchwright-system, name: watchwright-webhook, path: /validate-kubeflow-org-v2beta1-mpijob}
    rules:
      - {apiGroups: [kubeflow.org], apiVersions: [v2beta1], resources: [mpijobs], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
