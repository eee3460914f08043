# A spec for Kubeflow Trainer's own controller, built with the same line. Trainer watches every ConfigMap and Secret.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: configmaps
    apiVersion: v1
    kind: ConfigMap
    labelSelector: trainer.kubeflow.org/trainjob-name
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
  - name: secrets
    apiVersion: v1
    kind: Secret
    labelSelector: trainer.kubeflow.org/trainjob-name
    owner: {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}
    backfill: {label: trainer.kubeflow.org/trainjob-name}
