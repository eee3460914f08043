apiVersion: example.com/v1
kind: Simulation
metadata:
  name: airfoil
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  coordinator:
    spec:
      containers:
        - name: coordinator
          image: busybox:1.37
          resources:
            requests: {cpu: "1"}
  solvers:
    size: 2
    pod:
      spec:
        nodeSelector: {kubernetes.io/arch: amd64}
        containers:
          - name: solver
            image: busybox:1.37
            resources:
              requests: {cpu: "1"}
