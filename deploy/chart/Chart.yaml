apiVersion: v2
name: watchwright
description: Runs handlers on the Kubernetes objects that a watch spec selects
type: application
version: 0.2.0
