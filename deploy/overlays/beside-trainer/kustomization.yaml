# Replaces a Kubeflow Trainer controller that stays installed: see docs/trainer-migration.md. It holds no object
# that Trainer's release owns. Its Pods carry Trainer's labels instead, so that Trainer's Service selects them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../trainer
patches:
  - target: {name: "kubeflow-trainer-.*|.*\\.trainer\\.kubeflow\\.org"}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata:
        name: any
  # A Deployment's selector cannot be changed, so the one with another selector has another name.
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /metadata/name, value: watchwright-trainer}
      - {op: replace, path: /spec/selector/matchLabels, value: {watchwright.dev/app: watchwright}}
      - op: replace
        path: /spec/template/spec/topologySpreadConstraints/0/labelSelector/matchLabels
        value: {watchwright.dev/app: watchwright}
      # What the Service selects in Trainer's Helm release "kubeflow-trainer". In Trainer's manifests it selects
      # only the component.
      - op: replace
        path: /spec/template/metadata/labels
        value:
          app.kubernetes.io/name: kubeflow-trainer
          app.kubernetes.io/instance: kubeflow-trainer
          app.kubernetes.io/part-of: kubeflow
          app.kubernetes.io/component: manager
          watchwright.dev/app: watchwright
  - target: {kind: Service}
    patch: |
      - {op: replace, path: /spec/selector, value: {watchwright.dev/app: watchwright}}
  - target: {kind: PodDisruptionBudget}
    patch: |
      - {op: replace, path: /spec/selector/matchLabels, value: {watchwright.dev/app: watchwright}}
