apiVersion: apps/v1
kind: Deployment
metadata:
  name: watchwright
  namespace: watchwright-system
spec:
  template:
    metadata:
      labels:
        # Trainer's Service selects this, so admission goes on while both controllers run.
        app.kubernetes.io/component: manager
    spec:
      containers:
        - name: watchwright
          args:
            - run
            - --spec=/etc/watchwright/spec.yaml
            - --debug-bind-address=127.0.0.1:8082
            - --leader-elect
            - --leader-elect-resource-name=trainer.kubeflow.org
            - --leader-elect-resource-namespace=$(POD_NAMESPACE)
            - --webhook-bind-address=:9443
            - --webhook-cert-secret=$(POD_NAMESPACE)/kubeflow-trainer-webhook-cert
            - --webhook-hosts=kubeflow-trainer-controller-manager.$(POD_NAMESPACE).svc
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: webhook
              containerPort: 9443
          lifecycle:
            # The API server goes on calling a stopping Pod until it has left the Service's endpoints.
            preStop:
              sleep:
                seconds: 5
