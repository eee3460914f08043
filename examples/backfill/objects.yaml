apiVersion: v1
kind: Namespace
metadata:
  name: backfill-example
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: backfill-example
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - {name: main, image: "registry.k8s.io/pause:3.10"}
---
# No Deployment owns this one, so it is neither labelled nor cached.
apiVersion: v1
kind: Pod
metadata:
  name: stranger
  namespace: backfill-example
spec:
  containers:
    - {name: main, image: "registry.k8s.io/pause:3.10"}
