# Needs the Prometheus Operator's CRDs. The dashboard's label is the one that Grafana's sidecar looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: watchwright-system
resources:
  - servicemonitor.yaml
  - alerts.yaml
labels:
  - pairs:
      app.kubernetes.io/name: watchwright
configMapGenerator:
  - name: watchwright-dashboard
    files: [watchwright.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
      # Flux's postBuild would substitute Grafana's variables.
      annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}
