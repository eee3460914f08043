# The names and paths are Trainer's, so either controller can answer. Watchwright fills in each caBundle.
apiVersion: v1
kind: Service
metadata:
  name: kubeflow-trainer-controller-manager
  namespace: kubeflow-system
spec:
  selector:
    app.kubernetes.io/component: manager
  ports:
    - name: webhook-server
      port: 443
      targetPort: webhook
    - name: status-server
      port: 10443
      targetPort: status-server
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: defaulter.trainer.kubeflow.org
webhooks:
  - name: defaulter.trainjob.trainer.kubeflow.org
    rules:
      - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainjobs], operations: [CREATE, UPDATE]}
    clientConfig:
      service:
        name: kubeflow-trainer-controller-manager
        namespace: kubeflow-system
        path: /mutate-trainer-kubeflow-org-v1alpha1-trainjob
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validator.trainer.kubeflow.org
webhooks:
  - name: validator.clustertrainingruntime.trainer.kubeflow.org
    rules:
      - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [clustertrainingruntimes], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: trainer.kubeflow.org/webhook-validation, operator: NotIn, values: [disabled]}
    clientConfig:
      service:
        name: kubeflow-trainer-controller-manager
        namespace: kubeflow-system
        path: /validate-trainer-kubeflow-org-v1alpha1-clustertrainingruntime
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
  - name: validator.optimizationjob.trainer.kubeflow.org
    rules:
      - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [optimizationjobs], operations: [CREATE]}
    clientConfig:
      service:
        name: kubeflow-trainer-controller-manager
        namespace: kubeflow-system
        path: /validate-trainer-kubeflow-org-v1alpha1-optimizationjob
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
  - name: validator.trainingruntime.trainer.kubeflow.org
    rules:
      - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainingruntimes], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: trainer.kubeflow.org/webhook-validation, operator: NotIn, values: [disabled]}
    clientConfig:
      service:
        name: kubeflow-trainer-controller-manager
        namespace: kubeflow-system
        path: /validate-trainer-kubeflow-org-v1alpha1-trainingruntime
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
  - name: validator.trainjob.trainer.kubeflow.org
    rules:
      - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainjobs], operations: [CREATE, UPDATE]}
    clientConfig:
      service:
        name: kubeflow-trainer-controller-manager
        namespace: kubeflow-system
        path: /validate-trainer-kubeflow-org-v1alpha1-trainjob
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
