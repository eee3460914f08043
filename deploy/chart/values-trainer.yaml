# Makes the chart a replacement for the Kubeflow Trainer controller. Install it in Trainer's namespace:
# see docs/trainer-migration.md.
trainer:
  # "beside": Trainer stays installed, from its chart or its manifests, and keeps its Service and webhook
  # configurations. "alone": the cluster has only Trainer's CRDs, and this chart brings the rest.
  mode: beside
  release: kubeflow-trainer

# As Trainer serves metrics by default, so that its ServiceMonitor keeps working. If Trainer has
# metrics.auth.enabled, set auth to true and keepPlain to false.
metrics:
  secure: true
  auth: false
  keepPlain: true

podAnnotations:
  # The API server is outside an Istio mesh, so its calls must bypass the sidecar. "9443" follows ports.webhook.
  traffic.sidecar.istio.io/excludeInboundPorts: "9443"
