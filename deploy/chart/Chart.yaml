apiVersion: v2
name: watchwright
description: Runs handlers on the Kubernetes objects that a watch spec selects
type: application
version: 0.3.0
# Webhooks need 1.30, and TrainJobs 1.32: see templates/versions.yaml.
kubeVersion: ">=1.29.0-0"
