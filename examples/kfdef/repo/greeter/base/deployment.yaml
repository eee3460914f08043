apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
spec:
  replicas: 1
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      containers:
        - name: greeter
          image: registry.k8s.io/pause:3.10
          envFrom:
            - configMapRef: {name: greeter}
          resources:
            requests: {cpu: "0.01"}
