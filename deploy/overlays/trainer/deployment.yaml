apiVersion: apps/v1
kind: Deployment
metadata:
  name: watchwright
  namespace: watchwright-system
spec:
  template:
    metadata:
      labels:
        # The webhooks' Service selects this label, as it does in Trainer's manifests.
        app.kubernetes.io/component: manager
      annotations:
        # The API server is outside an Istio mesh, so its calls must bypass the sidecar.
        traffic.sidecar.istio.io/excludeInboundPorts: "9443"
    spec:
      containers:
        - name: watchwright
          args:
            - run
            - --spec=/etc/watchwright/spec.yaml
            - --spill-dir=/var/cache/watchwright
            - --leader-elect
            - --debug-bind-address=127.0.0.1:8082
            - --leader-elect-resource-name=trainer.kubeflow.org
            - --leader-elect-resource-namespace=$(POD_NAMESPACE)
            - --webhook-bind-address=:9443
            - --webhook-cert-secret=$(POD_NAMESPACE)/kubeflow-trainer-webhook-cert
            - --webhook-hosts=kubeflow-trainer-controller-manager.$(POD_NAMESPACE).svc
            # Trainer's ServiceMonitor scrapes the port named "metrics" over TLS, with no token.
            - --metrics-bind-address=:8443
            - --metrics-secure
            - --metrics-auth=false
            - --metrics-plain-bind-address=:8080
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 8443
            - name: plain-metrics
              containerPort: 8080
            - name: webhook
              containerPort: 9443
            - name: status-server
              containerPort: 10443
          lifecycle:
            # The API server goes on calling a stopping Pod until it has left the Service's endpoints.
            preStop:
              sleep:
                seconds: 5
